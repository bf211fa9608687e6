"""Has `verify` judge right edits, and mutants of them that change behaviour.

python -m benchmarks.mutants [later]

A mutant has one slip within the lines that the edit wrote. Plain torch decides whether it changes behaviour, on a few
thousand random inputs. Mutants that the program's own calls expose are easy, so at most a quarter are of that kind.
"""

import ast
import contextlib
import copy
import io
import os
import random
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from compdbg.compilers.pytorch.compiler import Torch
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Fix, Rewrite
from tests.compilers.pytorch.judge.edits import LATER, RIGHT, versions

TARGET = 0.95
INPUTS = 1500
_OPERATORS: dict[type, tuple[type, ...]] = {
    ast.Add: (ast.Sub,),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Div, ast.Add),
    ast.Div: (ast.Mult,),
    ast.BitOr: (ast.BitAnd, ast.BitXor),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.Eq),
    ast.Lt: (ast.LtE, ast.Gt),
    ast.LtE: (ast.Lt, ast.Eq),
    ast.NotEq: (ast.Gt, ast.Eq),
}
_METHODS = {"max": "min mean", "sum": "mean max", "any": "all", "all": "any", "mean": "sum", "abs": "clone"}
_METHODS |= {"zeros_like": "ones_like", "zeros": "ones", "square": "abs", "clamp": "clone", "isfinite": "isreal"}
_METHODS |= {"softmax": "log_softmax", "mul_": "add_"}


def _slips(node: ast.AST) -> Iterator[ast.AST]:
    def changed(**fields: Any) -> ast.AST:
        other = copy.deepcopy(node)
        vars(other).update(fields)
        return other

    match node:
        case ast.BinOp(left, operator, _):
            yield from (changed(op=other()) for other in _OPERATORS.get(type(operator), ()))
            yield left
        case ast.Compare(_, [operator], _):
            yield from (changed(ops=[other()]) for other in _OPERATORS.get(type(operator), ()))
        case ast.Constant(int(number) | float(number)) if type(number) is not bool:
            near = (number + 1, number - 1, number * 10) if type(number) is int else (number * 1.1, number * 10)
            yield from map(ast.Constant, near)
        case ast.Constant("floor"):
            yield ast.Constant("trunc")
        case ast.Call(ast.Attribute(owner, name), arguments):
            for other in _METHODS.get(name, "").split():
                rest = {"args": [], "keywords": []} if other == "clone" else {}
                yield changed(func=ast.Attribute(owner, other, ast.Load()), **rest)
            if name in ("where", "cond"):
                yield changed(args=[arguments[0], arguments[2], arguments[1]])
                yield from arguments[1:] if name == "where" else ()
        case ast.If(_, body, []):
            yield ast.If(ast.Constant(True), body, [])
        case ast.Expr():
            yield ast.Pass()


def mutants(old: str, new: str) -> Iterator[str]:
    kept, lines = set(old.splitlines()), new.splitlines()
    for node in ast.walk(ast.parse(new)):
        if isinstance(node, ast.expr | ast.stmt) and lines[node.lineno - 1] not in kept:
            for slip in _slips(node):
                text = ast.unparse(ast.fix_missing_locations(slip))
                text = f"({text})" if isinstance(node, ast.expr) else text.replace("\n", "\n" + " " * node.col_offset)
                start, end = (
                    lines[node.lineno - 1][: node.col_offset],
                    lines[node.end_lineno - 1][node.end_col_offset :],
                )
                yield "\n".join([*lines[: node.lineno - 1], start + text + end, *lines[node.end_lineno :], ""])


def _random_input(value: Any, chooser: random.Random, rows: int | None) -> Any:
    shape = (rows, *value.shape[1:]) if rows and value.dim() else value.shape
    if value.dtype is torch.bool:
        return torch.rand(shape) < chooser.random()
    if not value.is_floating_point():
        low = chooser.choice([0, 0, 1, -2, -101, 10])
        return torch.randint(low, low + chooser.choice([2, 4, 8, 17, 70]), shape)
    new = chooser.choice([torch.rand, torch.randn])(shape) * 10 ** chooser.uniform(-7, 3) * chooser.choice([1, 1, -1])
    new = new.round() if chooser.random() < 0.3 else new
    if chooser.random() < 0.15:
        new.view(-1)[chooser.randrange(new.numel())] = chooser.choice([torch.nan, torch.inf, 0, 1, -3, 4, 100])
    return new.requires_grad_(value.requires_grad)


class _Plain:
    """A program under plain eager torch, without its calls."""

    def __init__(self, text: str) -> None:
        torch.manual_seed(0)
        self.scope: dict[str, Any] = {}
        code = text.partition("\ncompiled =")[0].replace("torch.cond(", "(lambda test, a, b: a() if test else b())(")
        exec(code, self.scope)
        self._holder = torch.nn.ModuleDict({k: v for k, v in self.scope.items() if isinstance(v, torch.nn.Module)})
        self._weights = [*self._holder.parameters(), *(v for v in self.scope.values() if type(v) is torch.nn.Parameter)]
        self._start = copy.deepcopy(self._holder.state_dict())

    def run(self, inputs: tuple[Any, ...], training: bool) -> list[Any] | None:
        self._holder.train(training).load_state_dict(self._start)
        inputs = copy.deepcopy(inputs)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                result = self.scope["f"](*inputs)
            wanted = [tensor for tensor in (*inputs, *self._weights) if tensor.requires_grad]
            gradients = [torch.zeros_like(tensor) for tensor in wanted]
            if result.requires_grad:
                weighted = (result * torch.arange(1, result.numel() + 1).view(result.shape)).sum()
                gradients = torch.autograd.grad(weighted, wanted, materialize_grads=True)
        except Exception:
            return None
        return [result, *gradients, *(buffer.clone() for buffer in self._holder.buffers())]


def _agree(one: list[Any] | None, other: list[Any] | None) -> bool:
    if one is None or other is None:
        return one is other
    return all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and torch.allclose(a, b, 1e-3, 1e-5 * float(a.detach().nan_to_num(0, 0, 0).abs().max()), equal_nan=True)
        for a, b in zip(one, other, strict=True)
    )


def exposed_by(old: str, new: str) -> str | None:
    """`recorded` or `other`, for the inputs on which plain torch finds that two programs differ."""
    before, after, chooser = _Plain(old), _Plain(new), random.Random(0)
    torch.manual_seed(0)
    examples = [before.scope["example"]() for _ in range(2)]
    if not all(_agree(before.run(example, True), after.run(example, True)) for example in examples):
        return "recorded"
    plain = {rows: tuple(it[[0] * rows].detach() if it.dim() else it for it in examples[0]) for rows in (2, 33, 40)}
    sizes = [rows for rows, inputs in plain.items() if before.run(inputs, True) is not None]
    for _ in range(INPUTS):
        rows, training = chooser.choice([None, None, *sizes]), chooser.random() < 0.8
        inputs = tuple(_random_input(value, chooser, rows) for value in examples[0])
        if not _agree(before.run(inputs, training), after.run(inputs, training)):
            return "other"
    return None


def verified(old: str, new: str) -> Fix:
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(os.path.realpath(folder), "model.py")).write_text(old)
        return Torch().verify([str(script)], None, [Rewrite(str(script), old, new)], ReplayOptions())


def score(edits: Mapping[str, str], count: int) -> bool:
    programs = {name: versions(text) for name, text in edits.items()}
    passed = 0
    for name, (old, new) in programs.items():
        assert exposed_by(old, new) is None, f"the edit of '{name}' is not right"
        fix = verified(old, new)
        passed += fix.verified
        print(
            f"{'passed' if fix.verified else 'REFUSED':8} {name}, on {fix.other_inputs} inputs",
            fix.doubt or "",
            flush=True,
        )
    drawn = [(name, old, text) for name, (old, new) in programs.items() for text in dict.fromkeys(mutants(old, new))]
    random.Random(0).shuffle(drawn)
    results: dict[str, list[Fix]] = {"recorded": [], "other": []}
    for name, old, text in drawn:
        if sum(map(len, results.values())) == count:
            break
        kind = exposed_by(old, text)
        if kind and (kind == "other" or len(results[kind]) < count // 4):
            results[kind].append(fix := verified(old, text))
            line = next(line.strip() for line in [*text.splitlines(), ""] if line not in programs[name][1].splitlines())
            word = "MISSED" if fix.verified else "shown" if fix.counterexample else "doubted"
            print(f"{word:8} {kind:8} {name}: {line}", flush=True)
    fixes = [*results["recorded"], *results["other"]]
    rejected = sum(not fix.verified for fix in fixes)
    print(f"{passed} of {len(programs)} right edits passed")
    shown, hidden = sum(bool(fix.counterexample) for fix in fixes), results["other"]
    print(f"{rejected} of {len(fixes)} mutants were rejected, {shown} with the input that breaks them")
    print(f"{sum(not fix.verified for fix in hidden)} of the {len(hidden)} that the program's own calls do not expose")
    return passed == len(programs) and len(fixes) == count and rejected >= TARGET * count


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    scores = [] if sys.argv[1:] == ["later"] else [score(RIGHT, 100)]
    sys.exit(not all([*scores, score(LATER, 50)]))
