"""Fine-tune a small denoiser on one subject and save it through Accelerate."""

import tempfile
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(4, 8, 3, padding=1)
        self.up = nn.Conv2d(8, 4, 3, padding=1)

    def forward(self, latents):
        return self.up(nn.functional.silu(self.down(latents)))


def write_parts(parts, states, folder):
    for part in parts:
        if isinstance(part, Denoiser):
            torch.save(part.state_dict(), Path(folder) / "denoiser.pt")
        else:
            raise ValueError(f"no rule for saving a {type(part).__name__}")
        states.pop()


accelerator = Accelerator(cpu=True)
accelerator.register_save_state_pre_hook(write_parts)
denoiser = torch.compile(Denoiser(), backend="aot_eager")
optimizer = torch.optim.AdamW(denoiser.parameters(), lr=1e-4)
denoiser, optimizer = accelerator.prepare(denoiser, optimizer)
for _ in range(3):
    noise = torch.randn(2, 4, 8, 8)
    loss = nn.functional.mse_loss(denoiser(torch.rand_like(noise) + noise), noise)
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
with tempfile.TemporaryDirectory() as folder:
    accelerator.save_state(folder)
print("saved")
