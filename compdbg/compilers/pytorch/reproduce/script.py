"""Puts a script together from a function and its calls."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compdbg.compilers.pytorch.facts import spelling
from compdbg.compilers.pytorch.facts.invocations import Invocation
from compdbg.compilers.pytorch.reproduce.goal import Goal

MAX_CALLS = 9
"""One more than Dynamo compiles by default."""

_BACKWARD = """def backward(result):
    leaves = torch.utils._pytree.tree_leaves(result)
    sum(leaf.square().sum() for leaf in leaves if getattr(leaf, "requires_grad", False)).backward()
"""
_RESULTS = """def results(function, *args, **kwargs):
    args, kwargs = copy.deepcopy((args, kwargs))
    torch.manual_seed(0)
    result = function(*args, **kwargs)
"""
_GRADIENTS = """    backward(result)
    return result, [getattr(leaf, "grad", None) for leaf in torch.utils._pytree.tree_leaves((args, kwargs))]
"""


class Body(NamedTuple):
    imports: Sequence[str]
    definitions: str
    target: str
    """The name of the function or module to compile."""
    calls: Sequence[Invocation]
    size: int
    """How many pieces it has."""
    backend: str | None = None
    """The name of a backend among the definitions."""


@dataclass(frozen=True)
class Sketch:
    """A script of which any pieces and calls can be left out."""

    unit: str
    """What a piece is: `node` or `statement`."""
    starts: tuple[tuple[Hashable, ...], ...]
    """The sets of pieces to try first, from the likeliest few to all of them."""
    calls: tuple[int, ...]
    body: Callable[[Sequence[Hashable], Sequence[int]], Body]
    """Raises `UnwritableError` for a choice that makes no script."""


class Script(NamedTuple):
    text: str
    last_call: int
    """The line on which the last call starts."""


def write(body: Body, goal: Goal) -> Script:
    options = dict(goal.compile.options if goal.compile else {})
    if goal.kind == "graph_break":
        options["fullgraph"] = "True"
    wrong = goal.kind == "wrong_result"
    if wrong:
        # Otherwise random ops would differ from eager mode, rightly.
        options["torch._inductor.config.fallback_random"] = "True"
    settings = spelling.settings(options)
    imports = {*body.imports, *(line for line in settings if line.startswith("import ")), "import torch"}
    imports.update(["import copy"] * wrong)
    keywords = spelling.keywords(options, goal.compile.backend if goal.compile else None)
    keywords += [f"backend={body.backend}"] if body.backend else []
    standard = sorted(line for line in imports if "torch" not in line)
    head = [
        standard,
        sorted(imports - {*standard}, key=lambda line: (line[0] == "f", line)),
        [s for s in settings if s not in imports],
    ]
    definitions = [body.definitions, *[_BACKWARD] * goal.backward]
    definitions += [_RESULTS + (_GRADIENTS if goal.backward else "    return result\n")] * wrong
    start = f"torch.manual_seed(0)\ncompiled = torch.compile({', '.join([body.target, *keywords])})"
    calls = [_call(call, goal, body.target, last=index == len(body.calls)) for index, call in enumerate(body.calls, 1)]
    top = "\n\n".join("\n".join(lines) for lines in head if lines)
    before = "\n\n\n".join([top, *(each.strip() for each in definitions), "\n\n".join([start, *calls[:-1]])]) + "\n\n"
    return Script(f"{before}{calls[-1]}\n", before.count("\n") + 1)


def _call(call: Invocation, goal: Goal, target: str, last: bool) -> str:
    lines = [f"compiled({call.arguments})"]
    if last and goal.kind == "wrong_result":
        got, expected = (f"results({', '.join(filter(None, (name, call.arguments)))})" for name in ("compiled", target))
        lines = [f"torch.testing.assert_close({got}, {expected}, rtol=1e-2, atol=1e-3, equal_nan=True)"]
    elif goal.backward and call.grad_enabled:
        lines = [f"backward({lines[0]})"]
    contexts = ["torch.no_grad()"] * (not call.grad_enabled)
    contexts += ['torch.compiler.set_stance("fail_on_recompile")'] * (last and goal.kind == "recompile")
    if contexts:
        lines = [f"with {', '.join(contexts)}:", f"    {lines[0]}"]
    return "\n".join([*call.setup, *lines])
