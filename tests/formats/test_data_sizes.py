"""A size that came out of a tensor's data is data, in whatever form it turns up after the graph break."""

import contextlib
import random
import re
import runpy

import pytest
import torch

import compdbg
from tests.formats.canaries import outputs_of
from tests.support import needs_all_hooks

PROGRAM = """\
import torch


@torch.compiler.disable
def eagerly(count):
    return torch.ones(int(count), 3)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, 320)
        self.cache = torch.ones(1, 3)

    def forward(self, x, count, flags):
        {use}
"""
USES = {
    "stride and product": "return torch.zeros(7, count.item(), 3).flatten().sum() + x",
    "two breaks later": "y = torch.ones(count.item() + 1, 3); print(end=''); z = y.t() * 2; print(end=''); return z",
    "number carried on": "n = count.item() * 3; print(end=''); return x + torch.arange(n).sum()",
    "mask": "rows = flags.nonzero(); torch._dynamo.graph_break(); return rows.repeat(1, 7) * 2",
    "eager code": "return self.head(eagerly(count))",
    "stored": "self.cache = torch.ones(count.item(), 3); print(end=''); return self.cache * 2",
    "read by the next call": "old = self.cache.sum(); self.cache = torch.ones(count.item(), 3); return old",
    "compared with a size": "n = count.item(); return x + 1 if x.size(0) < n else x",
    "callee": "y = eagerly(count); return torch.compiler.disable(lambda: None)() or y[1:].sum(0)",
    "error while tracing": "return torch.ones(count.item(), 3) @ x",
    "error at run time": "return eagerly(count)[count]",
}
QUICK = ("two breaks later", "mask", "stored", "error while tracing")


def spellings(count):
    return {str(number) for size in (count - 1, count, count + 1) for number in (size, 3 * size, 7 * size, 21 * size)}


def recorded(use, counts, folder, backend="eager"):
    (folder / "model.py").write_text(PROGRAM.format(use=USES[use]))
    compiled = torch.compile(runpy.run_path(str(folder / "model.py"))["Model"](), backend=backend)
    # Later versions of torch keep `item` within the graph if they are asked to.
    with torch._dynamo.config.patch(capture_scalar_outputs=False), compdbg.record() as recording:
        for rows, count in enumerate(counts, 4):
            with contextlib.suppress(RuntimeError, IndexError):
                compiled(torch.ones(rows, 3), torch.tensor(count), torch.arange(2**15) < count)
    return recording


def leaks(recording, counts, folder):
    pattern = re.compile(rf"(?<![\w.])(?:{'|'.join(set().union(*map(spellings, counts)))})(?![\d.])".encode())
    outputs = outputs_of(recording, folder)
    # A pickle writes a number of two bytes after an `M`.
    assert not any(b"M" + count.to_bytes(2, "little") in outputs[".compdbg"] for count in counts)
    del outputs[".html"]  # It has the same run as the bundle, beside a viewer that is full of numbers.
    found = ((name, match) for name, content in outputs.items() for match in pattern.finditer(content))
    return [(name, match.string[max(0, match.start() - 90) : match.end() + 20]) for name, match in found][:6]


@needs_all_hooks
@pytest.mark.parametrize("use", [use if use in QUICK else pytest.param(use, marks=pytest.mark.slow) for use in USES])
def test_no_output_holds_such_a_size(use, tmp_path):
    counts = random.Random(use).sample(range(10_007, 30_000), 2)
    recording = recorded(use, counts, tmp_path)
    assert re.search("|".join(spellings(counts[0])), repr(recording.run))
    assert leaks(recording, counts, tmp_path) == []


@pytest.mark.slow
@pytest.mark.parametrize("use", ["stride and product", "eager code"])
def test_nor_does_generated_code(use, tmp_path, no_disk_cache):
    counts = (12_347, 23_459)
    assert leaks(recorded(use, counts, tmp_path, "inductor"), counts, tmp_path) == []


@needs_all_hooks
def test_a_small_size_goes_too_and_those_of_the_weights_stay(tmp_path):
    recorded("eager code", (23, 29), tmp_path).save(tmp_path / "saved.compdbg")
    saved = compdbg.load(tmp_path / "saved.compdbg", trust=True)
    static = next(compile for compile in saved.compiles if compile.graph.nodes and compile.parent)
    shapes = [value.shape for node in static.graph.nodes if node.kind != "output" for value in node.values]
    assert (320, 3) in shapes
    assert [shape[1] for shape in shapes if not isinstance(shape[0], int)] == [3, 320]
    assert not re.search(r"\b2[39]\b", str(saved) + repr([(each.guards, each.example) for each in saved.compiles]))
