"""A decoding step warns through a logger that it falls back to the end token for padding."""

import logging

import torch

logger = logging.getLogger("decoding")


def choose_padding(pad, end):
    if pad is None:
        logger.warning("no padding token is set, so the end token is used")
        return end
    return pad


def next_tokens(logits, finished, pad, end):
    best = logits.log_softmax(-1).argmax(-1)
    padding = choose_padding(pad, end)
    return torch.where(finished, padding, best)


def program():
    torch.manual_seed(0)
    step = torch.compile(next_tokens, backend="eager")
    print(step(torch.randn(3, 10), torch.tensor([False, True, False]), None, 2))


if __name__ == "__main__":
    program()
