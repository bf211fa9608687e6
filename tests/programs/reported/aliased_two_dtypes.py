"""Updates running totals and counts that lie side by side in one table of records."""

import torch


def accumulate(totals, counts, readings):
    totals.add_(readings.sum(dim=0))
    counts.add_(readings.size(0))
    return totals / counts


def program():
    torch.manual_seed(0)
    compiled = torch.compile(accumulate)
    for sensors in (6, 10):
        records = torch.zeros(sensors, 2)
        totals = records[:, 0]
        counts = records.view(torch.int32)[:, 1]
        print(compiled(totals, counts, torch.randn(4, sensors)))


if __name__ == "__main__":
    program()
