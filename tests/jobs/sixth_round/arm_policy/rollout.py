"""Clone a scripted reaching controller into a diffusion policy and roll it out in closed loop."""

import argparse

import torch
from policy import DiffusionPolicy

HORIZON, EXECUTED, DT = 8, 4, 0.1


def demonstrations(count):
    gripper, goal = torch.rand(2, count, 2) - 0.5
    decay = (1 - DT) ** torch.arange(HORIZON)
    return torch.cat([gripper, goal], dim=1), (goal - gripper)[:, None] * decay[:, None]


def train(policy, steps):
    optimizer = torch.optim.AdamW(policy.parameters(), lr=3e-3)
    for _ in range(steps):
        loss = policy.loss(*demonstrations(64))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


@torch.no_grad()
def run_episode(policy, arms, seed):
    generator = torch.Generator().manual_seed(seed)
    gripper, goal = torch.rand(2, arms, 2, generator=generator) - 0.5
    for _ in range(6):
        noise = torch.randn(arms, HORIZON, 2, generator=generator)
        plan = policy(torch.cat([gripper, goal], dim=1), noise)
        gripper = gripper + DT * plan[:, :EXECUTED].sum(dim=1)
    return (goal - gripper).norm(dim=1)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--arms", type=int, default=8)
    args = parser.parse_args()

    torch.manual_seed(0)
    policy = DiffusionPolicy()
    print(f"OUT cloning loss {train(policy, 400):.4f}")

    policy = torch.compile(policy.eval())
    for episode in range(args.episodes):
        distance = run_episode(policy, args.arms, seed=episode)
        print(f"OUT episode {episode} distance {distance.mean():.3f} reached {(distance < 0.08).sum()}/{args.arms}")


if __name__ == "__main__":
    main()
