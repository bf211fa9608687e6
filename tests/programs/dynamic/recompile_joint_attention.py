"""Weighs the entries of a memory and of a prompt against each other."""

import torch


def joint_weights(memory, prompt, temperature):
    scores = torch.cat([memory - 0.5, prompt], dim=1)
    scores = scores / temperature
    top = scores.amax(dim=1, keepdim=True)
    raised = (scores - top).exp()
    total = raised.sum(dim=1, keepdim=True)
    return raised / total


def attend(scores, temperature):
    memory = scores["memory"].tanh()
    prompt = scores["prompt"].clamp(-3, 3)
    weights = joint_weights(memory, prompt, temperature)
    return weights.sqrt()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(attend, dynamic=True)
    for memory, prompt in ((100, 30), (2000, 900), (3000, 1000), (3000, 1200)):
        attend_to = {"memory": torch.randn(2, memory), "prompt": torch.randn(2, prompt)}
        compiled(attend_to, torch.tensor(0.7))


if __name__ == "__main__":
    program()
