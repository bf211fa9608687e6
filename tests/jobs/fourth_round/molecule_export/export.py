"""Fits a molecular energy model, saves it with torch.export, and scores new molecules with the loaded program."""

import argparse
import tempfile
from pathlib import Path

import torch
from network import EnergyModel
from torch.export import Dim


def make_molecule(atoms, spacing=1.0):
    elements = torch.tensor([1, 6, 7, 8])[torch.randint(4, (atoms,))]
    steps = torch.nn.functional.normalize(torch.randn(atoms, 3) + 1, dim=-1)
    return elements, spacing * steps.cumsum(0)


def reference_energy(elements, positions):
    return -0.1 * elements.sum() - torch.exp(-torch.pdist(positions)).sum()


def fit(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=2e-3)
    for step in range(steps):
        molecule = make_molecule(4 + step % 5)
        loss = (model(*molecule).energy - reference_energy(*molecule)).abs()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--max-atoms", type=int, default=64)
    args = parser.parse_args()

    torch.manual_seed(9)
    model = EnergyModel()
    fit(model, args.steps)
    molecules = [make_molecule(3), make_molecule(12), make_molecule(30), make_molecule(4, spacing=9.0)]

    atoms = Dim("atoms", min=2, max=args.max_atoms)
    program = torch.export.export(
        model.eval(), make_molecule(6), dynamic_shapes={"elements": {0: atoms}, "positions": {0: atoms}}
    )
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(program, Path(folder, "energy.pt2"))
        loaded = torch.export.load(Path(folder, "energy.pt2")).module()

    for elements, positions in molecules:
        result = loaded(elements, positions)
        print(f"OUT {len(elements)} atoms energy {result.energy:.3f} top charge {result.charges.max():.3f}")


if __name__ == "__main__":
    main()
