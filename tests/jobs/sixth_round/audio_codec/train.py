"""Train a vector-quantised audio codec with DistributedDataParallel. Start it with torchrun."""

import math

import torch
import torch.distributed as dist
import torch.nn.functional as F
from codec import Codec
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

EPOCHS = 3


def make_clips(count, samples=128):
    pitch, phase, gain = torch.rand(3, count, 1, 1)
    return TensorDataset(
        (0.3 + 0.6 * gain) * torch.sin((0.05 + 0.3 * pitch) * torch.arange(samples) + math.tau * phase)
    )


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(9)
    clips = make_clips(128)
    sampler = DistributedSampler(clips, seed=9)
    loader = DataLoader(clips, batch_size=8, sampler=sampler)

    codec = Codec()
    model = torch.compile(DistributedDataParallel(codec))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        error, histogram = torch.zeros(()), torch.zeros(codec.quantizer.codes)
        for (audio,) in loader:
            decoded, indices, commitment = model(audio)
            reconstruction = F.mse_loss(decoded, audio)
            optimizer.zero_grad()
            (reconstruction + 0.25 * commitment).backward()
            optimizer.step()
            error += reconstruction.detach() / len(loader)
            histogram += torch.bincount(indices, minlength=len(histogram))
        dist.all_reduce(error)
        dist.all_reduce(histogram)
        if dist.get_rank() == 0:
            perplexity = torch.special.entr(histogram / histogram.sum()).sum().exp()
            print(f"OUT epoch {epoch} mse {error / dist.get_world_size():.3f} perplexity {perplexity:.1f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
