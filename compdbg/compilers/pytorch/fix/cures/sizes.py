"""Changes to which sizes are symbolic: pins and marks."""

import ast
import itertools
from collections.abc import Iterator, Sequence

from compdbg.analysis.diagnose.symbolic import is_size
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.source import SourceFile, first_statement
from compdbg.compilers.pytorch.judge.sites import is_mark
from compdbg.model.text import listed
from compdbg.shapes import names, truth, variables

_GUARD_SCALAR = "from torch.fx.experimental.symbolic_shapes import guard_scalar"
_DEFAULT_LIMIT = 8
_MAX_RANGE = 1 << 17


def symbolic_sizes(case: Case) -> list[str]:
    """One name for each symbol of the compile that could be pinned."""
    found = []
    for symbol in case.compile.symbols if case.compile else ():
        sources = [each for each in symbol.sources if is_size(each) and "___" not in each]
        named = [each for each in sources if each in case.finding.sizes]
        is_setting = symbol.name.startswith("zf") and case.compile and not set(sources) & case.compile.example.keys()
        if named or (sources and type(symbol.replacement) is not int and not is_setting):
            found.append((named or sources)[0])
    return sorted(found)


def pinned(case: Case, sizes: Sequence[str], outside: bool = False) -> Change | None:
    """Within the function, one edit serves all its callers. From `outside`, a size is never symbolic at all."""
    numbers = [name for name in sizes if names.split(name) is None]
    if outside:
        change = None if numbers or not case.is_first_frame else _marked(case, "mark_static", sizes)
    else:
        lines = _marking("mark_static", sizes)
        lines += [
            f"{name} = guard_scalar({name})" if name.isidentifier() else f"guard_scalar({name})" for name in numbers
        ]
        change = _at_start(case, lines, [_GUARD_SCALAR] if numbers else [])
    if change is None:
        return None
    free = [name for name in symbolic_sizes(case) if name not in sizes]
    seen = len({tuple(call.values.get(name) for name in sizes) for call in case.calls})
    limit = next((cache.limit for cache in case.run.caches if cache.limit), _DEFAULT_LIMIT)
    change = change.described(
        f"keep {listed(sizes)} static" + (f"; {listed(free)} may stay dynamic" if free else ""),
        f"one compile for each new {'value' if len(sizes) == 1 else 'combination'}, of which the recording has {seen}; "
        f"after {limit} compiles the function runs eagerly",
        Loss.SOME_SIZES if seen <= limit else Loss.ALL_SIZES,
    )
    marked = (
        any(s.reason in ("marked", "unbacked") and set(s.sources) & set(sizes) for s in case.compile.symbols)
        if case.compile
        else False
    )
    return change + weak_marks(case).described("", "", Loss.NOTHING) if marked else change


def _at_start(case: Case, lines: list[str], imports: list[str]) -> Change | None:
    """At the start of the compile's frame, which after a graph break is in the middle of its function."""
    if case.frame is None:
        return None
    file, function = case.frame
    statement = first_statement(function)
    first = next((node.source for node in case.nodes if node.kind == "op" and node.source), case.finding.source)
    resumed = case.compile is not None and any(
        other.breaks and other.function == function.name and other.frame != case.compile.frame
        for other in case.run.compiles
    )
    if (
        resumed
        and not case.is_first_frame
        and (line := case.line_at(first))
        and file.scope_of(line.statement) is function
    ):
        statement = line.statement
    change = file.insert_before(statement, lines)
    where = Change(shown=(f"# in {function.name}, before line {statement.lineno}:",))
    return change and file.with_torch() + file.with_imports(*imports) + where + change


def _mark_sites(case: Case) -> list[tuple[SourceFile, ast.Call]]:
    """The marks that stand before a recorded call. A trial can run no others."""
    return list(dict.fromkeys(mark for each in case.located for mark in each.marks))


def _narrower_range(case: Case) -> Iterator[Change]:
    """The widest range around the recorded size in which the guards of the failed compile hold."""
    name, compile = next(iter(case.finding.sizes), ""), case.compile
    parts, example = names.split(name), compile.example.get(name) if compile else None
    if compile is None or parts is None or not isinstance(example, int):
        return
    guards = [
        g.expr for g in compile.guards if g.expr is not None and variables(g.expr) == (name,) and g.cause != "marked"
    ]
    guards += case.failure.expressions.values() if case.failure else ()

    def last_that_holds(values: range) -> int:
        holding = itertools.takewhile(lambda n: all(truth(each, {name: n}) is not False for each in guards), values)
        return [example, *holding][-1]

    for file, node in _mark_sites(case):
        given = {each.arg: each.value.value for each in node.keywords if isinstance(each.value, ast.Constant)}
        least, most = given.get("min"), given.get("max")
        if len(node.args) != 2 or ast.unparse(node.args[1]) != str(parts[2]) or not isinstance(most, int):
            continue
        declared = range(least if isinstance(least, int) else 2, most + 1)
        least = last_that_holds(range(example, declared[0] - 1, -1))
        most = last_that_holds(range(example, min(most, example + _MAX_RANGE) + 1))
        lost = [each for each in dict.fromkeys((least - 1, most + 1, declared[0], declared[-1])) if each in declared]
        forbids = tuple(tuple((size, n) for size in _partners(case, [name])) for n in lost if not least <= n <= most)
        if least < most and forbids:
            bounds = f"`{least} <= {name} <= {most}`"
            change = file.with_keywords(node, {"min": least, "max": most}) + Change(forbids=forbids, assumes=bounds)
            yield change.described(f"declare that {bounds}", "a size outside that range is an error", Loss.SOME_VALUES)


def weak_marks(case: Case) -> Change:
    marks = _mark_sites(case)
    everywhere = sum(is_mark(node) for _, node in case.all_nodes())
    change = Change()
    if not marks or len(marks) < everywhere or not all(_is_plain_mark(node) for _, node in marks):
        change = case.with_setup("import torch._dynamo", "torch._dynamo.config.allow_ignore_mark_dynamic = True")
    else:
        for file, node in marks:
            keywords = dict.fromkeys(each.arg or "" for each in node.keywords)
            change += file.with_torch() + file.with_keywords(node, keywords, "torch._dynamo.maybe_mark_dynamic")
    return change.described(
        "let marked sizes be specialized where they have to be",
        f"one compile for each new value of {listed(case.finding.sizes) or 'such a size'}",
        Loss.SOME_SIZES,
    )


def _is_plain_mark(mark: ast.Call) -> bool:
    """Whether all but its tensor is written out, since a trial has the values of a call's arguments alone."""
    given = [*mark.args[1:], *(each.value for each in mark.keywords)]
    return len(mark.args) == 2 and not any(isinstance(each, ast.Name) for node in given for each in ast.walk(node))


def _partners(case: Case, sizes: Sequence[str]) -> list[str]:
    """The sizes, and those of other inputs that equal one of them in every call, as two sides of a batch do."""

    def history(name: str) -> list[object]:
        return [call.values.get(name) for call in case.calls]

    known = [name for name in case.calls[-1].values if is_size(name) and names.split(name)]
    own = [name for name in sizes if name in known]
    owners = {name.rpartition(".size(")[0] for name in own}
    others = [
        name for name in known if name.rpartition(".size(")[0] not in owners and history(name) in map(history, own)
    ]
    return [*own, *others]


def _marked(case: Case, marker: str, sizes: Sequence[str]) -> Change | None:
    """Before each call if its arguments can be named there, and otherwise in a helper that the calls go through."""
    if not (lines := _marking(marker, sizes)):
        return None
    return case.before_calls(lines) or case.with_caller("call_marked", list(sizes), lines)


def _marking(marker: str, sizes: Sequence[str]) -> list[str]:
    return [f"torch._dynamo.{marker}({parts[0]}, {parts[2]})" for parts in map(names.split, sizes) if parts]


def automatic(case: Case) -> Iterator[Change]:
    """With `dynamic=False`, a size stays static however often it changes."""
    if case.survey.options.get("dynamic") is False and any(map(is_size, case.finding.sizes)):
        yield case.with_options(dynamic=None).described(
            "remove `dynamic=False`, so that a size turns symbolic once it changes",
            "one more compile, when it first changes, whose kernels know less",
            Loss.NOTHING,
        )


def other_marks(case: Case) -> Iterator[Change]:
    """For a mark that the code contradicts."""
    others = [name for name in _partners(case, list(case.finding.sizes)) if name not in case.finding.sizes]
    if change := _marked(case, "mark_dynamic", others):
        yield change.described(f"mark {listed(others)} as dynamic too", "none", Loss.NOTHING)
    yield from _narrower_range(case)
    yield weak_marks(case)


def marks(case: Case) -> Iterator[Change]:
    sizes, cause = list(case.finding.sizes), case.guard.cause if case.guard else None
    varying = [
        name
        for name, value in case.calls[0].values.items()
        if is_size(name) and any(call.values.get(name) != value for call in case.calls)
    ]
    # In the recording's order, which a helper may have changed: the same mark must not seem to be a new one.
    tensor_sizes = [name for name in (case.original or case).calls[0].values if name in varying and names.split(name)]
    if cause in ("static", "layout", None):
        cost = "the first compile is symbolic too, so its kernels know less"
        numbers = [name for name in varying if name in sizes and name not in tensor_sizes]
        if not numbers and (change := _marked(case, "maybe_mark_dynamic", tensor_sizes)):
            yield change.described(f"mark {listed(tensor_sizes)} as dynamic from the first call", cost, Loss.NOTHING)
    # No mark reaches a float.
    has_float = any(type(value) is float for value in case.finding.sizes.values())
    if (cause in ("static", "layout", None) or has_float) and case.survey.options.get("dynamic") is not True and sizes:
        yield case.with_options(dynamic=True).described(
            "make every size and number symbolic from the first call",
            "kernels know none of the sizes",
            Loss.WASTED_WORK,
        )
    unbacked = _partners(case, [name for name in tensor_sizes if name in sizes] or tensor_sizes)
    # Once other changes are made, all that is left for this mark to spare is the compile for a size of 0 or 1.
    may_gain = case.original is None or any(call.values.get(name) in (0, 1) for call in case.calls for name in unbacked)
    if cause != "duck" and may_gain and (change := _marked(case, "decorators.mark_unbacked", unbacked)):
        yield change.described(
            f"compile for any {listed(unbacked)}, 0 and 1 included, without looking at its value",
            "kernels are not tuned to the size, and code that branches on it no longer compiles",
            Loss.SOME_VALUES,
        )


def all_static(case: Case) -> Iterator[Change]:
    symbols = case.compile.symbols if case.compile else ()
    if case.survey.options.get("dynamic") is not False and any(each.sources for each in symbols):
        yield case.with_options(dynamic=False).described(
            "keep every size and number static", "one compile for each new combination of them", Loss.ALL_SIZES
        )
