"""Adds a total to records that have more and more fields."""

import torch


class Record:
    def __init__(self, fields):
        self.fields = fields

    def put(self, name, value):
        self.fields[name] = value


def add_total(record, amounts):
    record.put("total", amounts.sum())
    return amounts / amounts.sum()


def program():
    torch.manual_seed(0)
    compiled = torch.compile(add_total, backend="eager")
    for count in range(11):
        compiled(Record({f"field{n}": torch.ones(2) for n in range(count)}), torch.ones(3))


if __name__ == "__main__":
    program()
