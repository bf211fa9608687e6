"""A loop that becomes a `scan` or a `vmap` computes what it did. test_exports.py has such loops exported."""

import itertools
import textwrap

import pytest
import torch

from compdbg.compilers.pytorch.fix.cures.loops import cures as loops
from compdbg.compilers.pytorch.judge.eager_cond import eager_scan
from tests.compilers.pytorch.fix import made_up
from tests.compilers.pytorch.fix.support import answer_of
from tests.support import only_on

PROGRAM = """import torch

def step(x, y):
{}

fast = torch.compile(step)

def run(x, y):
    return fast(x, y)
"""
KEPT = {
    "a state": "for row in x:\n    y = (y + row).sin()",
    "a state that is a pair": "pair = y, -y\nfor row in x:\n    pair = pair[1] + row, pair[0]\ny = pair[0] * pair[1]",
    "a range with a start": "for t in range(1, x.size(1)):\n    y = y * x[:, t].sum() - x[:, t - 1].sum() / t",
    "two lists": (
        "a, b = [], []\nfor at, (p, q) in enumerate(zip(x, x * 2)):\n    a.append(p + at)\n    b.append(q)  # twice\n"
        "y = torch.stack(a, -1).view(-1) + torch.cat(b)"
    ),
    "joined along columns": "a = []\nfor row in x.unbind(dim=0):\n    a.append(row[None])\ny = torch.cat(a, dim=1)",
    "no turn": "for t in range(1, len(x)):\n    y = y * x[t]",
    "an index with a new dimension": "for t in range(x.size(1)):\n    y = (y * x[:, t, None]).sum(0)",
    "a filled tensor": "z = x * 0\nfor t in reversed(range(len(x))):\n    z[t] += y[:1] + t\ny = z",
    "a comprehension": "y = torch.stack([x[:, t] * t for t in range(x.size(1))], 1)",
}
INDEPENDENT = {
    "two tensors": "a = []\nfor p, q in zip(x, x * 2):\n    a.append(p @ q + y)  # twice\ny = torch.stack(a, -1)",
    "columns": "y = torch.cat([x[:, t] * y.sum() for t in range(x.size(1))])",
    "the same in each turn": "y = torch.stack([y for _ in x]).add_(1)",
    "distinct values": "y = torch.stack([(x.long() == it).sum() for it in x.long().unique()])",
}
LEFT = {
    "an early end": "for row in x:\n    y = y + row\n    if y.sum() > 3:\n        break",
    "its variable is used afterwards": "for row in x:\n    y = y + row\ny = y * row",
    "its last value is used afterwards": "for row in x:\n    last = y = y + row\ny = last",
    "it writes to an argument": "for row in x:\n    y += row",
    "it writes to a row": "z = x.clone()\nfor row in z:\n    row[0] = 1\n    y = y + row",
    "a list that starts with something": "a = [y]\nfor row in x:\n    a.append(row)\ny = torch.stack(a)",
    "a list that it reads": "a = []\nfor row in x:\n    a.append(row * len(a))\ny = torch.stack(a)",
    "a list that is indexed": "a = []\nfor row in x:\n    a.append(row)\ny = a[-1]",
    "it goes over a list": "for scale in [1, 2]:\n    y = y * scale",
    "a comprehension with a test": "y = torch.stack([row for row in x if row.sum() > -99])",
}


def arguments(rows=3):
    generator = torch.Generator().manual_seed(rows)
    return {"x": torch.randn(rows, 4, generator=generator), "y": torch.randn(4, generator=generator)}


def case_of(body):
    lines = [*body.splitlines(), "return y"]
    at = next(at for at, line in enumerate(lines) if "for " in line)
    lines[at] = f"HERE {lines[at]}"
    return made_up.blaming(PROGRAM.format(textwrap.indent("\n".join(lines), "    ")), {}, arguments(), "error")


@pytest.mark.parametrize(
    ("cure", "name"), [*((loops.scanned, name) for name in KEPT), *((loops.mapped, name) for name in INDEPENDENT)]
)
def test_the_results_stay(cure, name):
    case = case_of((KEPT | INDEPENDENT)[name])
    (change,) = cure(case)
    old, new = case.texts[made_up.FILE], made_up.text_with(case, change)

    assert old.count("# twice") == new.count("# twice")
    # Only `run` is told that it is being compiled.
    for rows, entry in itertools.product((1, 2, 5), ("run", "step")):
        with eager_scan():
            before, after = (made_up.loaded(text, {})[entry](**arguments(rows)) for text in (old, new))
        exact = {"rtol": 0, "atol": 0} if cure is loops.scanned else {}
        torch.testing.assert_close(after, before, **exact)


@pytest.mark.parametrize("name", [name for name in KEPT if name != "joined along columns"])
def test_turns_that_need_their_order_or_their_number_are_not_run_at_once(name):
    assert not list(loops.mapped(case_of(KEPT[name])))


@pytest.mark.parametrize("name", LEFT)
def test_a_loop_that_would_mean_something_else_is_left(name):
    case = case_of(LEFT[name])
    assert not [*loops.scanned(case), *loops.mapped(case)]


STATEFUL = "for row in x:\n        y = (y + row).sin()\n    return y"


@pytest.mark.parametrize(
    ("body", "backend", "words"),
    [
        ("return torch.stack([(row.softmax(0) * y).sum() for row in x])", "eager", "torch.vmap"),
        pytest.param(
            STATEFUL,
            "inductor",
            "a loop in the graph",
            marks=[pytest.mark.slow, only_on("2.13", because="scan is a prototype")],
        ),
    ],
)
def test_fewer_operations_are_no_loss_where_a_loop_is_folded(body, backend, words, script):
    calls = "for rows in (2, 3, 5, 7):\n    run(torch.randn(rows, 4), torch.randn(4))\n"
    script.write_text(PROGRAM.format(f"    {body}").replace("(step)", f"(step, backend={backend!r})") + calls)
    (fix,) = answer_of("advise", script, "--all")["fixes"]
    assert (fix["verified"], fix["workaround"]) == (True, False)
    assert words in fix["summary"]
