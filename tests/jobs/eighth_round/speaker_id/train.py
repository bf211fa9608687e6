"""Train speaker embeddings on several processes and score them on pairs of unseen voices."""

import argparse

import torch
import torch.distributed as dist
from model import SpeakerNet
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

MELS, FRAMES, SPEAKERS = 20, 40, 12


def make_utterances(speakers, each, seed):
    rng = torch.Generator().manual_seed(seed)
    voices = 0.35 * torch.randn(speakers, MELS, 1, generator=rng)
    labels = torch.arange(speakers).repeat_interleave(each)
    return voices[labels] + torch.randn(len(labels), MELS, FRAMES, generator=rng), labels


def margin_at(step, steps, final):
    """No margin for the first fifth of training, then a ramp up to the final one."""
    return final * min(1.0, max(0.0, (step / steps - 0.2) / 0.5))


@torch.no_grad()
def equal_error_rate(encoder, features, labels):
    embeddings = encoder(features)
    left, right = torch.triu_indices(len(labels), len(labels), offset=1)
    order = (embeddings[left] * embeddings[right]).sum(dim=1).argsort(descending=True)
    same = (labels[left] == labels[right])[order]
    misses = 1 - same.cumsum(0) / same.sum()
    false_alarms = (~same).cumsum(0) / (~same).sum()
    return torch.maximum(misses, false_alarms).min().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--margin", type=float, default=0.2)
    parser.add_argument("--backend", default="inductor")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    train_set = TensorDataset(*make_utterances(SPEAKERS, 15, seed=1))
    trials = make_utterances(6, 8, seed=2)
    sampler = DistributedSampler(train_set)
    loader = DataLoader(train_set, args.batch_size, sampler=sampler)
    steps = args.epochs * len(loader)

    net = SpeakerNet(MELS, SPEAKERS)
    model = torch.compile(DistributedDataParallel(net), backend=args.backend)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        model.train()
        totals = torch.zeros(3)
        for step, (features, speakers) in enumerate(loader, start=epoch * len(loader)):
            net.head.margin = margin_at(step, steps, args.margin)
            loss, right = model(features, speakers)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            totals += torch.tensor([loss.item() * len(speakers), right.item(), len(speakers)])
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            model.eval()
            loss, accuracy = (totals[:2] / totals[2]).tolist()
            rate = equal_error_rate(net.encoder, *trials)
            print(f"OUT epoch {epoch} loss {loss:.3f} accuracy {accuracy:.3f} eer {rate:.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
