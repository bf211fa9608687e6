"""A worker finds all that it needs in the excerpts, and says so where it does not."""

import random

import pytest

import compdbg
from tests.formats import projects
from tests.formats.canaries import Canaries, outputs_of
from tests.support import needs_all_hooks

pytestmark = [needs_all_hooks, pytest.mark.slow]

PARTS = """\
from __future__ import annotations

import abc
import dataclasses
import enum
import functools
import logging
import re
import struct

import torch
from torch.utils import _pytree

log = logging.getLogger("$text")
log.setLevel("$text" if __name__ == "never" else "WARNING")
try:
    import no_such_package as extra
except ImportError:
    extra = None
NOISE = re.compile("$text*")


class Mode(enum.Enum):
    SOFT = "$text"
    HARD = "$text"


@dataclasses.dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor
    origin: str = "$text"


_pytree.register_pytree_node(Pair, lambda pair: ([pair.left, pair.right], None), lambda items, _: Pair(*items))


@torch.library.custom_op("needed_source::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    (two,) = struct.unpack("<f", struct.pack("<f", 2))
    return x / two


@halve.register_fake
def _(x):
    return torch.empty_like(x)


class Clip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clamp(-1, 1)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def counted(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Base(torch.nn.Module, abc.ABC):
    @abc.abstractmethod
    def mix(self, x): ...

    @property
    def width(self):
        return 4

    def export(self):
        return "$text"


class Mixer(Base):
    def __init__(self, mode=Mode.SOFT):
        super().__init__()
        self.mode, self.gate = mode, torch.nn.Linear(self.width, self.width)

    @counted
    def mix(self, x):
        return self.gate(x) if self.mode is Mode.SOFT else x

    def forward(self, x):
        leaves = _pytree.tree_leaves(Pair(self.mix(x), x))
        y = Clip.apply(leaves[0]) + halve(leaves[1]) + (extra is None)
        return self.cut(y) if x.size(0) > 4321 else y

    def cut(self, y):
        log.isEnabledFor
        return y[: self.width]


def warm_up(function):
    left = 2
    while left:
        function(torch.ones(2))
        left -= 1


warm_up(torch.compile(lambda x: x + 1, backend="eager"))
"""
MAIN = """\
import torch

from needed_parts import Mixer


def scaled(factor, key):
    note = "$text"

    def hook(module, inputs, output):
        return output * factor

    return hook


def backend(graph, inputs):
    return graph.forward


class Wrapper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Mixer()
        self.inner.register_forward_hook(scaled(3, "$text"))

    def forward(self, x):
        return self.inner(x) if x.size(0) != 7 else getattr(type(self), "".join(reversed("neves")))(self, x)

    def seven(self, x):
        return x + len("$text")


model = torch.compile(Wrapper(), backend=backend)
for rows in (2, 3):
    model(torch.ones(rows, 4)).sum().backward()
"""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder, canaries = tmp_path_factory.mktemp("needed"), Canaries(random.Random(5))
    (folder / "needed_parts.py").write_text(projects.with_secrets(PARTS, canaries))
    (folder / "main.py").write_text(projects.with_secrets(MAIN, canaries))
    recording = projects.recorded(folder / "main.py")
    assert [finding.kind for finding in recording.findings] == ["recompile"]
    assert canaries.found_in(outputs_of(recording, folder)) == []
    for script in folder.glob("*.py"):
        script.unlink()
    return compdbg.load(folder / "saved.compdbg", trust=True)


@pytest.mark.parametrize(("rows", "compiles"), [(4321, 0), (4322, 1)])
def test_ops_hooks_registries_and_branches_that_were_not_taken_work(bundle, rows, compiles):
    outcome = bundle.probe({"x.size(0)": rows})
    assert (outcome.outcome, outcome.verified, outcome.compiles) == ("ok", True, compiles), outcome


def test_a_call_that_needs_what_was_left_out_gets_no_verdict(bundle):
    outcome = bundle.probe({"x.size(0)": 7})
    assert (outcome.outcome, "`seven`" in outcome.message, "values=True" in outcome.message) == ("unknown", True, True)
