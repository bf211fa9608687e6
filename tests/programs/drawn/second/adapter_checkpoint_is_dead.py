"""A LoRA adapter is saved in the middle of a compiled run, and later loaded onto a fresh base model."""

import tempfile

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.up = nn.Linear(8, 16)
        self.down = nn.Linear(16, 8)

    def forward(self, hidden):
        return self.down(self.up(hidden).relu())


def program():
    tuned = get_peft_model(Base(), LoraConfig(r=2, target_modules=["up", "down"]))
    model = torch.compile(tuned, backend="aot_eager")
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.05)
    batch = torch.randn(4, 8)
    for _ in range(5):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
    with tempfile.TemporaryDirectory() as folder:
        tuned.save_pretrained(folder, state_dict=model.state_dict())
        resumed = PeftModel.from_pretrained(Base(), folder)
    print("trained", loss.item())
    print("resumed", resumed(batch).square().mean().item())
    print("base", Base()(batch).square().mean().item())


if __name__ == "__main__":
    program()
