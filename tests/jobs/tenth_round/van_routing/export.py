"""Exports the routing policy for any number of vans and stops, then plans rounds with the saved program."""

import tempfile
from pathlib import Path

import torch
from policy import NextStop
from torch.export import Dim


def morning(vans, stops):
    demands = 0.1 + 0.25 * torch.rand(vans, stops)
    demands[:, 0] = 0
    served = torch.zeros(vans, stops, dtype=torch.bool)
    return torch.rand(vans, stops, 2), demands, served, torch.zeros(vans, dtype=torch.long), torch.ones(vans)


@torch.no_grad()
def drive(policy, places, demands, served, position, room):
    vans, driven = torch.arange(len(places)), torch.zeros(len(places))
    served = served.clone()
    while not (served[:, 1:].all() and (position == 0).all()):
        chosen = policy(places, demands, served, position, room).argmax(-1)
        driven += (places[vans, chosen] - places[vans, position]).norm(dim=-1)
        served[vans, chosen] = True
        room = torch.where(chosen == 0, 1.0, room - demands[vans, chosen])
        position = chosen
    return driven


def main(path):
    torch.manual_seed(7)
    policy = NextStop().eval()
    vans, stops = Dim("vans", max=64), Dim("stops", min=3, max=100)
    by_stop, by_van = {0: vans, 1: stops}, {0: vans}
    program = torch.export.export(policy, morning(4, 12), dynamic_shapes=(by_stop, by_stop, by_stop, by_van, by_van))
    torch.export.save(program, path)

    deployed = torch.export.load(path).module()
    for size in [(4, 12), (2, 5), (7, 30)]:
        problem = morning(*size)
        driven = drive(deployed, *problem)
        agrees = torch.allclose(driven, drive(policy, *problem))
        print(f"OUT vans {size[0]} stops {size[1]} distance {driven.mean():.2f} agrees {agrees}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "next_stop.pt2"))
