"""Changes to what is compiled, and to how the program calls it. They edit what a replay does not run."""

import ast
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.source import SourceFile

_RERUN = Change(needs_rerun=True)
_MODES = ("inference_mode", "no_grad")


def same_mode(case: Case) -> Iterator[Change]:
    """A first call whose result is dropped is a warm-up, and is of use only in the mode of the calls that follow."""
    sites = list(dict.fromkeys(each.call for each in case.located if each.call))
    if case.finding.kind != "recompile" or len(sites) < 2:
        return
    (file, first), (own, serving) = sites[0], (_mode_around(*each) for each in (sites[0], sites[-1]))
    statement = next(file.ancestors(first))
    if serving is None or not isinstance(statement, ast.Expr):
        return
    mode = sites[-1][0].on_one_line(serving)
    change = file.replace(own, mode) if own else file.within(statement, f"with {mode}:")
    if change and (own is None or ast.dump(own) != ast.dump(serving)):
        yield (change + _RERUN).described(f"warm up under `{mode}`, as the later calls run", "none", Loss.NOTHING)


def _mode_around(file: SourceFile, call: ast.Call) -> ast.expr | None:
    items = (item for each in file.ancestors(call) if isinstance(each, ast.With) for item in each.items)
    return next((each.context_expr for each in items if any(map(ast.unparse(each).count, _MODES))), None)


def without_autograd(case: Case) -> Iterator[Change]:
    """Every other backend compiles the backward graph ahead of time, and so cannot differentiate it again."""
    yield (case.with_options(backend='"eager"') + _RERUN).described(
        "trace with Dynamo alone, which leaves autograd as it is in eager mode",
        "no kernel is fused, so little is gained from compiling",
        Loss.ONE_FUNCTION,
    )
