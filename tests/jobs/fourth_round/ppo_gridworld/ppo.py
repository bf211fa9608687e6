"""Trains an agent with PPO to reach the far corner of a grid."""

import argparse

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

SIDE = 4
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Grids:
    """Several grids, stepped together. One that is solved starts again."""

    def __init__(self, count):
        self.cells = np.zeros((count, 2), dtype=np.int64)

    def observe(self):
        return torch.tensor(self.cells / (SIDE - 1) - 0.5, dtype=torch.float32)

    def step(self, actions):
        self.cells = np.clip(self.cells + MOVES[actions], 0, SIDE - 1)
        done = (self.cells == SIDE - 1).all(1)
        self.cells[done] = 0
        return torch.tensor(np.where(done, 1.0, -0.02), dtype=torch.float32), torch.tensor(done)


class Agent(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(2, width), nn.Tanh())
        self.actor = nn.Linear(width, len(MOVES))
        self.critic = nn.Linear(width, 1)

    def forward(self, observations):
        hidden = self.trunk(observations)
        return Categorical(logits=self.actor(hidden)), self.critic(hidden).squeeze(-1)


@torch.no_grad()
def collect(agent, grids, length, gamma=0.97, lam=0.9):
    steps = []
    for _ in range(length):
        observations = grids.observe()
        policy, values = agent(observations)
        actions = policy.sample()
        steps.append((observations, actions, policy.log_prob(actions), values, *grids.step(actions.numpy())))
    observations, actions, logps, values, rewards, dones = map(torch.stack, zip(*steps, strict=True))

    advantages, running, following = torch.zeros_like(rewards), 0, agent(grids.observe())[1]
    for t in reversed(range(length)):
        delta = rewards[t] + gamma * following * ~dones[t] - values[t]
        advantages[t] = running = delta + gamma * lam * running * ~dones[t]
        following = values[t]
    batch = [each.flatten(0, 1) for each in (observations, actions, logps, advantages, advantages + values)]
    return batch, int(dones.sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=10)
    parser.add_argument("--lr", type=float, default=2e-2)
    parser.add_argument("--clip", type=float, default=0.2)
    parser.add_argument("--target-kl", type=float, default=0.02)
    args = parser.parse_args()

    torch.manual_seed(1)
    agent, grids = Agent(), Grids(8)
    optimizer = torch.optim.Adam(agent.parameters(), lr=args.lr, eps=1e-5)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, total_iters=args.iterations)

    @torch.compile
    def ppo_loss(observations, actions, old_logps, advantages, returns):
        policy, values = agent(observations)
        log_ratio = policy.log_prob(actions) - old_logps
        ratio = log_ratio.exp()
        if advantages.std() > 1e-6:
            advantages = (advantages - advantages.mean()) / advantages.std()
        gain = torch.min(ratio * advantages, ratio.clamp(1 - args.clip, 1 + args.clip) * advantages).mean()
        loss = -gain + 0.5 * (values - returns).square().mean() - 0.01 * policy.entropy().mean()
        return loss, (ratio - 1 - log_ratio).mean().detach()

    @torch.compile
    def optimizer_step():
        optimizer.step()

    for iteration in range(1, args.iterations + 1):
        batch, solved = collect(agent, grids, length=16)
        for _ in range(4):
            loss, kl = ppo_loss(*batch)
            if kl > args.target_kl:
                break
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer_step()
        scheduler.step()
        if iteration % 2 == 0:
            print(f"OUT iteration {iteration} solved {solved} loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
