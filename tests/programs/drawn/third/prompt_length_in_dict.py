"""A video model gets the number of tokens in use, which changes with each prompt, in a dict."""

import torch
from torch import nn


class JointBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(8, 8)

    def forward(self, tokens, packing):
        used = tokens[: packing["longest"]]
        return self.mix(used).softmax(-1).mean(0)


def program():
    torch.manual_seed(0)
    block = torch.compile(JointBlock(), dynamic=False, backend="eager")
    tokens = torch.randn(64, 8)
    with torch.no_grad():
        for prompt_words in (5, 9, 12, 7, 21, 16, 3, 11, 14, 8, 19):
            clip = block(tokens, {"longest": 32 + prompt_words})
    print(clip.sum())


if __name__ == "__main__":
    program()
