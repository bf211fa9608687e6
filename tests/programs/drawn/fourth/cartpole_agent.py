import io

import torch
from torch import nn


class Agent:
    def __init__(self):
        self.policy = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))

    def learn(self, steps):
        optimizer = torch.optim.SGD(self.policy.parameters(), lr=0.01)
        for _ in range(steps):
            optimizer.zero_grad()
            self.policy(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()

    def save(self, file):
        torch.save({"policy": self.policy.state_dict()}, file)

    @classmethod
    def load(cls, file):
        agent = cls()
        agent.policy.load_state_dict(torch.load(file)["policy"])
        return agent


agent = Agent()
agent.policy = torch.compile(agent.policy, backend="aot_eager")
agent.learn(3)
archive = io.BytesIO()
agent.save(archive)
archive.seek(0)
print(Agent.load(archive).policy(torch.zeros(4)))
