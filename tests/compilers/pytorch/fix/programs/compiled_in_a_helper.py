"""A method passes `**batch` to one of torch's modules, which a helper has compiled."""

import torch as th


def build(module):
    return th.compile(module, backend="eager")


class Trainer:
    def __init__(self):
        self.loss = build(th.nn.MSELoss())

    def step(self, batch):
        return self.loss(**batch).item()  # Größe


trainer = Trainer()
for length in (3, 4):
    print(trainer.step({"target": th.zeros(length), "input": th.arange(length) * 0.5}))
