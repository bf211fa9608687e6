"""Arguments of torch's own that spare it a look at the data, or the work for a result that nobody reads."""

import ast
import itertools
from collections.abc import Iterator, Sequence

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.terms import Terms
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.model.text import listed

_MASKS = {
    "TransformerEncoder.forward": {"is_causal": (1, "mask")},
    "TransformerDecoder.forward": {"tgt_is_causal": (2, "tgt_mask")},
    "Transformer.forward": {"src_is_causal": (2, "src_mask"), "tgt_is_causal": (3, "tgt_mask")},
}
"""For each hint, the position and the name of the mask that it is about."""
_MAX_PARTNERS = 2


def causal_hints(case: Case) -> Iterator[Change]:
    """`encoder(x, mask)` becomes `encoder(x, mask, is_causal=True)`. False is right for any mask, and may be slower."""
    calls = [(line.file, call, name) for line in _line(case) for call, name in _calls(case, line) if name in _MASKS]
    entry = case.compile.source if case.compile else None
    if entry and entry.package == "torch" and entry.function in _MASKS:
        # The transformer itself was compiled, so the hint goes to each call of the compiled one.
        calls = [(*found.call, entry.function) for found in case.located if found.call]
    masks = {(file, call): _masks_without_hint(call, name) for file, call, name in calls}
    hints = list(dict.fromkeys(hint for own in masks.values() for hint in own))
    # A decoder's mask is likelier to be causal than an encoder's beside it.
    for causal in dict.fromkeys([(*hints,), (*(hint for hint in hints if hint != "src_is_causal"),), ()]):
        change, assumed = Change(), []
        for (file, call), own in masks.items():
            values = {hint: _when_given(file, mask) if hint in causal else False for hint, mask in own.items()}
            change += file.with_keywords(call, values) if own else Change()
            assumed += [file.on_one_line(mask) for hint, mask in own.items() if hint in causal]
        summary = f"pass {listed(f'{hint}={hint in causal}' for hint in hints)}, so that torch need not read the mask"
        if assumed:
            assumes = f"{listed(dict.fromkeys(assumed))} is the causal mask"
            yield (change + Change(assumes=assumes)).described(summary, f"it is wrong unless {assumes}", Loss.NOTHING)
        elif hints:
            yield change.described(summary, "attention does not use its kernel for causal masks", Loss.AN_OPTIMIZATION)


def _masks_without_hint(call: ast.Call, forward: str) -> dict[str, ast.expr]:
    places = _MASKS[forward].items()
    return {hint: mask for hint, place in places if (mask := _given(call, *place)) and not _given(call, None, hint)}


def _when_given(file: SourceFile, mask: ast.expr) -> str:
    """torch refuses the hint without a mask."""
    signature = getattr(file.scope_of(mask), "args", None)
    if signature is None:
        return "True"
    parameters = [*signature.posonlyargs, *signature.args][::-1]
    pairs = [*zip(parameters, signature.defaults[::-1], strict=False)]
    pairs += zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    optional = {parameter.arg for parameter, default in pairs if default and ast.unparse(default) == "None"}
    return f"{ast.unparse(mask)} is not None" if ast.unparse(mask) in optional else "True"


def stated_sizes(case: Case) -> Iterator[Change]:
    """`one_hot(labels) * scores` becomes `one_hot(labels, num_classes=scores.size(-1)) * scores`.

    The size comes from a tensor that the result is combined with, since the two have to agree on it.
    """
    for line in _line(case):
        for call, name in _calls(case, line):
            is_method = not name and getattr(call.func, "attr", None) == "repeat_interleave"
            if name == "one_hot" and not _given(call, 1, "num_classes"):
                keyword, dim = "num_classes", "-1"
            elif (is_method or name == "repeat_interleave") and not _given(call, None, "output_size"):
                axis = _given(call, 1 if is_method else 2, "dim")
                keyword, dim = "output_size", line.file.on_one_line(axis) if axis else "-1"
            else:
                continue
            for partner, is_right_factor in itertools.islice(_partners(case, line, call), _MAX_PARTNERS):
                size = f"{partner}.size({0 if is_right_factor and dim == '-1' else dim})"
                change = line.file.with_keywords(call, {keyword: size})
                yield (change + Change(assumes=f"the data at {line} give `{size}` for `{keyword}`")).described(
                    f"pass `{keyword}={size}` at {line}", "the data no longer decide that size", Loss.SOME_VALUES
                )


def _partners(case: Case, line: Line, call: ast.Call) -> Iterator[tuple[str, bool]]:
    """The tensors that exist before a call and meet its result in an operator, and whether they follow it in `@`."""
    file, statement = line.file, line.statement
    nodes = [node for node in ast.walk(file.scope_of(call)) if getattr(node, "lineno", 0) >= statement.lineno]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    changed = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    targets = [ast.unparse(target) for target in getattr(statement, "targets", ())]
    later = [name for name in names if name.id in targets and name.lineno > (statement.end_lineno or 0)]
    found: dict[str, bool] = {}
    for use in (call, *later):
        for inner, outer in itertools.pairwise((use, *file.ancestors(use))):
            if isinstance(outer, ast.BinOp) and (own := file.statement_at(outer.lineno)):
                terms, other = Terms(case, Line(file, own)), outer.right if inner is outer.left else outer.left
                for node in (node for node in ast.walk(other) if isinstance(node, ast.Name | ast.Attribute)):
                    held, path = terms.one(node), ast.unparse(node)
                    if held.kind == "tensor" and not held.is_scalar and path.partition(".")[0] not in changed:
                        found.setdefault(path, isinstance(outer.op, ast.MatMult) and other is outer.right)
    yield from found.items()


def unasked_results(case: Case) -> Iterator[Change]:
    """`y, _ = attention(q, k, v)` gets `need_weights=False`, and `y, _ = f(x, return_more=True)` becomes `y = f(x)`."""
    for line in case.blamed:
        file = line.file
        for call, name in _calls(case, line):
            if (dropping := _dropping_second(file, call)) is None:
                continue
            given = (word.arg or "" for word in call.keywords if ast.unparse(word.value) not in ("False", "None"))
            asked = [word for word in given if word.startswith("return_")]
            if name == "MultiheadAttention.forward" and not _given(call, 4, "need_weights"):
                change, summary = file.with_keywords(call, {"need_weights": False}), "pass `need_weights=False`"
            elif len(asked) == 1 and isinstance(dropping, ast.Tuple):
                first = file.on_one_line(dropping.elts[0])
                change, summary = file.with_keywords(call, {asked[0]: None}), f"leave out `{asked[0]}`"
                rest = ast.Call(call.func, call.args, [word for word in call.keywords if word.arg != asked[0]])
                shown = f"# at {line}:\n{first} = {ast.unparse(rest)}"
                change = Change(shown=(shown,), edits=(change + file.replace(dropping, first)).edits)
            else:
                continue
            yield change.described(f"{summary} at {line}, where that result is not used", "none", Loss.NOTHING)


def _dropping_second(file: SourceFile, call: ast.Call) -> ast.expr | None:
    """The target or the index by which only the first of a call's two results is used."""
    match next(file.ancestors(call)):
        case ast.Subscript(_, ast.Constant(0)) as item:
            return item
        case ast.Assign([ast.Tuple([ast.Name(), ast.Name(second)]) as target]):
            names = (node for node in ast.walk(file.scope_of(call)) if isinstance(node, ast.Name))
            return None if any(name.id == second and isinstance(name.ctx, ast.Load) for name in names) else target
    return None


def detached_result(case: Case) -> Iterator[Change]:
    """`spread = x.std()` becomes `spread = x.std().detach()`, where only results that get no gradient need it."""
    op = (case.finding.op or "").removeprefix("aten.").removesuffix(".default").rpartition(".")[2]
    for line in _line(case):
        value = getattr(line.statement, "value", None)
        parts: Sequence[ast.expr | None] = getattr(value, "elts", None) or getattr(value, "values", None) or [value]
        blamed = [part for part in parts if part and op in ast.unparse(part)]
        for part in filter(None, blamed or parts):
            change = line.file.replace(part, f"{line.file.as_owner(part)}.detach()") + Change(needs_rerun=True)
            yield (change + Change(assumes=f"no loss uses what {line} computes")).described(
                f"detach `{ast.unparse(part)}` at {line}", "a loss that uses it gets no gradient from it", Loss.NOTHING
            )


def _line(case: Case) -> list[Line]:
    line = case.line_at(case.finding.source)
    return [line] if line else []


def _calls(case: Case, line: Line) -> list[tuple[ast.Call, str]]:
    """The calls of a statement that spell their arguments out, each with torch's name for its callee, if it has one."""
    terms = Terms(case, line)
    calls = [] if hasattr(line.statement, "body") else [*ast.walk(line.statement)]
    return [(call, terms.one(call.func).name) for call in calls if isinstance(call, ast.Call) and _is_spelt_out(call)]


def _is_spelt_out(call: ast.Call) -> bool:
    return all(word.arg for word in call.keywords) and not any(isinstance(part, ast.Starred) for part in call.args)


def _given(call: ast.Call, position: int | None, name: str) -> ast.expr | None:
    """An argument, unless it is left out or written as None."""
    found = [word.value for word in call.keywords if word.arg == name]
    found += call.args[position : position + 1] if position is not None else []
    return next((value for value in found if ast.unparse(value) != "None"), None)
