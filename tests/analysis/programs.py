"""Programs whose predictions are held against torch. Each says how to make a call, and which calls to try."""

import collections
import dataclasses
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn


@dataclasses.dataclass
class Program:
    name: str
    function: object
    arguments: Callable
    """Makes the arguments of a call, by name, from a few numbers."""
    recorded: list
    ranges: list
    options: dict = dataclasses.field(default_factory=dict)
    sets_strides: bool = False
    warm: bool = False
    """Compile once before the recording, so that the disk cache serves it."""
    earlier: int = 0
    """How many of the recorded calls are made before the recording begins."""


SMALL = range(12)
DYNAMIC = {"dynamic": True}
INDUCTOR = {"backend": "inductor", "dynamic": True}
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Batch:
    ids: torch.Tensor
    width: int


def matrix(rows, columns):
    return {"x": torch.ones(rows, columns)}


def two(first, second):
    return {"x": torch.ones(first, 3), "y": torch.ones(second, 3)}


def with_number(length, k):
    return {"x": torch.ones(length), "k": k}


def marked(rows, columns):
    x = torch.ones(rows, columns)
    torch._dynamo.maybe_mark_dynamic(x, 0)
    return {"x": x}


def branches(x):
    if x.size(0) % 3 == 0:
        return x + 1
    return x * 2 if x.size(0) * x.size(1) > 20 else x - 1


def slices(x, k):
    return x[:k] * 2 if k > -3 and (k // 2) % 2 == 0 else x + k


def ratio(x, scale):
    return x + 1 if x.size(0) * scale > 2.5 else x * (x.size(0) ** 0.5 > 2)


def nested(batch, extra):
    return batch["ids"].sum() + batch["parts"][1].sum() * extra.left.sum() + (1 if extra.right > 4 else 0)


def breaks_once(x):
    hidden = torch.cat([x, x]).relu()
    torch._dynamo.graph_break()
    return hidden + 1 if hidden.size(0) > 8 else hidden.sum(1)


def carries_a_number(x, k):
    half = x.size(0) // 2
    y = x * 2
    torch._dynamo.graph_break()
    return y + 1 if half > k else y - 1


def inner_break(y, width):
    z = y.repeat(2, 1)
    torch._dynamo.graph_break()
    return z.cos() if width % 2 else z.sin()


def calls_a_break(x):
    out = inner_break(x + 1, x.size(1))
    return out * 2 if out.size(0) > 9 else out


def breaks_in_a_loop(x):
    for _ in range(2):
        x = inner_break(x, 3)
    return x


def loops(x, k):
    for _ in range(k):
        x = x + 1
    return x


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(4, 8), nn.LayerNorm(8), nn.Dropout(0.1)

    def forward(self, x):
        return self.drop(self.norm(self.linear(x)))


PROGRAMS = [
    Program("zero_and_one", lambda x: x.sum(0), matrix, [(4, 5), (1, 5), (3, 0)], [SMALL, SMALL], DYNAMIC),
    Program("automatic", lambda x: x.relu(), matrix, [(4, 5), (6, 5)], [SMALL, range(4, 7)]),
    Program("static", lambda x: x + 1, matrix, [(2, 3), (3, 3), (1, 2)], [range(5), range(5)], {"dynamic": False}),
    Program("equal_sizes", lambda x, y: x @ y.T, two, [(5, 5)], [range(7), range(7)], DYNAMIC),
    Program("branches", branches, matrix, [(6, 4), (7, 5), (4, 2)], [SMALL, SMALL], DYNAMIC),
    Program("int_argument", slices, with_number, [(8, 4), (8, 5), (9, 2), (9, -4)], [SMALL, range(-6, 12)]),
    Program("range_bound", loops, with_number, [(5, 2), (7, 3)], [SMALL, range(5)], DYNAMIC),
    Program(
        "float_argument",
        ratio,
        lambda length, quarters: {"x": torch.ones(length), "scale": quarters / 4},
        [(8, 2), (9, 3), (3, 1)],
        [SMALL, range(5)],
        DYNAMIC,
    ),
    Program("marks", lambda x: x * 2, marked, [(4, 3), (1, 3)], [SMALL, range(2, 5)]),
    Program(
        "channels_last",
        lambda x: x.flatten(2) + 1,
        lambda c, h, w: {"x": torch.empty_strided((2, c, h, w), (c * h * w, 1, c * w, c))},
        [(3, 5, 7), (4, 6, 8)],
        [range(1, 6), range(1, 8), range(1, 9)],
    ),
    Program(
        "transposed_view",
        lambda x: x.reshape(-1) * 2,
        lambda rows, columns: {"x": torch.ones(columns, rows).T},
        [(4, 6)],
        [range(1, 10), range(1, 10)],
        DYNAMIC,
    ),
    Program(
        "any_strides",
        lambda x: x.contiguous().view(-1) + 1,
        lambda rows, step, gap: {"x": torch.empty_strided((rows, 4), (4 * step + gap, step))},
        [(3, 1, 0), (5, 2, 0), (6, 1, 3)],
        [range(1, 8), range(1, 4), range(4)],
        sets_strides=True,
    ),
    Program(
        "nested_inputs",
        nested,
        lambda a, b, k: {
            "batch": {"ids": torch.ones(a, 2), "parts": [None, torch.ones(b)]},
            "extra": Pair(torch.ones(a), k),
        },
        [(3, 4, 2), (5, 6, 7)],
        [range(8), range(8), range(2, 8)],
    ),
    Program(
        "dataclass",
        lambda batch: batch.ids[:, : batch.width] + 1,
        lambda length, width: {"batch": Batch(torch.ones(2, length), width)},
        [(8, 3), (9, 4)],
        [SMALL, SMALL],
    ),
    Program("graph_break", breaks_once, matrix, [(3, 4), (5, 4), (4, 4), (1, 4)], [SMALL, range(3, 6)]),
    Program("number_across_break", carries_a_number, with_number, [(8, 2), (9, 6)], [SMALL, range(8)], DYNAMIC),
    Program("nested_break", calls_a_break, matrix, [(3, 4), (6, 5)], [SMALL, SMALL], DYNAMIC),
    Program("break_in_loop", breaks_in_a_loop, matrix, [(3, 4)], [SMALL, SMALL], DYNAMIC),
    Program("compiled_earlier", breaks_once, matrix, [(3, 4), (6, 5), (7, 5)], [SMALL, SMALL], DYNAMIC, earlier=2),
    Program(
        "builtin_module",
        nn.Sequential(nn.Linear(4, 4), nn.ReLU()),
        lambda rows, steps: {"input": torch.ones(rows, steps, 4)},
        [(2, 3), (5, 3)],
        [SMALL, range(2, 5)],
    ),
    Program(
        "inductor_codegen",
        Scaled(),
        lambda batch: {"x": torch.ones(batch, 4)},
        [(8,)],
        [[*range(6), *range(4085, 4110)]],
        INDUCTOR,
    ),
    Program(
        "inductor_lowering",
        lambda x: F.adaptive_max_pool2d(x, (2, 2)),
        lambda c, h: {"x": torch.ones(c, h, 6)},
        [(3, 7)],
        [range(1, 8), range(5, 10)],
        INDUCTOR,
    ),
    Program(
        "warm_disk_cache",
        lambda x: x.sum(0),
        matrix,
        [(8, 5)],
        [[*range(6), *range(4090, 4102)], range(8)],
        INDUCTOR,
        warm=True,
    ),
]
