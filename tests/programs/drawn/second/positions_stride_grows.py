"""A generation loop hands its compiled step the last column of a table of positions that grows."""

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40, 8)
        self.places = nn.Embedding(64, 8)
        self.head = nn.Linear(8, 40)

    def forward(self, token, position):
        return self.head(self.words(token) + self.places(position)).argmax(-1)


def program():
    torch.manual_seed(0)
    next_token = torch.compile(Decoder(), backend="eager")
    token = torch.randint(0, 40, (2, 1))
    valid = torch.ones(2, 6, dtype=torch.long)
    with torch.no_grad():
        for _ in range(5):
            positions = valid.cumsum(-1) - 1
            token = next_token(token, positions[:, -1:])
            valid = nn.functional.pad(valid, (0, 1), value=1)
    print(token)


if __name__ == "__main__":
    program()
