"""The job that finds specifications. torch is first left to choose, and what it chose is then spelt out."""

import contextlib
import itertools
import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sympy
import torch
from torch.export.dynamic_shapes import refine_dynamic_shapes_from_suggested_fixes
from torch.export.graph_signature import InputKind

from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.judge.exports.exporting import FailedExport
from compdbg.compilers.pytorch.judge.exports.specification import Follower, Root, Slot, Specification
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.trials.patching import Patched
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.model import Finding
from compdbg.process import serving
from compdbg.search.minimizing import bisect
from compdbg.shapes import Expr, truth, variables

MAX_REFINEMENTS = 6
_LARGE = 1 << 16
_TAKEN = ("mod", "args", "kwargs", "options", "shapes", "torch")


class Exportable(NamedTuple):
    specifications: Sequence[tuple[Specification, list[str]]] = ()
    """The widest for the sizes that the program declares, and then for all. Each comes with the declared sizes that
    it leaves static."""
    why_none: str = ""
    obstacles: Sequence[Finding] = ()
    """The line at which every export fails, or else those that pin a declared size."""


def specifications(session: Session, number: int, code: Patch) -> Exportable:
    export = FailedExport(session, number)
    if unknown := export.declared.keys() - export.sizes.keys():
        return Exportable(why_none=f"compdbg can vary only the sizes of dense tensors, and `{min(unknown)}` is none.")
    if (examples := _examples(export)) is None:
        return Exportable(why_none="The module fails in eager mode too, or at each example that a dynamic size allows.")
    serving.tell("Exporting with every size left to torch")
    known = {**export.sizes, **examples}
    free = Specification({}, dict.fromkeys(size for size in known if known[size] > 1), export.layout, examples)
    with Patched(code):
        if code and export.rejects(examples):
            return Exportable(why_none="The module then fails in eager mode.")
        exported, run = export.recorded(free, code)
        if isinstance(exported, Exception):
            # It may fail only for a size that the program never asked to vary.
            asked = replace(free, sizes=dict.fromkeys(size for size in free.sizes if size in export.declared))
            again = export.recorded(asked, code)
            exported, run = (exported, run) if isinstance(again[0], Exception) else again
        if isinstance(exported, Exception):
            why = f"No choice of sizes can cure it: with each one left to torch, it fails with {describe(exported)}."
            return Exportable(why_none=why, obstacles=run.findings[:1])
        symbols, found = _symbols(export, exported), list[tuple[Specification, list[str]]]()
        guards = [guard for compile in run.compiles for guard in compile.guards]
        narrowing = [guard for guard in guards if _narrows(guard.expr, export)]
        for wanted in (export.declared, symbols.exprs):
            holds = wanted is export.declared and not narrowing
            specification = _widest(export, _refined(export, _spelt_out(export, symbols, wanted, examples), holds))
            if not found or specification.sizes.keys() - found[0][0].sizes.keys():
                found.append((specification, [size for size in export.declared if size not in specification.sizes]))
    pins = (it for it in guards if _pins(it.expr or 0, found[0][1], export.declared) or it in narrowing)
    return Exportable(
        found, obstacles=[Finding("error", "", source=guard.source, cause="constraint") for guard in pins]
    )


def _pins(guard: Expr, static: Collection[str], declared: Collection[str]) -> bool:
    """A size that stays dynamic may still be held to a few values, as by a guard on a quarter of it."""
    is_constant = isinstance(guard, tuple) and guard[0] == "eq" and any(type(side) is int for side in guard[1:])
    return not set(variables(guard)).isdisjoint(declared if is_constant else static)


def _narrows(guard: Expr | None, export: FailedExport) -> bool:
    """Whether a guard fails at either end of a size's declared range. The sizes that share its `Dim` move along."""
    for size, (_, least, most) in export.declared.items():
        first, last = max(least or 0, 2), most or _LARGE
        values = (export.sizes | dict.fromkeys(export.twins(size), at) for at in (first, first + 1, last - 1, last))
        if guard and size in variables(guard) and any(truth(guard, sizes) is False for sizes in values):
            return True
    return False


def _examples(export: FailedExport) -> dict[str, int] | None:
    """torch takes a size of 1 for a constant, and refuses one outside its range. Other sizes may have to move along."""
    moved: dict[str, int] = {}
    for size, (_, least, most) in export.declared.items():
        value = max(min(export.sizes[size], most or export.sizes[size]), least or 0, 2)
        moved |= {size: value} if value != export.sizes[size] else {}
    arguments = {each.name for each in export.layout.values() if isinstance(each, Slot)}
    movable = [size for size in export.sizes if size not in moved and size.rpartition(".size(")[0] in arguments]
    equal = {other: moved[size] for size in moved for other in movable if export.sizes[other] == export.sizes[size]}
    subsets = (each for count in range(len(equal) + 1) for each in itertools.combinations(equal, count))
    choices = (moved | {size: equal[size] for size in subset} for subset in itertools.islice(subsets, 64))
    return next((each for each in choices if not export.rejects(each)), None)


class _Symbols(NamedTuple):
    exprs: dict[str, Any]
    """What torch made of each size that stayed dynamic."""
    ranges: Mapping[Any, Any]


def _symbols(export: FailedExport, exported: Any) -> _Symbols:
    given = [each.arg.name for each in exported.graph_signature.input_specs if each.kind == InputKind.USER_INPUT]
    values = {node.name: node.meta.get("val") for node in exported.graph.nodes}
    sizes = [size for name in given if isinstance(values.get(name), torch.Tensor) for size in values[name].shape]
    pairs = zip(export.sizes, sizes, strict=True)
    exprs = {
        name: size.node.expr for name, size in pairs if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }
    # torch ties two sizes only where an op needs that, and the program may have declared more.
    ranges = dict(exported.range_constraints)
    for size in exprs:
        first, own = exprs.get(export.twins(size)[0], exprs[size]), exprs[size]
        if first.is_Symbol and own.is_Symbol:
            exprs.update({name: expr.subs(own, first) for name, expr in exprs.items()})
            ranges[first] &= ranges[own]
    return _Symbols(exprs, ranges)


def _spelt_out(
    export: FailedExport, symbols: _Symbols, wanted: Collection[str], examples: dict[str, int]
) -> Specification:
    """The wanted sizes, and all that are tied to them."""
    used = {symbol for size in wanted if size in symbols.exprs for symbol in symbols.exprs[size].free_symbols}
    while more := {s for expr in symbols.exprs.values() if expr.free_symbols & used for s in expr.free_symbols} - used:
        used |= more
    exprs = {size: expr for size, expr in symbols.exprs.items() if expr.free_symbols & used}
    roots: dict[str, Root] = {}
    named = {}
    for symbol in dict.fromkeys(expr for expr in exprs.values() if expr.is_Symbol):
        own = [size for size, expr in exprs.items() if expr == symbol]
        declared = [export.declared[size] for size in own if size in export.declared]
        bounds, value = symbols.ranges[symbol], {**export.sizes, **examples}[own[0]]
        name = named[symbol] = _free_name(
            [*(each[0] or "" for each in declared), re.sub(r"\W+", "_", own[0]).strip("_")], roots
        )
        # torch gives 2 for a size that has no bound, and the exported program takes 1 there too.
        least = max(1 if bounds.lower <= 2 else int(bounds.lower), *(each[1] or 0 for each in declared), 1)
        limits = [each[2] for each in declared if each[2]] + ([int(bounds.upper)] if bounds.upper.is_Integer else [])
        roots[name] = Root(min(least, value), min(limits, default=None), value)
    sizes = {size: _follower(expr, named) for size, expr in exprs.items()}
    return Specification(roots, sizes, export.layout, examples)


def _free_name(wanted: list[str], taken: Collection[str]) -> str:
    usable = (each for each in wanted if each.isidentifier() and not keyword.iskeyword(each))
    return next(each for each in (*usable, f"size_{len(taken)}") if each not in (*taken, *_TAKEN))


def _follower(expr: Any, named: Mapping[Any, str]) -> Follower | None:
    """A `Dim` can say no more than that a size is a multiple of another, plus a number."""
    (symbol, *others), (offset, rest) = expr.free_symbols, expr.as_coeff_Add()
    scale = sympy.cancel(rest / symbol)
    is_linear = not others and symbol in named and scale.is_Integer and scale > 0 and offset.is_Integer
    return Follower(named[symbol], int(scale), int(offset)) if is_linear else None


def _refined(export: FailedExport, specification: Specification, holds: bool) -> Specification:
    """Follows torch's own suggestions. Where it has none, it is left to check its conditions at run time.

    Where every guard `holds` at the ends of the ranges, torch only fails to prove that, so no range is narrowed.
    """
    for _ in range(MAX_REFINEMENTS):
        try:
            export.export(specification)
        except Exception as error:
            if (suggested := _suggested(export, specification, str(error))) is None:
                blamed = re.search(r"Constraints violated \(([^)]*)\)", str(error))
                loose = set(blamed[1].split(", ")) & specification.roots.keys() if blamed else set()
                loose = loose or set(specification.roots)
                higher = None if holds else _with_higher_starts(export, specification, loose)
                suggested = higher or _left_to_torch(specification, loose)
            specification = suggested
        else:
            break
    return specification


def _with_higher_starts(export: FailedExport, specification: Specification, loose: set[str]) -> Specification | None:
    """Small sizes are the usual obstacle, as where a convolution leaves one row. torch suggests nothing for them."""

    def starting(old: Specification, starts: Mapping[str, int]) -> Specification:
        return replace(old, roots=old.roots | {name: old.roots[name]._replace(least=at) for name, at in starts.items()})

    def exports(candidate: Specification) -> bool:
        with contextlib.suppress(Exception):
            return export.export(candidate) is not None
        return False

    best = starting(specification, {name: specification.roots[name].example for name in loose})
    if not exports(best):
        return None
    for name in sorted(loose):
        least, _, example = specification.roots[name]
        _, start = bisect(least - 1, example, lambda at, old=best, name=name: exports(starting(old, {name: at})))  # type: ignore[misc]
        best = starting(best, {name: start})
    return best


def _left_to_torch(specification: Specification, roots: Collection[str]) -> Specification:
    return replace(
        specification,
        roots={name: each for name, each in specification.roots.items() if name not in roots},
        sizes={size: it if it and it.root not in roots else None for size, it in specification.sizes.items()},
    )


def _suggested(export: FailedExport, specification: Specification, message: str) -> Specification | None:
    dims = {name: torch.export.Dim(name, min=least, max=most) for name, (least, most, _) in specification.roots.items()}
    given = {size: eval(str(it), {}, dims) for size, it in specification.sizes.items() if it}  # Our own text.
    try:
        refined = refine_dynamic_shapes_from_suggested_fixes(message, given)
    except Exception:
        return None
    roots: dict[str, Root] = {}
    sizes: dict[str, Follower | None] = {size: None for size, it in specification.sizes.items() if it is None}
    for size, dim in ((size, dim) for size, dim in refined.items() if not isinstance(dim, int)):
        root, at = getattr(dim, "root", dim), getattr(dim, "fn", int)
        sizes[size] = it = Follower(root.__name__.strip("_"), int(at(1) - at(0)), int(at(0)))
        example = ({**export.sizes, **specification.examples}[size] - it.offset) // it.scale
        old, limit = specification.sizes[size], root.max if isinstance(root.max, int) else None
        if old and (most := specification.roots[old.root].most):
            # torch's suggestion forgets the bound that the program declared.
            limit = min((old.scale * most + old.offset - it.offset) // it.scale, limit or most)
        roots.setdefault(it.root, Root(max(int(root.min), 1), limit, example))
    new = replace(specification, roots=roots, sizes=sizes)
    return None if new == specification else new


def _widest(export: FailedExport, specification: Specification) -> Specification:
    """A size of 1 often takes another path, which the exported program lacks."""
    try:
        exported = export.export(specification)
    except Exception:
        return specification
    roots = dict(specification.roots)
    for edge, sizes in export.edges(specification):
        name = edge.removesuffix(" = 1")
        if name in roots and (export.rejects(sizes) or not export.compare(exported, sizes).compared):
            roots[name] = roots[name]._replace(least=2)
    return replace(specification, roots=roots)
