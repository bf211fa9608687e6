"""Exports that fail in unlike ways get a specification that exports under plain Python."""

import os
import subprocess
import sys

import pytest

from tests.compilers.pytorch.fix.support import answer_of, apply, recorded
from tests.support import PROGRAMS, only_on, some_in_ci

pytestmark = only_on("2.13", because="the programs show its faults")

EXPORTS = {
    "an example of one row": ("return x * 2", "(1, 4), (4,)", "{0: a}, None"),
    "two sizes that must be equal": ("return x + y", "(3, 4), (3, 4)", "{0: a}, {0: b}"),
    "one size follows another": ("return x[1:] + y", "(6, 4), (5, 4)", "{0: a}, {0: b}"),
    "a size that must be even": ("return x.view(-1, 2, 4).sum(1) + y", "(6, 4), (4,)", "{0: a}, None"),
    "a width that a weight fixes": ("return self.layer(x) + y", "(3, 4), (4,)", "{0: a, 1: b}, None"),
    "a table that bounds a length": ("return x + self.table[: x.size(0)]", "(5, 4), (4,)", "{0: a}, None"),
    "a branch on a size": ("return x * 2 if x.size(0) > 8 else x + y", "(12, 4), (4,)", "{0: a}, None"),
    "a partner that was left static": ("return x @ y", "(3, 5), (5, 4)", "{1: a}, None"),
}
PROGRAM = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.table = torch.nn.Linear(4, 4), torch.nn.Parameter(torch.randn(32, 4))

    def forward(self, x, y):
        {}

a, b = torch.export.dims("a", "b")
inputs = tuple(torch.randn(shape) for shape in ({}))
exported = torch.export.export(Model(), inputs, dynamic_shapes=({}))
assert exported.range_constraints
"""


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.slow
def test_a_failed_export_gets_a_specification_that_exports(name, script):
    recording = recorded(script, PROGRAM.format(*EXPORTS[name]))
    assert recording.findings[0].kind == "error"
    fixes = recording.advise()
    assert fixes, fixes
    assert fixes[0].verified
    apply(fixes[0].patch, script.parent)
    subprocess.run([sys.executable, script], check=True)


@pytest.mark.slow
def test_sizes_that_share_a_dim_keep_sharing_it_though_no_op_ties_them(script):
    body = "return x[::2] + y[::2] if x.sum() > 0 else x[::2] - y[::2]"
    (fix, *_) = recorded(script, PROGRAM.format(body, "(6, 4), (6, 4)", "{0: a}, {0: a}")).advise()
    assert fix.verified, fix.doubt
    apply(fix.patch, script.parent)
    subprocess.run([sys.executable, script], check=True)
    assert "y_size_0" not in script.read_text()


EDITS = {
    "a branch on data": (
        "if x.max() > 1:\n            x = x / 2\n        return x + y",
        "torch.where(x.max() > 1, x / 2, x)",
    ),
    "a check and a length": (
        "if x.isnan().any():\n            raise ValueError('NaN')\n        return x.reshape(len(x), 2, 2).sum(1)",
        "x.reshape(x.size(0), 2, 2)",
    ),
    "a size made a number": (
        "rows = int(x.shape[0])  # clips\n        return x.view(rows, -1) + y",
        "rows = x.shape[0]  # clips",
    ),
    "a part of a size made a number": (
        "part = x.repeat(4, 1)[::3]\n        return part.new_ones(int(part.shape[0])).sum() * x + y",
        "new_ones(part.shape[0])",
    ),
    "a dataclass": (
        "return Pair(x + y, x.sum())",
        'its sum\n\n\ntorch.export.register_dataclass(Pair, serialized_type_name="Pair")',
    ),
    "a loop that a number of rows guards": (
        "rows = x[x[:, 0] > 0.05]\n        if len(rows) > 0:\n            for scale in (1, 2):\n"
        "                x = self.layer(x) + rows.sum(0) / scale\n        return x + y",
        "torch.cond(",
    ),
    "a branch and a table that bounds a length": (
        "z = x.sin() if y.sum().item() > 0 else x.cos()\n        return z + self.table[: x.size(0)]",
        "max=32",
    ),
    "a branch on two parts of one tensor": (
        "low, high = (x * 2).chunk(2, 1)\n        z = low.cos()\n        if y.sum() > 0:\n"
        "            z = low * high\n        return z",
        "high = high.clone()",
    ),
    "NumPy's root of a size": ("import numpy as np\n        return (x + y) / np.sqrt(x.size(0))", "torch.sym_sqrt("),
    "a count from data": ("rows = int((x[:, 0] > -99).sum())\n        return x + y * rows", "torch.sym_int("),
    "padding to a length": (
        "if x.size(0) < 6:\n            x = torch.nn.functional.pad(x, (0, 0, 0, 6 - x.size(0)), value=1.0)\n"
        "        return x.sum(0) + y",
        "(0, 0, 0, torch.sym_max(6 - x.size(0), 0)), value=1.0)",
    ),
    "padding to a multiple": (
        "rest = x.size(0) % 4\n        if rest:\n"
        "            x = torch.nn.functional.pad(x, (0, 0, 0, 4 - rest), value=1.0)\n"
        "        return x.sum(0) + y",
        "(4 - rest) % 4",
    ),
    "a constant where there are no rows": (
        "kept = x[:, 0] > 0.05\n        low = x[kept].min() if kept.any() else torch.tensor(2.5)\n"
        "        return y + low",
        "lambda: torch.full((), 2.5)",
    ),
    "a guard that always holds": ("return x.topk(min(3, x.size(0)), 0).values + y", "Dim.AUTO"),
    "a branch on a length": (
        "if x.size(0) > 5:\n            x = x / x.size(0)\n        return x.sum(0) + y",
        "choose(x.size(0) > 5, ",
    ),
    "two ways for short and long inputs": (
        "if x.size(0) <= 4:\n            return x.sum(0)\n        return x.mean(0) + y",
        "return choose(x.size(0) <= 4, ",
    ),
    "a repair of some rows": (
        "odd = x[:, 0] < 0\n        if odd.any():\n            rows = x[odd].sort(1).values\n"
        "            x = x.clone()\n            x[odd] = rows\n        return x + y",
        "choose(odd.any(), ",
    ),
    "a recurrence over a range": (
        "h = y.tanh()\n        outs = []\n        for t in range(len(x)):\n"
        "            h = self.layer(x[t] + h).tanh()  # one step\n            outs.append(h * 2)\n"
        "        return torch.stack(outs, dim=1).view(-1) + h.sum()",
        "[h, outs] = loop(",
    ),
    "a comprehension over rows": (
        "return torch.stack([row[:n].sum() for row, n in zip(x, (x[:, 0] > 0).long() + 1)])[:, None] + y",
        "return [row[:n].sum()]",
    ),
    "a loop that fills a tensor backwards": (
        "out, total = torch.zeros_like(x), torch.zeros(4)\n        for at in reversed(range(x.size(0))):\n"
        "            total += 0.5 * x[at]\n            out[at] = total\n        return out + y",
        "[total, out] = loop(",
    ),
    "a branch within a loop over columns": (
        "parts = []\n        for at, column in enumerate(x.t().unbind(1)):\n"
        "            parts.append(column * at if column.sum() > 0 else -column)\n        return torch.cat(parts)",
        "parts.flatten(0, 1)",
    ),
    "a choice that is appended for each row": (
        "best = []\n        for row in x:\n            value, at = row.max(0)\n"
        "            best.append(at if value > 0.5 else torch.tensor(-1))\n"
        "        return torch.stack(best)[:, None] + y",
        "[best] = all_at_once(",
    ),
    "distances between rows": ("return torch.cdist(x, x).sum(1, keepdim=True) + y", "donot_use_mm_for_euclid_dist"),
    "distances to a table": (
        "return torch.cdist(x, self.table[:8], p=2.0).argmin(1)[:, None] + y",
        "donot_use_mm_for_euclid_dist",
    ),
}
CHECKS = """
torch.export.save(exported, "saved.pt2")
for rows, scale in ((2, 0.1), (7, 9.0), (5, -9.0)):
    given = torch.rand(rows, 4) * scale, torch.rand(4) * scale
    got, wanted = (getattr(result, "rows", result) for result in (exported.module()(*given), model(*given)))
    print((got - wanted).abs().max().item())
"""
PAIR = """import dataclasses

@dataclasses.dataclass
class Pair:
    rows: torch.Tensor
    total: torch.Tensor  # its sum
"""


@pytest.mark.parametrize("name", some_in_ci(EDITS, 17))
def test_the_lines_that_stop_an_export_are_edited(name, script):
    body, expected = EDITS[name]
    # A loop over weights is moved into `torch.cond` only for inference.
    model = "Model().eval()" if "for " in body else "Model()"
    text = PROGRAM.format(body, "(3, 4), (4,)", "{0: a}, None").replace("(Model(),", f"(model := {model},")
    script.write_text(f"import torch\ntorch.manual_seed(0)\n{PAIR}{text}{CHECKS}")
    (fix, *_) = answer_of("advise", script)["fixes"]
    assert fix["verified"], fix["doubt"]
    apply(fix["patch"], script.parent)

    assert expected in script.read_text()
    assert ("export_dynamic" in script.read_text()) == ("max=" in expected or "AUTO" in expected)
    logs = {**os.environ, "TORCH_LOGS": "recompiles"}
    done = subprocess.run([sys.executable, script], env=logs, check=True, capture_output=True, text=True)
    assert [float(line.split()[0]) for line in done.stdout.splitlines()] == pytest.approx([0, 0, 0], abs=1e-5)
    assert "Recompiling" not in done.stderr


@pytest.mark.slow
def test_sizes_that_share_a_dim_keep_their_range_where_torch_only_fails_to_prove_a_guard(script):
    body = "return (x + y).topk(min(3, x.size(0)), 0).values"
    text = PROGRAM.format(body, "(5, 4), (5, 4)", "{0: a}, {0: a}")
    script.write_text(f"import torch\n{text}print(len(exported.module()(torch.ones(2, 4), torch.ones(2, 4))))\n")
    (fix, *_) = answer_of("advise", script)["fixes"]
    assert fix["verified"], fix["doubt"]
    apply(fix["patch"], script.parent)
    assert subprocess.run([sys.executable, script], check=True, capture_output=True, text=True).stdout == "2\n"


BY_A_LIBRARY = """import dataclasses
import torch
import shipping

@dataclasses.dataclass
class Scores:
    rows: torch.Tensor

class Model(torch.nn.Module):
    def forward(self, x):
        return Scores(x.sum(1))

exported = shipping.ship(Model(), (torch.ones(1, 4),), dynamic_shapes=({0: torch.export.Dim("batch")},))
print(exported.module()(torch.ones(3, 4)))
"""


@pytest.mark.slow
def test_a_library_gets_an_example_that_exports_and_a_dataclass_is_registered(script, install):
    install("shipping", "import torch\ndef ship(*args, **options):\n    return torch.export.export(*args, **options)\n")
    script.write_text(BY_A_LIBRARY)
    (fix, *_) = answer_of("advise", script)["fixes"]
    assert fix["verified"], fix["doubt"]
    apply(fix["patch"], script.parent)

    printed = subprocess.run([sys.executable, script], check=True, capture_output=True, text=True).stdout
    assert printed == "Scores(rows=tensor([4., 4., 4.]))\n"


@pytest.mark.slow
def test_a_size_that_cannot_be_varied_is_named(script):
    fixes = recorded(script, (PROGRAMS / "unseen" / "export_sparse_rows.py").read_text()).advise()
    assert (fixes.why_none, "`links.size(0)` is none" in fixes.message) == ("not_tried", True)
