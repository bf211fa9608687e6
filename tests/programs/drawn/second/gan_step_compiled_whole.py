"""One compiled function does both halves of an adversarial training step."""

import torch
from torch import nn


def step(generator, critic, noise):
    made = generator(noise)
    critic_loss = critic(made.detach()).mean()
    critic_loss.backward()
    generator_loss = -critic(made).mean()
    generator_loss.backward()
    return generator_loss.detach()


def program():
    torch.manual_seed(0)
    generator = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 6))
    critic = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 1))
    print(torch.compile(step, backend="aot_eager")(generator, critic, torch.randn(5, 4)))


if __name__ == "__main__":
    program()
