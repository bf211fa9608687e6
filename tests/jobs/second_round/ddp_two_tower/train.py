"""Trains a two-tower recommender with DistributedDataParallel. Start it with torchrun."""

import argparse
import logging

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from towers import TwoTower

ITEMS = 60


def sessions(count, seed):
    rng = torch.Generator().manual_seed(seed)
    target = torch.randint(1, ITEMS, (count,), generator=rng)
    history = (target[:, None] + torch.randint(3, (count, 8), generator=rng)) % (ITEMS - 1) + 1
    lengths = torch.randint(2, 9, (count, 1), generator=rng)
    return TensorDataset(history * (torch.arange(8) < lengths), target)


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    totals = torch.zeros(3)
    for history, target in loader:
        loss, hits = model(history, target)
        totals += torch.tensor([loss.item() * len(target), hits.item(), len(target)])
    dist.all_reduce(totals)
    return (totals[:2] / totals[2]).tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--backend", default="eager")
    parser.add_argument("--checkpoint", default="towers.pt")
    args = parser.parse_args()
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    logging.basicConfig(level=logging.INFO if rank == 0 else logging.WARNING)
    torch.manual_seed(6)

    train, valid = sessions(180, 1), sessions(64, 2)
    sampler = DistributedSampler(train, seed=6)
    train_loader = DataLoader(train, args.batch_size, sampler=sampler)
    valid_loader = DataLoader(valid, args.batch_size, sampler=DistributedSampler(valid, shuffle=False))
    towers = TwoTower(ITEMS, width=16, warmup=8)
    model = torch.compile(DistributedDataParallel(towers), backend=args.backend)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)

    for epoch in range(args.epochs):
        model.train()
        sampler.set_epoch(epoch)
        for history, target in train_loader:
            loss, _ = model(history, target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()
        loss, hit_rate = evaluate(model, valid_loader)
        if rank == 0:
            print(f"OUT epoch {epoch} loss {loss:.3f} hit rate {hit_rate:.3f}")
            torch.save({"model": towers.state_dict(), "optimizer": optimizer.state_dict()}, args.checkpoint)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
