"""Blends a query with a summary of its history, unless the history is too short."""

import torch


def enabled(query, turns):
    flag = torch.full((query.size(0), 1), turns, dtype=torch.bool)
    return flag.to(query.dtype)


def blend(inputs):
    query, history = inputs
    earlier_turns = history.size(1) - 2
    summary = history.tanh().amax(dim=1)
    use_history = enabled(query, earlier_turns)
    context = summary * use_history
    return (query + context) * 0.5


def program():
    torch.manual_seed(0)
    compiled = torch.compile(blend)
    for turns in (5, 3, 6):
        compiled([torch.randn(2, 4), torch.randn(2, turns, 4)])


if __name__ == "__main__":
    program()
