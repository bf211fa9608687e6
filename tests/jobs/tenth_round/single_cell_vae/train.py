"""Fits the count autoencoder to an atlas of cells, one shard for each process. Start it with torchrun."""

import argparse

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split
from vae import CountVAE

GENES, DONORS, CELL_TYPES = 40, 3, 4


def atlas(cells):
    kind, donor = torch.randint(CELL_TYPES, (cells,)), torch.randint(DONORS, (cells,))
    log_rate = torch.randn(CELL_TYPES, GENES)[kind] + 0.3 * torch.randn(DONORS, GENES)[donor]
    return TensorDataset(torch.poisson(log_rate.exp()), donor)


def mean_over_ranks(values):
    mean = torch.tensor(values).mean()
    dist.all_reduce(mean)
    return mean.item() / dist.get_world_size()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--warmup-steps", type=int, default=8)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(9)
    train, held_out = random_split(atlas(360), [296, 64])
    vae = CountVAE(GENES, DONORS)
    model = torch.compile(DistributedDataParallel(vae), backend="eager")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    sampler = DistributedSampler(train, seed=9)
    train_loader = DataLoader(train, batch_size=32, sampler=sampler)
    held_out_loader = DataLoader(held_out, batch_size=32, sampler=DistributedSampler(held_out, shuffle=False))
    torch.manual_seed(100 + dist.get_rank())

    step = 0
    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        model.train()
        for counts, donor in train_loader:
            step += 1
            vae.kl_weight = min(1.0, step / args.warmup_steps)
            optimizer.zero_grad()
            model(counts, donor).backward()
            optimizer.step()
        figures = {name: mean_over_ranks(values[-len(train_loader) :]) for name, values in vae.history.items()}
        model.eval()
        with torch.no_grad():
            figures["held_out"] = mean_over_ranks([model(*batch).item() for batch in held_out_loader])
        if dist.get_rank() == 0:
            print(f"OUT epoch {epoch}", *(f"{name} {value:.2f}" for name, value in figures.items()), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
