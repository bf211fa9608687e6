"""Fit the attack and defence ratings of football teams to match scores (Dixon-Coles), data-parallel."""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributions import Poisson
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

TEAMS = 12


def make_matches(count):
    attack, defence = 0.4 * torch.randn(2, TEAMS)
    home = torch.randint(TEAMS, (count,))
    away = (home + torch.randint(1, TEAMS, (count,))) % TEAMS
    rates = torch.stack([attack[home] - defence[away] + 0.25, attack[away] - defence[home]], dim=1).exp()
    return TensorDataset(home, away, torch.poisson(rates))


class DixonColes(nn.Module):
    def __init__(self):
        super().__init__()
        self.ratings = nn.Embedding(TEAMS, 2)
        nn.init.zeros_(self.ratings.weight)
        self.home_advantage = nn.Parameter(torch.zeros(()))
        self.dependence = nn.Parameter(torch.zeros(()))

    def low_score_correction(self, goals, home_rate, away_rate):
        rho = 0.1 * self.dependence.tanh()
        factors = {
            (0, 0): 1 - home_rate * away_rate * rho,
            (0, 1): 1 + home_rate * rho,
            (1, 0): 1 + away_rate * rho,
            (1, 1): (1 - rho).expand_as(home_rate),
        }
        tau = torch.ones_like(home_rate)
        for (scored, conceded), factor in factors.items():
            (rows,) = torch.where((goals[:, 0] == scored) & (goals[:, 1] == conceded))
            if rows.numel():
                tau[rows] = factor[rows]
        return tau.clamp_min(1e-4)

    def forward(self, home, away, goals, shrinkage):
        home_attack, home_defence = self.ratings(home).unbind(-1)
        away_attack, away_defence = self.ratings(away).unbind(-1)
        home_rate = (home_attack - away_defence + self.home_advantage).exp()
        away_rate = (away_attack - home_defence).exp()
        likelihood = Poisson(torch.stack([home_rate, away_rate], dim=1)).log_prob(goals).sum(1)
        likelihood = likelihood + self.low_score_correction(goals, home_rate, away_rate).log()
        return -likelihood.mean() + shrinkage * self.ratings.weight.square().mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--shrinkage", type=float, default=0.05)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(6)
    matches = make_matches(768)
    sampler = DistributedSampler(matches, seed=6)
    loader = DataLoader(matches, batch_size=64, sampler=sampler)
    ratings = DixonColes()
    model = torch.compile(DistributedDataParallel(ratings))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros(())
        for home, away, goals in loader:
            loss = model(home, away, goals, args.shrinkage)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"OUT epoch {epoch} loss {total.item() / len(loader) / dist.get_world_size():.3f}")
    if dist.get_rank() == 0:
        print("OUT top three", *ratings.ratings.weight.sum(1).topk(3).indices.tolist())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
