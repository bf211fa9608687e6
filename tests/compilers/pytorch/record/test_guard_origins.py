"""The stage and the line of each guard on sizes, held against the program's comments and torch's own log."""

import contextlib
import inspect
import logging
import os
import re
import subprocess
import sys
from logging.handlers import BufferingHandler

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import async_compile

import compdbg
from tests.compilers.pytorch.record import sized
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks


@contextlib.contextmanager
def guards_logged():
    """What TORCH_LOGS=dynamic prints for each guard that is added."""
    logger, handler, lines = logging.getLogger("torch.fx.experimental.symbolic_shapes"), BufferingHandler(10**6), []
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield lines
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        lines += [
            text for record in handler.buffer if re.match(r"eval [^\[]+\[guard added", text := record.getMessage())
        ]


def promised(function):
    texts, first = inspect.getsourcelines(function)
    comments = ((number, text.partition("# adds ")[2].strip()) for number, text in enumerate(texts, first))
    return {guard: number for number, comment in comments if comment for guard in comment.split(", ")}


def decided(compile):
    guards = (guard for guard in compile.guards if guard.cause in ("decision", "required"))
    return {guard.text: guard.source and guard.source.line for guard in guards}


@pytest.mark.parametrize("function", sized.PROGRAMS)
def test_a_guard_has_the_line_that_added_it_however_torch_rewrote_it(function):
    with guards_logged() as plain:
        sized.call(function)
    torch._dynamo.reset()
    with guards_logged() as watched, compdbg.record() as recording:
        sized.call(function)
    assert decided(recording.compiles[0]) == promised(function)
    assert set(promised(function).values()) <= {int(re.search(r"sized\.py:(\d+)", line)[1]) for line in plain}
    assert watched == plain


@pytest.mark.parametrize("function", sized.PROGRAMS)
def test_so_it_has_in_a_compile_that_was_made_before_the_recording(function):
    sized.call(function)
    with compdbg.record() as recording:
        sized.call(function)
    assert decided(recording.compiles[0]) == promised(function)


@pytest.mark.slow
def test_so_it_has_in_a_trace(tmp_path):
    subprocess.run([sys.executable, sized.__file__], env={**os.environ, "TORCH_TRACE": str(tmp_path)}, check=True)
    compiles = compdbg.load(next(tmp_path.glob("*.log"))).compiles
    assert list(map(decided, compiles)) == list(map(promised, sized.PROGRAMS))


def test_a_marked_bound_and_a_decided_one_in_one_range_keep_their_own_causes():
    def short(rows):
        return rows + 1 if rows.size(0) < 40 else rows

    rows = torch.ones(8)
    torch._dynamo.mark_dynamic(rows, 0, min=5, max=39)
    other = torch.ones(8)
    torch._dynamo.maybe_mark_dynamic(other, 0)
    with compdbg.record() as recording:
        torch.compile(lambda a, b: (short(a), short(b)), backend="eager")(rows, other)
    bounds = {guard.text: (guard.cause, guard.source and guard.source.text) for guard in recording.compiles[0].guards}
    assert bounds["5 <= a.size(0)"] == bounds["a.size(0) <= 39"] == ("marked", None)
    assert bounds["b.size(0) <= 39"] == ("decision", "return rows + 1 if rows.size(0) < 40 else rows")


def test_a_bound_whose_moment_a_log_lacks_does_not_take_the_line_of_the_other_bound(tmp_path):
    prefix = "V0101 10:00:00.000000 1 torch/_dynamo/guards.py:1] [0/0] [__guards] "
    lower = "if len(x) > 3:  # job.py:5 in f (_dynamo/variables/tensor.py:2606 in evaluate_expr)"
    upper = "(_inductor/codegen/cpp.py:2273 in need_use_acc_helper)"
    bounds = f"+- LAMBDA_GUARD: 4 <= L['x'].size()[0] <= 4096  # {lower} and {upper}"
    lines = ["GUARDS:", "", "TREE_GUARD_MANAGER:", "+- RootGuardManager", bounds, ""]
    (tmp_path / "log.txt").write_text("".join(f"{prefix}{line}\n" for line in lines))
    guards = compdbg.load(tmp_path / "log.txt").compiles[0].guards
    found = {guard.text: (guard.stage, guard.source and guard.source.line) for guard in guards}
    assert found == {"4 <= x.size(0)": ("trace", 5), "x.size(0) <= 4096": (None, None)}


def weighted(losses, weights):
    each = losses * weights
    return each.sum()


def classified(logits, labels):
    logits = logits * 2
    return F.cross_entropy(logits, labels)


SUMS = {
    weighted: lambda rows: (torch.ones(rows), torch.ones(rows)),
    classified: lambda rows: (torch.ones(rows, 3), torch.zeros(rows, dtype=torch.long)),
}


def bound_of_a_sum(function, **options):
    """The compile for a second length, and its guard on how long a sum is."""
    torch._dynamo.reset()
    with compdbg.record(**options) as recording:
        compiled = torch.compile(function)
        for rows in (6, 7):
            compiled(*SUMS[function](rows))
    (bound,) = (guard for guard in recording.compiles[1].guards if guard.text.endswith(".size(0) <= 4096"))
    return recording.compiles[1], bound


@pytest.mark.parametrize("function", SUMS)
def test_a_bound_from_code_generation_says_so_and_has_no_origin_when_a_cache_brings_it(function, monkeypatch):
    monkeypatch.setattr(async_compile.AsyncCompile, "cpp_pybinding", lambda *args: lambda *buffers: None)
    with guards_logged() as logged:
        _, bound = bound_of_a_sum(function, cold=True)
    (line,) = (re.search(r"\((\S+:\d+) in", text)[1] for text in logged if "<= 4096" in text)
    assert (bound.stage, bound.op, bound.source.text[:6]) == ("codegen", "aten.sum.default", "return")
    assert line.startswith("_inductor/codegen/cpp.py")
    assert bound.compiler_source.place.endswith(line)

    bound_of_a_sum(function)
    compile, bound = bound_of_a_sum(function)
    assert (compile.cache, bound.cause, bound.stage, bound.source, bound.op) == ("hit", "cache", None, None, None)
