"""Score batches of rollouts for a policy trainer."""

from concurrent.futures import ThreadPoolExecutor

import torch

torch._dynamo.config.recompile_limit = 32


@torch.compile(fullgraph=True, dynamic=False, backend="eager")
def advantages(rewards):
    return (rewards - rewards.mean()) / (rewards.std() + 1e-6)


def train():
    for rollouts in range(4, 16):
        result = advantages(torch.rand(rollouts))
    return result


with ThreadPoolExecutor(1) as actor:
    print(actor.submit(train).result().shape)
