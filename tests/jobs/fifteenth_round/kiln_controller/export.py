"""Fits a burner controller to an operator's firings and exports it for the kiln's own computer."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

ZONES, WINDOW = 3, 8


@dataclass
class Command:
    burners: torch.Tensor
    damper: torch.Tensor


class Controller(nn.Module):
    def __init__(self, width=16, limit=1300.0):
        super().__init__()
        self.limit = limit
        self.net = nn.Sequential(nn.Linear(WINDOW * ZONES, width), nn.Tanh(), nn.Linear(width, ZONES + 1))

    def forward(self, temperatures, setpoint):
        """temperatures: (minutes, zones) since the firing began; setpoint: a scalar, in degrees."""
        error = (setpoint - temperatures[-WINDOW:]) / 100
        if error.size(0) < WINDOW:
            error = F.pad(error, (0, 0, WINDOW - error.size(0), 0))
        output = self.net(error.flatten()).sigmoid()
        burners = output[:ZONES].masked_fill(temperatures[-1] > self.limit, 0.0)
        return Command(burners=burners, damper=output[ZONES])


def firing(minutes, start):
    return start + (torch.randn(minutes, ZONES) * 3 + 2).cumsum(0)


def main():
    torch.manual_seed(6)
    model = Controller()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for _ in range(200):
        temperatures = firing(torch.randint(2, 30, ()).item(), 900.0)
        setpoint = 930 + torch.randn(()) * 50
        wanted = ((setpoint - temperatures[-1]) / 50).sigmoid()
        command = model(temperatures, setpoint)
        loss = F.mse_loss(command.burners, wanted) + F.mse_loss(command.damper, 1 - wanted.mean())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"OUT fit loss {loss:.3f}")

    model.eval()
    program = torch.export.export(
        model,
        (firing(20, 900.0), torch.tensor(950.0)),
        dynamic_shapes={"temperatures": {0: Dim("minutes", min=2, max=1440)}, "setpoint": None},
    )
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(program, Path(folder, "controller.pt2"))
        deployed = torch.export.load(Path(folder, "controller.pt2")).module()

    with torch.no_grad():
        for minutes, setpoint in [(3, 960.0), (8, 900.0), (45, 1020.0), (220, 1280.0)]:
            inputs = firing(minutes, 900.0), torch.tensor(setpoint)
            command = deployed(*inputs)
            torch.testing.assert_close(command.burners, model(*inputs).burners)
            burners = " ".join(f"{value:.2f}" for value in command.burners)
            print(f"OUT minute {minutes} burners {burners} damper {command.damper:.2f}")


if __name__ == "__main__":
    main()
