"""Programs with traffic, and plain torch as the judge of what that traffic does."""

import random
from collections.abc import Callable
from typing import NamedTuple

import torch

import compdbg


class Workload(NamedTuple):
    build: Callable
    """Gives the function or module."""
    inputs: Callable
    """Takes a row's values, in order, and gives the keywords of a call."""
    columns: dict
    """For each size, the values to draw from."""
    options: dict = {}  # noqa: RUF012

    def traffic(self, count, seed=0):
        chance = random.Random(seed)
        return [{name: chance.choice(values) for name, values in self.columns.items()} for _ in range(count)]

    def call(self, compiled, row):
        with torch.no_grad():
            return compiled(**self.inputs(*row.values()))

    def recording(self, count=1):
        torch._dynamo.reset()
        compiled = torch.compile(self.build(), **{"backend": "eager", **self.options})
        with compdbg.record() as recording:
            for at in range(count):
                self.call(compiled, {name: values[(3 + at) % len(values)] for name, values in self.columns.items()})
        return recording

    def under_torch(self, rows, warm_up=None):
        """The rows that compile, those at which fewer graphs run than at the first, and those that raise."""
        torch._dynamo.reset()
        options, made, ran = {"backend": "eager", **self.options}, [], []
        backend = torch._dynamo.lookup_backend(options["backend"])

        def counting(graph, inputs):
            code = backend(graph, inputs)
            made.append(graph)
            return lambda *args: ran.append(graph) or code(*args)

        compiled = torch.compile(self.build(), **options | {"backend": counting})
        if warm_up:
            warm_up(compiled)
        compiles, runs, failures = [], {}, []
        for number, row in enumerate(rows, 1):
            made.clear()
            ran.clear()
            try:
                self.call(compiled, row)
                runs[number] = len(ran)
            except Exception:
                failures.append(number)
            compiles += [number] if made else []
        return compiles, [number for number, count in runs.items() if count < max(runs.values())], failures


def scaled(x):
    return (x * 2).softmax(-1)


def by_length(x):
    if x.size(1) > 40:
        return x.sum(1)
    return x.mean(1) if x.size(1) % 8 else x.amax(1)


def masked(ids, mask):
    return (ids * mask).sum(1)


def with_breaks(x):
    y = x.sin()
    torch._dynamo.graph_break()
    for _ in range(y.size(0)):
        y = y + 1
    return y


@torch.compiler.disable
def trimmed(x):
    return x[: x.size(0) // 3 + 2].clone()


def through_eager_code(x):
    y = trimmed(x + 1)
    return y.cos() if y.size(0) > 9 else y.sin()


def with_number(x, k):
    return x.topk(k, -1).values if k < 6 else x * k


class Positions(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(48, 4)

    def forward(self, ids):
        return self.table(torch.arange(ids.size(1))) * ids.unsqueeze(-1)


def matrix(rows, length=4):
    return {"x": torch.randn(rows, length)}


def text(rows, length):
    return {"ids": torch.ones(rows, length, dtype=torch.long)}


BOTH = {"x.size(0)": range(1, 9), "x.size(1)": range(1, 65)}
TEXTS = {"ids.size(0)": range(1, 5), "ids.size(1)": range(2, 52)}
SMALL = {
    "two sizes": Workload(lambda: scaled, matrix, BOTH),
    "branches on a size": Workload(lambda: by_length, matrix, BOTH, {"dynamic": True}),
    "static shapes": Workload(lambda: scaled, matrix, {"x.size(0)": range(1, 20)}, {"dynamic": False}),
    "a mask that follows": Workload(lambda: masked, lambda *s: text(*s) | {"mask": torch.ones(s)}, TEXTS),
    "a limit after a break": Workload(lambda: with_breaks, matrix, {"x.size(0)": range(2, 20)}),
    "eager code in between": Workload(lambda: through_eager_code, matrix, {"x.size(0)": range(2, 40)}),
    "a number": Workload(
        lambda: with_number, lambda n, k: matrix(n, 8) | {"k": k}, {"x.size(0)": range(2, 9), "k": range(1, 9)}
    ),
    "invalid lengths": Workload(Positions, text, TEXTS),
}


def warm_up_of(forecast):
    exec(forecast.warmup_code, names := {})
    return names["warm_up"]


def disagreement(workload, rows, forecast):
    """How torch's own run of the traffic differs from the forecast, if it does."""
    failures = sorted(row for each in forecast.failures for row in each.rows)
    ours, theirs = (list(forecast.compiles_at), list(forecast.eager_at), failures), workload.under_torch(rows)
    if ours != theirs:
        return f"forecast {[each[:20] for each in ours]}, torch {[each[:20] for each in theirs]}, of which some are cut"
    if forecast.warmup_code is None or not forecast.verified:
        return f"no verified warm-up: {forecast.message}"
    after = workload.under_torch(rows, warm_up_of(forecast))[0]
    return f"after the warm-up, rows {after} compile" if after else None
