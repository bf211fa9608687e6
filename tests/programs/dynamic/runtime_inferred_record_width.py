"""Unpacks a flat payload into the records that its header describes."""

from dataclasses import dataclass

import torch

torch._dynamo.config.capture_scalar_outputs = True


@dataclass
class Message:
    header: torch.Tensor  # rows and columns; -1 columns means whatever is left
    payload: torch.Tensor


def unpack(message):
    rows, columns = message.header.tolist()
    values = message.payload.float() / 16
    centred = values - values.mean()
    return centred.reshape(rows, columns)


def row_energy(message):
    records = unpack(message)
    energy = records.square().sum(dim=1)
    return energy.log1p()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(row_energy, fullgraph=True, dynamic=True)
    for header, length in (((3, 4), 12), ((4, 5), 20), ((3, -1), 18)):
        compiled(Message(torch.tensor(header), torch.randint(16, (length,))))


if __name__ == "__main__":
    program()
