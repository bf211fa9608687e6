"""Each rewrite ends the finding of two unlike programs, by torch's own count, and leaves their results as they were."""

import contextlib
import inspect
import runpy
import textwrap
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch._inductor import decomposition, lowering

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.cures import (
    bookkeeping,
    branches,
    candidates,
    checks,
    effects,
    guarded,
    inputs,
    lines,
    rewrites,
    totals,
)
from compdbg.compilers.pytorch.judge.sites import Passing
from compdbg.compilers.pytorch.judge.trials import surveys
from compdbg.model import Source
from tests.compilers.pytorch.fix import made_up
from tests.compilers.pytorch.fix.support import recorded
from tests.compilers.pytorch.fix.test_comments import BODIES
from tests.compilers.pytorch.fix.test_meaning import REWRITES, same
from tests.support import only_on

pytestmark = only_on("2.13", because="the programs show its faults")


def program(body, calls="torch.ones(3)", above="", parameters="x", backend='"eager"'):
    """`calls` has the arguments of one call on each line."""
    made = "".join(f"results.append(compiled({given}))\n" for given in calls.split("\n"))
    step = f"def step({parameters}):\n{textwrap.indent(body, '    ')}"
    return f"{above}\n{step}\n\ncompiled = torch.compile(step, backend={backend})\nresults = []\n{made}"


def refused(test, body, **more):
    """A program whose backend fails on a node for which `test` holds."""
    above = f"""def fussy(graph, given):
    for node in graph.graph.nodes:
        name = getattr(node.target, "__name__", node.target)
        if node.op.startswith("call") and {test}:
            raise NotImplementedError(name)
    return graph
"""
    return program(body, above=above + more.pop("above", ""), backend="fussy", **more)


def badly_lowered(op, body):
    above = f"from torch._inductor.lowering import lowerings\nlowerings[torch.ops.aten.{op}] = lambda *args: 1 / 0"
    return program(body, above=above, backend='"inductor"')


LOGGER = "import logging\nlog = logging.getLogger('job')"
PRODUCT = """class Product(torch.autograd.Function):
    forward = staticmethod(lambda context, a, b, c=1: a * b * c)
    backward = staticmethod(lambda context, gradient: (gradient,) * len(context.needs_input_grad))
"""
LEAF, LAYER = "torch.ones(3, requires_grad=True)", "layer = torch.nn.Linear(3, 3)"
WRITES = "name in ('iadd', 'relu_')"
STRIDED = "name in ('sum', 'cumsum') and not node.args[0].meta['example_value'].is_contiguous()"
OPTIMIZER = """weight = torch.ones(3, requires_grad=True)
weight.grad = torch.ones(3)
optimizer = torch.optim.{}
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
compiled = torch.compile(optimizer.step, backend="eager")
for _ in range(3):
    compiled()
    schedule.step()
results = [weight]
"""
METER = """class Meter:
    sum = count = 0
    def update(self, value, n):
        self.sum += value * n
        self.count += n
        self.mean = self.sum / self.count
meter = Meter()"""
PROGRAMS = {
    branches.with_where: [
        program("if x.max() > 0 and x.min() < 5:\n    return x * 2\nreturn x - 1", "torch.ones(3)\n-torch.ones(3)"),
        program("y = layer(x)\nif y.norm() > 0.9:\n    y = y / 2\nreturn y + x", above=LAYER),
        program(
            "if x.isnan().any():\n    log.debug('gaps')\n    x = torch.nan_to_num(x, nan=0.5)\nreturn x + 1",
            "torch.ones(3)\ntorch.full((3,), torch.nan)",
            above=LOGGER,
        ),
        program(
            "if x.std() > 1e-6:\n    x = (x - x.mean()) / x.std()\nreturn x + 1", "torch.ones(3)\ntorch.arange(3.0)"
        ),
        program("y = x * 3\nif y.max().item() > 2:\n    y = y - 2\nreturn y", "torch.ones(3)\n-torch.ones(3)"),
    ],
    branches.with_cond: [
        program("if x.max() > 1:\n    y = x.sin()\n    y = y * 2\nelse:\n    y = x.exp()\nreturn y", LEAF),
        program(
            "return x[ids] if ids is not None and (ids < 3).all() else ids * 0.5",
            "torch.ones(3), torch.tensor([1, 2])\ntorch.ones(3), torch.tensor([1, 9])",
            parameters="x, ids",
        ),
        program(
            "if (x > 2).any():\n    top = x.mean()\n    x = x.clone()\n    x[x > 2] = top\nreturn x + 1",
            "torch.arange(5.0)\ntorch.ones(5)",
        ),
    ],
    guarded.without_guard: [
        program(
            "scores = layer(x)\nif (labels < 0).all():\n    return scores.sum() * 0\nreturn criterion(scores, labels)",
            "torch.ones(2, 3), torch.tensor([1, -100])\ntorch.ones(2, 3), torch.tensor([-100, -100])",
            f"{LAYER}\ncriterion = torch.nn.CrossEntropyLoss()",
            "x, labels",
        ),
        program(
            "loss, n = x.sum(), (x > 0).sum()\nif n > 0:\n    loss += x.relu().sum() / n\nreturn loss",
            f"{LEAF}\n-{LEAF}",
        ),
    ],
    totals.as_tensor_total: [
        program(f"y = {body}\nreturn y", above=f"{LAYER}\nclass Meter:\n    pass\nmeter = Meter()\nmeter.total = 0.0")
        + read
        for body, read in (
            ("layer(x)\nmeter.total += y.mean().item() * len(x)", "results.append(meter.total / 3)\n"),
            ("x.norm()\nmeter.total -= float(y)", "results.append(round(meter.total, 2))\n"),
        )
    ],
    bookkeeping.put_off: [
        program(
            "loss = layer(x).sum()\nmeter.update(loss.item(), len(x))\nloss /= 2\nreturn loss",
            "\n".join(f"torch.ones(3) * {n}" for n in range(4)),
            f"{LAYER}\n{METER}",
        )
        + "results.append(vars(meter))\n",
        program(
            "y = x.exp()\npeaks['y'] = max(peaks.get('y', 0.0), float(y.max()))\nreturn y + 1",
            "torch.ones(3)\ntorch.arange(3.0)\ntorch.zeros(3)",
            "peaks = {}",
        )
        + "results.append(peaks)\n",
    ],
    checks.in_graph: [
        program("if (x < 0).any():\n    raise ValueError('negative')\nreturn x.sqrt()"),
        program("y = layer(x)\nif not y.isfinite().all():\n    raise RuntimeError\nreturn y", above=LAYER),
        program("y = x.log()\nassert not torch.isnan(y).any()\nreturn y + 1"),
        program("y = x.exp()\nassert (y > 0).all(), f'underflow at {y.shape}'\nreturn y + 1"),
        program("y = x + 1\nif (y == 0).any().item():\n    raise ValueError('zero')\nreturn 1 / y"),
    ],
    checks.split_assert: [
        program("assert x.min() > 0 and x.max() < 9, 'out of range'\nreturn x.log()"),
        program("y = x.softmax(0)\nassert y.isfinite().all() and len(y) > 1 and y.sum() > 0.9\nreturn y"),
    ],
    effects.logging: [
        program("y = x.sin()\nlog.info('rows: %d', len(y))\nreturn y.cos()", above=LOGGER),
        program("y = x + 1\nprint('sum', y.sum())\nreturn y * 2"),
        program("y = x + 1\nprint('sum', y.sum(), sep='=')\nreturn y * 2"),
    ],
    effects.without_test: [
        program(
            "if n % 2 == 0:\n    print('step', n)\nreturn x + 1",
            "\n".join(f"torch.ones(3), {n}" for n in (1, 3, 4, 6)),
            parameters="x, n",
        ),
        program("if x.max() > 9:\n    print('large', x.shape)\nreturn x + 1"),
        program(
            "y = x.exp()\nif y.isnan().any():\n    say('NaN')\nreturn y * 2",
            above=f"{LOGGER}\nfrom warnings import warn as say",
        ),
    ],
    effects.moved_out: [
        program("y = x + 1\ngc.collect(0)\nreturn y", above="import gc"),
        program("y = x.cos()\ntime.sleep(pause)\nreturn y", "torch.ones(3), 0", "import time", "x, pause"),
    ],
    rewrites.distinct_inputs: [
        program("return Product.apply(x, x) + 1", LEAF, PRODUCT),
        program("y = layer(x)\nreturn Product.apply(y, x, y).sum()", above=f"{PRODUCT}{LAYER}"),
    ],
    rewrites.out_of_place: [
        refused(WRITES, "y = x * 2\ny += x\nreturn y"),
        refused(WRITES, "rows = (x - 2).view(3, 1)\nreturn rows.relu_()"),
    ],
    lines.contiguous: [
        refused(STRIDED, "return x.sum(0)", calls="torch.ones(3, 2).t()"),
        refused(STRIDED, "y = (x * 2)[::2]\nreturn y.cumsum(0)"),
    ],
    lines.fallbacks: [
        badly_lowered("cos.default", "return x.cos()"),
        badly_lowered("cumprod.default", "return x.cumprod(0)"),
    ],
    lines.eager_lines: [
        refused("name == 'sin'", "y = (x + 1).sin()\nreturn y * 2"),
        refused("name == 'setitem'", "y = x * 2\ny[0] = x.sum()\nreturn y + 1"),
    ],
    lines.eager_functions: [
        refused("name == 'sin'", "return wave(x + 1) * 2", above="def wave(x):\n    return x.sin()"),
        refused(
            "name == 'flip'",
            "return Mirror()(x) + 1",
            above="class Mirror:\n    def __call__(self, x):\n        y = x * 2\n        return y.flip(0)",
        ),
    ],
    inputs.contiguous: [
        program("return x + 1", "torch.ones(3, 3)\ntorch.ones(3, 3).t()"),
        program(
            "return x @ keys", "torch.ones(3), torch.ones(3)\ntorch.ones(3), torch.ones(6)[::2]", parameters="x, keys"
        ),
    ],
    inputs.requiring_grad: [
        program("return layer(x).tanh()", "torch.zeros(3)\nresults[-1]", LAYER),
        program("return x * memory", f"{LEAF}, torch.ones(3)\n{LEAF}, results[-1]", parameters="x, memory"),
    ],
    inputs.as_tensors: [
        program("return x / heat", "torch.ones(3), 2\ntorch.ones(3), 3", parameters="x, heat"),
        program("return x * (1 - mix) + mix", "torch.ones(3), 0.1\ntorch.ones(3), 0.7", parameters="x, mix"),
    ],
    inputs.tensor_rate: [
        OPTIMIZER.format("Adam([weight], lr=0.01)"),
        OPTIMIZER.format("RMSprop([weight], lr=torch.pi)"),
    ],
}
ONLY_COMPILER = (effects.logging, lines.fallbacks, lines.eager_functions, inputs.tensor_rate)
"""These leave the text of what is computed alone."""


def name_of(cure):
    return f"{cure.__module__.rpartition('.')[2]}.{cure.__name__}"


@pytest.fixture(autouse=True)
def restored_torch(no_disk_cache):
    """Programs and patches change torch's settings and tables."""
    sets = {"reorderable_logging_functions": set(), "ignore_logging_functions": set()}
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._dynamo.config.patch(sets))
        stack.enter_context(mock.patch.dict(lowering.lowerings))
        for table in ("fallbacks", "needs_realized_inputs"):
            stack.enter_context(mock.patch.object(lowering, table, getattr(lowering, table).copy()))
        yield


def run(script):
    torch.manual_seed(0)
    return runpy.run_path(str(script), run_name="__main__")["results"]


def surveyed(script):
    """The results in eager mode, and what the survey sees on the way."""
    passing, variables, found, ran = {}, {}, [], []

    def compile_nothing(function=None, **given):
        if function is None:
            return lambda decorated: compile_nothing(decorated, **given)

        def call(*args):
            passing[len(passing) + 1] = Passing(tuple(inspect.signature(function).parameters)[: len(args)], ())
            with surveys.variables_seen([str(script)], variables) as lines:
                ran.append(lines)
                return function(*args)

        found.append(surveys.of_target(function, given, variables))
        return call

    with mock.patch.object(torch, "compile", compile_nothing):
        results = run(script)
    return results, replace(found[-1], passing=passing, first_call_only=surveys.first_call_only(ran))


def cases(script, text):
    found = recorded(script, text).run
    eager, survey = surveyed(script)
    texts = {**found.files, str(script): script.read_text()}
    return eager, [Case(found, finding, found.calls, texts, survey) for finding in found.findings]


def offered(case):
    return [candidate.change for candidate in candidates.candidates(case) if candidate.change]


@pytest.mark.parametrize(
    ("cure", "text"),
    [
        pytest.param(cure, text, id=f"{name_of(cure)} {at}")
        for cure in PROGRAMS
        for at, text in enumerate(PROGRAMS[cure])
    ],
)
def test_torch_confirms_that_a_cure_ends_its_finding(cure, text, script):
    eager, found = cases(script, text)
    if cure is lines.contiguous:
        # It is a cure for Inductor's faults, and the backend stands in for one, which takes no C++ compiler.
        blamed = Source(str(script), found[0].blamed[0].statement.lineno)
        found = [replace(found[0], finding=replace(found[0].finding, stage="lowering", source=blamed))]
    case, change = next((case, change) for case in found for change in cure(case) if change in offered(case))
    script.write_text(made_up.text_with(case, change))
    torch._dynamo.reset()
    (counters := torch._dynamo.utils.counters).clear()

    assert same(run(script), eager)
    if cure in (lines.eager_lines, lines.eager_functions):
        assert "in eager mode, unfused" in change.cost
        assert counters["stats"]["unique_graphs"] > 0
    else:
        # An optimizer breaks the graph on purpose, on the way to its update.
        breaks = 0 if cure is inputs.tensor_rate else sum(counters["graph_break"].values())
        assert (counters["stats"]["unique_graphs"], breaks) == (1, 0)


@pytest.mark.parametrize("line", ["print('y', y, sep='=', end=';')", "print(y.shape)", "print(y.size(), 2, end='')"])
def test_a_print_that_is_moved_prints_the_same(line, script, capsys):
    _, (case,) = cases(script, program(f"y = x + 1\n{line}\nreturn y * 2"))
    capsys.readouterr()
    with torch.compiler.set_stance("force_eager"):
        run(script)
    expected = capsys.readouterr().out
    script.write_text(made_up.text_with(case, list(effects.logging(case))[-2]))
    torch._dynamo.reset()
    (counters := torch._dynamo.utils.counters).clear()
    run(script)

    assert (capsys.readouterr().out, dict(counters["graph_break"])) == (expected, {})


def test_a_shape_that_changes_is_not_made_static_to_print_it(script):
    _, found = cases(script, program("print(x.shape)\nreturn x * 2", "torch.ones(3)\ntorch.ones(4)"))
    changes = [change for case in found for change in effects.logging(case)]

    assert {edit.kind for change in changes for edit in change.edits} <= {"after", "above", "below"}


def test_no_result_starts_to_require_a_gradient_to_spare_a_compile(script):
    _, (case,) = cases(script, program("return x * 2", f"torch.ones(3)\n{LEAF}"))

    assert not list(inputs.requiring_grad(case))


def test_every_rewrite_in_the_table_has_its_tests():
    rewriting = (bookkeeping, branches, checks, effects, guarded, inputs, lines, rewrites, totals)
    modules = {module.__name__ for module in rewriting}
    table = {cure for row in (*candidates.BY_CAUSE.values(), *candidates.BY_KIND.values()) for cure in row}
    cures = {cure for cure in table if cure.__module__ in modules} | {inputs.contiguous}

    assert {cure for cure, texts in PROGRAMS.items() if len(set(texts)) >= 2} == cures
    assert {body.cure for body in BODIES.values()} >= cures
    assert {*REWRITES, *ONLY_COMPILER} == cures


NEGATIVE = "if (x < 0).any():\n    raise ValueError('negative')\nreturn x.sqrt()"


def test_no_check_is_given_to_a_backend_that_compiles_it_away(monkeypatch):
    def keeps(backend):
        return surveys.plain_options({"backend": backend})["keeps_assertions"]

    assert [keeps(backend) for backend in ("inductor", "aot_eager", "openxla", print)] == [True, True, False, False]
    monkeypatch.setitem(decomposition.decompositions, torch.ops.aten._assert_async.msg, lambda test, message: None)
    text = f"import torch\ndef step(x):\n    HERE {textwrap.indent(NEGATIVE, '    ').lstrip()}\n"
    text += "fast = torch.compile(step)\ndef run(x):\n    return fast(x)\n"
    given = {"x": torch.ones(3)}
    assert [len([*checks.in_graph(made_up.blaming(text, {}, given, backend=it))]) for it in ("eager", "inductor")] == [
        1,
        0,
    ]


@pytest.mark.parametrize(("handler", "is_offered"), [("ValueError", False), ("OSError", True)])
def test_a_check_stays_where_a_library_on_the_way_catches_it(handler, is_offered, script, monkeypatch):
    (packages := script.parent / "site-packages").mkdir()
    (packages / "retrying-1.0.dist-info").mkdir()
    name = f"retrying_{handler}"
    (packages / f"{name}.py").write_text(
        f"def tried(f, x):\n    try:\n        return f(x)\n    except {handler}:\n        return x\n"
    )
    monkeypatch.syspath_prepend(packages)
    above = f"from {name} import tried\ndef root(x):\n{textwrap.indent(NEGATIVE, '    ')}"
    _, found = cases(script, program("return tried(root, x + 1)", above=above))
    assert any(change for case in found for change in checks.in_graph(case)) == is_offered


def test_a_guard_against_nan_stays_since_cond_lets_it_into_the_gradient(script):
    body = "h = x * weight\nif h.isnan().any():\n    h = 0 * weight\nreturn h"
    _, (case,) = cases(script, program(body, above=f"weight = {LEAF}"))
    assert [change for change in offered(case) if "h = step_graph(x)" not in change.code] == []
    weight = torch.ones(3, requires_grad=True)
    hidden = torch.full((3,), torch.nan) * weight
    torch.cond(hidden.isnan().any(), lambda: 0 * weight, lambda: hidden * 1).sum().backward()
    assert weight.grad.isnan().all()


def test_the_cost_of_running_eagerly_names_the_op_and_that_of_cond_names_cuda_graphs(script):
    attend = "def attend(x):\n    return torch.nn.functional.softmax(x, 0)"
    _, (case,) = cases(script, refused("name == 'softmax'", "return attend(x + 1)", above=attend))
    costs = [change.cost for cure in (lines.eager_lines, lines.eager_functions) for change in cure(case)]
    assert [cost.count("with `softmax`, runs in eager mode, unfused") for cost in costs] == [1, 1]
    _, (case,) = cases(script, PROGRAMS[branches.with_cond][0])
    assert "CUDA graphs off" in next(branches.with_cond(case)).cost
