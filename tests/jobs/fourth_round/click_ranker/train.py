"""Trains a two-tower recommender on click histories with DistributedDataParallel. Start it with torchrun."""

import argparse

import torch
import torch.distributed as dist
from model import TwoTower
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

GENRES, PER_GENRE, HISTORY = 6, 8, 6
NUM_ITEMS = 1 + GENRES * PER_GENRE


def make_clicks(users):
    """Each user clicks within one genre. Item 0 is padding."""
    clicks = 1 + torch.randint(GENRES, (users, 1)) * PER_GENRE + torch.randint(PER_GENRE, (users, HISTORY + 1))
    known = torch.arange(HISTORY) < torch.randint(2, HISTORY + 1, (users, 1))
    return TensorDataset(clicks[:, :-1] * known, clicks[:, -1].clone())


@torch.no_grad()
def recall_at(k, model, data):
    history, clicked = data.tensors
    scores = model.embed_users(history) @ model.embed_items(torch.arange(NUM_ITEMS)).T
    return scores.topk(k).indices.eq(clicked[:, None]).any(1).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    train, held_out = make_clicks(64), make_clicks(64)
    sampler = DistributedSampler(train, seed=0)
    loader = DataLoader(train, batch_size=args.batch_size, sampler=sampler)
    towers = TwoTower(NUM_ITEMS, width=16, warmup_steps=2 * len(loader))
    model = torch.compile(DistributedDataParallel(towers))
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros(())
        for history, clicked in loader:
            optimizer.zero_grad()
            loss = model(history, clicked)
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            mean = total.item() / len(loader) / dist.get_world_size()
            print(f"OUT epoch {epoch} loss {mean:.3f} recall@8 {recall_at(8, towers, held_out):.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
