"""What follows from the guards of a compile. It needs no torch, so it serves logs too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts.decisions import with_origin
from compdbg.compilers.pytorch.facts.guard_text import RawGuard, ReadGuard, read_guard
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.stacks import Place, place_in_comment
from compdbg.model import Graph, Guard, Source, Symbol
from compdbg.model.kinds import GuardCause, GuardKind
from compdbg.shapes import Expr, Scalar, conjuncts, literal, names, show, value_or_none, variables


def read_guards(
    raws: Sequence[RawGuard],
    naming: Naming,
    source_at: Callable[[Place | None], Source | None],
    files: Sequence[str],
    decisions: Sequence[Guard],
    example: Mapping[str, Scalar],
    symbols: Sequence[Symbol] = (),
) -> list[ReadGuard]:
    """`files` are those that Dynamo traced, and `decisions` the shape guards as they were added."""
    naming.tensors.update(naming.of_text(raw.source) for raw in raws if raw.check == "TENSOR_MATCH")
    raws = sorted(raws, key=lambda raw: raw.check == "NATIVE_SHAPE")
    guards: dict[tuple[str, object], ReadGuard] = {}
    asked_about = {name for decision in decisions for name in variables(decision.expr or 0)}
    asked_about |= {
        source for symbol in symbols if asked_about.intersection(symbol.sources) for source in symbol.sources
    }
    for read in (read for raw in raws for read in read_guard(raw, naming)):
        guard = read.guard
        # The line in the comment on any other guard about a tensor is merely where the value was first used.
        of_a_size = any(map(names.split, variables(guard.expr or 0)))
        if (guard.cause in (None, "decision") and guard.kind != "tensor" and guard.topic != "dispatch") or (
            guard.cause == "static" and not of_a_size
        ):
            guard = replace(guard, source=source_at(place_in_comment(read.comment, files)))
        # A symbol that was pinned shows as a static size, like one that never was a symbol.
        pinned = guard.cause == "static" and asked_about.intersection(variables(guard.expr or 0))
        if (
            guard.cause == "decision"
            or pinned
            or (guard.cause == "layout" and any(d.expr == guard.expr for d in decisions))
        ):
            guard = with_origin(replace(guard, stage="trace" if guard.source else None), decisions, symbols)
        # Older versions name the type only by its address.
        subject = guard.reads[0] if guard.kind == "type" and guard.reads and not guard.type else None
        if subject is not None and subject in example and not naming.is_state(subject):
            guard = replace(guard, type=type(example[subject]).__name__)
        same = guards.setdefault((guard.text, read.claims), replace(read, guard=guard, comment=""))
        if same.keys != read.keys:
            guards[guard.text, read.claims] = replace(same, keys=(*same.keys, *read.keys))
    return list(guards.values())


def pinned_values(guards: Sequence[Guard], known: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """What is known, and what the guards' equalities add to it: the values that the compile was made for."""
    values = dict(known)
    parts = (
        part for guard in guards for part in (conjuncts(guard.expr or 0) if guard.kind == "value" else [guard.expr])
    )
    equalities = [part for part in parts if isinstance(part, tuple) and part[0] == "eq"]
    while True:
        count = len(values)
        for _, left, right in equalities:
            if isinstance(left, str) and left not in values and (value := value_or_none(right, values)) is not None:
                values[left] = value
        if len(values) == count:
            return values


def guards_reached(
    example: Mapping[str, Scalar], symbols: Sequence[Symbol], graph: Graph | None, decisions: Sequence[Guard]
) -> list[ReadGuard]:
    """The conditions under which a compile that failed would go the same way again."""
    symbolic = {source: symbol for symbol in symbols for source in symbol.sources}
    strides: dict[str, Expr] = {
        names.stride(node.op, dim): stride
        for node in (graph.nodes if graph else ())
        if node.kind == "input" and node.values
        for dim, stride in enumerate(node.values[0].stride or ())
    }
    guards = []

    def add(expr: Expr, kind: GuardKind, cause: GuardCause | None) -> None:
        guards.append(Guard(show(expr), kind, expr, "trace", cause=cause))

    for name, value in example.items():
        part = (names.split(name) or (name, "", 0))[1]
        if "._base." in name or name.endswith(("._id", "._is_view", "._marks", ".storage_offset()")):
            continue
        if name in symbolic and name != symbolic[name].sources[0]:
            add(("eq", name, symbolic[name].sources[0]), "shape", "duck")
        elif name in symbolic:
            if part:
                add(("le", 2, name), "shape", "zero_one")
        elif part == "stride":
            if name in strides:
                add(("eq", name, strides[name]), "shape", "layout")
        elif type(value) in (int, float) and not name.endswith(".dim()"):
            add(("eq", name, literal(value)), "shape", "static")
        else:
            add(("eq", name, literal(value)), "global" if name in ("grad_enabled", "training") else "tensor", None)
    return [ReadGuard(guard) for guard in {guard.text: guard for guard in (*guards, *decisions)}.values()]


def conflicts_of(guards: Sequence[ReadGuard], others: Sequence[ReadGuard]) -> tuple[int, ...]:
    """The positions of the guards that fail, whatever the sizes, wherever `others` pass."""
    answers = {question: answer for read in others for question, answer in read.claims}
    return tuple(
        index
        for index, read in enumerate(guards)
        if any(answers.get(each, answer) != answer and not read.evaluates(each) for each, answer in read.claims)
    )
