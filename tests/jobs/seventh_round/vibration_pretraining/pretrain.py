"""Self-supervised pretraining on the vibration spectra of pumps, scored with a nearest-neighbour probe."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from moco import MomentumContrast
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

SAMPLES = 128
PUMP_TYPES = 5
EPOCHS = 3


def make_recordings(count, seed):
    rng = torch.Generator().manual_seed(seed)
    kinds = torch.randint(PUMP_TYPES, (count,), generator=rng)
    cycles = 6 + 4 * kinds[:, None] + 3 * torch.rand(count, 1, generator=rng)
    angle = 2 * torch.pi * cycles * torch.arange(SAMPLES) / SAMPLES
    return angle.sin() + 0.5 * (2 * angle).sin() + torch.randn(count, SAMPLES, generator=rng), kinds


def spectrum(signals):
    magnitudes = torch.fft.rfft(signals).abs().log1p()
    return magnitudes - magnitudes.mean(1, keepdim=True)


def augment(signals, rng):
    gain = 0.7 + 0.6 * torch.rand(len(signals), 1, generator=rng)
    return spectrum(gain * signals + 0.5 * torch.randn(signals.shape, generator=rng))


@torch.no_grad()
def probe(encoder, reference, held_out):
    known, unknown = (F.normalize(encoder(spectrum(signals)), dim=1) for signals, _ in (reference, held_out))
    votes = reference[1][(unknown @ known.T).topk(5).indices]
    return (votes.mode().values == held_out[1]).float().mean().item()


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    moco = MomentumContrast(bins=SAMPLES // 2 + 1)
    model = torch.compile(DistributedDataParallel(moco))
    optimizer = torch.optim.SGD(moco.encoder.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)

    recordings, held_out = make_recordings(256, seed=1), make_recordings(80, seed=2)
    dataset = TensorDataset(recordings[0])
    sampler = DistributedSampler(dataset, seed=0)
    loader = DataLoader(dataset, batch_size=16, sampler=sampler, drop_last=True)
    rng = torch.Generator().manual_seed(100 + rank)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        total = torch.zeros(())
        for (signals,) in loader:
            logits = model(augment(signals, rng), augment(signals, rng))
            loss = F.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            mean = total / (len(loader) * dist.get_world_size())
            print(f"OUT epoch {epoch} loss {mean:.3f} probe {probe(moco.encoder, recordings, held_out):.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
