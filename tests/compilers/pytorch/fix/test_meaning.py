"""No input tells a generated program from its rewrite, except in ways that the rewrite's cost names.

Both texts run under plain Python in eager mode, and the comparison is this file's own.
"""

import ast
import contextlib
import functools
import io
import math
import random
import textwrap

import pytest
import torch
from torch.utils import _pytree

from compdbg.compilers.pytorch.fix.cures import (
    bookkeeping,
    branches,
    checks,
    effects,
    guarded,
    inputs,
    lines,
    rewrites,
    totals,
)
from tests.compilers.pytorch.fix import generated, made_up

PROGRAMS = 48
PARAMETERS = "x, y, ids, rate, flag"
REWRITES = {
    branches.with_where: (generated.branch, 3, {}),
    branches.with_cond: (generated.branch, 2, {}),
    guarded.without_guard: (generated.guarded, 3, {}),
    totals.as_tensor_total: (generated.totalled, 1, {}),
    bookkeeping.put_off: (generated.metered, 2, {}),
    checks.in_graph: (generated.raising, 2, {}),
    checks.split_assert: (generated.asserting, 1, {}),
    effects.without_test: (generated.logged, 2, {}),
    effects.moved_out: (generated.handed_on, 1, {}),
    rewrites.out_of_place: (generated.written, 2, {"kind": "error", "stage": "aot"}),
    rewrites.distinct_inputs: (generated.applied, 0.5, {}),
    lines.contiguous: (generated.strided, 1, {"kind": "error", "stage": "lowering"}),
    lines.eager_lines: (generated.hoisted, 1, {}),
    inputs.contiguous: (generated.argument, 1, {"kind": "recompile"}),
    inputs.requiring_grad: (generated.argument, 1, {"kind": "recompile", "sizes": {"x.requires_grad": True}}),
    inputs.as_tensors: (generated.numbered, 1, {"kind": "recompile", "sizes": {"rate": 0.5}}),
}
"""Each with what draws its programs, how many times the usual number it gets, and the finding."""
VALUES = [
    ([1.0, 2.0, 3.0], [2.0, 1.0, 5.0], [1, 2], 0.5, True),
    ([-1.0, -2.5, -7.0], [1.0, -1.0, 0.0], [0, 0], -3.0, False),
    ([0.0, 0.0, 0.0], [0.0, 0.0, 0.0], [1, 9], 0.0, True),
    ([1.0, math.nan, 3.0], [1.0, 1.0, 1.0], [3, 1], 2.0, True),
    ([1.0, math.nan, -3.0], [1.0, math.nan, 1.0], [9, 1], 2.0, False),
    ([math.inf, 2.0, 0.5], [-math.inf, 1.0, 2.0], [2], math.inf, True),
    ([-math.inf, -2.0, 0.25], [1.0, 1.0, 2.0], [0], 0.0, False),
    ([0.5], [1.0, 2.0, 3.0], [1], 1e30, False),
    ([-4.0], [1.0, 2.0, 3.0], [1], 0.1, True),
    ([], [1.0], [], 1.0, True),
]
"""The first is the recorded call."""


class _Unused(torch.autograd.Function):
    @staticmethod
    def forward(context, result, *others):
        context.others = others
        return result.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient, *map(torch.zeros_like, context.others)


def cond(test, yes, no, operands=()):
    """What `torch.cond` computes, without its compile: a copy, with gradients of zero for all that a side can read."""
    assert isinstance(test, bool | torch.Tensor)
    chosen, read = yes if test else no, list(operands)
    for side in (yes, no):
        read += [cell.cell_contents for cell in side.__closure__ or ()]
        read += [side.__globals__.get(name) for name in side.__code__.co_names]
    read = [tensor for tensor in read if isinstance(tensor, torch.Tensor) and tensor.requires_grad]
    results = chosen(*operands)
    tensors = [leaf for leaf in _pytree.tree_leaves(results) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
    return _pytree.tree_map_only(torch.Tensor, lambda result: _Unused.apply(result, *read, *tensors), results)


def assert_in_graph(test, message):
    if not test:
        raise made_up.GraphError if isinstance(test, torch.Tensor) else AssertionError


def as_compiled(text):
    """With its checks as Dynamo runs them: in the graph, unless an `and` has to branch."""

    class Asserts(ast.NodeTransformer):
        def visit_Assert(self, node):
            call = ast.Expr(ast.Call(ast.Name("torch._assert_async"), [node.test, ast.Constant("")], []))
            return node if isinstance(node.test, ast.BoolOp) else call

    return ast.unparse(Asserts().visit(ast.parse(text)))


def script(body):
    body, _, below = body.partition("\nBELOW ")
    body, _, caller = body.partition("\nCALLER ")
    caller = (caller or "return CALL").replace("CALL", f"fast({PARAMETERS})")
    step, run = (textwrap.indent(code, "    ") for code in (body, caller))
    compiled = f"def step({PARAMETERS}):\n{step}\nfast = torch.compile(step)"
    return f"import torch\n{compiled}\ndef run({PARAMETERS}):\n{run}\n{below}\n"


def arguments(values, dtypes, trains):
    """`x` is every second element of a longer tensor. With `trains`, it has a history."""
    x, y = (torch.tensor(numbers, dtype=torch.float64) for numbers in values[:2])
    x, y = (
        it.to(dtype) if dtype.is_floating_point else it.nan_to_num(0, 99, -99).to(dtype)
        for it, dtype in zip((x, y), dtypes, strict=True)
    )
    leaf = x.repeat_interleave(2).requires_grad_(trains == "all" and x.is_floating_point())
    given = {"x": leaf.clone()[::2], "y": y, "ids": torch.tensor(values[2], dtype=torch.long)}
    return leaf, given | {"rate": values[3], "flag": values[4]}


def outcome(text, values, dtypes, trains):
    """All that a call gives and leaves behind."""
    names, (leaf, given) = made_up.loaded(text, generated.surroundings(bool(trains))), arguments(values, dtypes, trains)
    printed, found = io.StringIO(), {"error": None, "result": None}
    torch.default_generator.manual_seed(0)
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            found["result"] = names["run"](**given)
        tensors = [it for it in _pytree.tree_leaves(found["result"]) if getattr(it, "requires_grad", False)]
        if tensors:
            sum(tensor.sum() for tensor in tensors).backward()
    except (Exception, SystemExit) as error:
        found["error"] = type(error).__name__
    state = [names["seen"], names["args"], vars(names["state"])["total"], names["state"].count, names.get("kept")]
    found |= {"arguments": given, "state": state, "random": torch.rand(1), "printed": printed.getvalue()}
    return found | {"gradient of x": leaf.grad, "gradient of w": names["w"].grad}


def same(first, second):
    (ours, layout), (theirs, other) = _pytree.tree_flatten(first), _pytree.tree_flatten(second)

    def equal(one, two):
        if not isinstance(one, torch.Tensor) or not isinstance(two, torch.Tensor):
            return repr(one) == repr(two)
        is_alike = (one.dtype, one.shape) == (two.dtype, two.shape)
        return is_alike and torch.allclose(one.double(), two.double(), 1e-5, 1e-30, equal_nan=True)

    return layout == other and all(map(equal, ours, theirs))


def widened(value):
    return torch.as_tensor(value).double() if isinstance(value, torch.Tensor | float | int) else value


def differences(old, new, cost):
    """The parts of two outcomes that differ, but for what the cost owns up to."""
    if old["error"] == "RuntimeError" and "where it raised an error" in cost:
        return []
    if old["error"] and new["error"] == "RuntimeError" and "raises a `RuntimeError`" in cost:
        return []
    excused = {"printed"} if "prints nothing" in cost else set()
    for name in ("gradient of x", "gradient of w"):
        if old[name] is None and new[name] is not None and "zeros, not None" in cost and not new[name].any():
            excused.add(name)
        if "turns into NaN further back" in cost and not old["arguments"]["x"].isfinite().all():
            excused.add(name)
    if "of the wider type" in cost:
        old, new = (it | {"result": _pytree.tree_map(widened, it["result"])} for it in (old, new))
    return [name for name in old if name not in excused and not same(old[name], new[name])]


def mistakes(cure, draw, count, finding, seed=0):
    """How many programs the cure rewrote, and those whose meaning it changed."""
    rng, rewritten, wrong = random.Random(seed), 0, []
    for _ in range(count):
        text = script(draw(rng))
        dtypes = [generated.either(rng, [torch.float32], [torch.float64, torch.int64]) for _ in range(2)]
        trains = rng.choice([None, "weight", "all"])
        if cure is inputs.requiring_grad:
            dtypes[0], trains = torch.float32, "weight"
        before = functools.cache(lambda at: outcome(case.texts[made_up.FILE], VALUES[at], dtypes, trains))  # noqa: B023
        case = made_up.blaming(
            text, generated.surroundings(bool(trains)), arguments(VALUES[0], dtypes, trains)[1], **finding
        )
        changes = list(cure(case))
        # A program that fails in eager mode on its recorded call gets no cure, unless that is its check at work.
        if not changes or (before(0)["error"] and draw not in (generated.raising, generated.asserting)):
            continue
        rewritten += 1
        for change in changes:
            new = as_compiled(made_up.text_with(case, change))
            found = (
                (values, differences(before(at), outcome(new, values, dtypes, trains), change.cost))
                for at, values in enumerate(VALUES)
            )
            wrong += [f"{parts} for {values}, {dtypes}, {trains}:\n{text}\n{new}" for values, parts in found if parts][
                :1
            ]
    return rewritten, wrong


@pytest.mark.parametrize("cure", REWRITES, ids=lambda cure: f"{cure.__module__.rpartition('.')[2]}.{cure.__name__}")
def test_a_rewrite_keeps_the_meaning_of_generated_programs(cure, monkeypatch):
    monkeypatch.setattr(torch, "cond", cond)
    monkeypatch.setattr(torch, "_assert_async", assert_in_graph)
    draw, times, finding = REWRITES[cure]
    rewritten, wrong = mistakes(cure, draw, int(PROGRAMS * times), finding)
    assert not wrong, "\n\n".join(wrong[:4])
    assert rewritten >= PROGRAMS * times / 6
