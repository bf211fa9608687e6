"""Set up a fine-tuning recipe with a warm-up and run a few steps."""

import torch
from torch import nn


class Recipe:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
        self.model.compile(backend="aot_eager")
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=torch.tensor(1e-3))
        self.optimizer.step = torch.compile(self.optimizer.step, backend="aot_eager")
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self.warm_up)

    @staticmethod
    def warm_up(step):
        return min(1.0, (step + 1) / 10)

    def train(self, steps):
        for _ in range(steps):
            batch = torch.randn(4, 8)
            nn.functional.mse_loss(self.model(batch), batch).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.schedule.step()


Recipe().train(3)
print("done")
