"""Says in few words which points a set holds."""

from collections.abc import Sequence

from compdbg.search import boxes
from compdbg.search.axes import Axes
from compdbg.search.boxes import Box
from compdbg.shapes import Expr, conjuncts, literal, show

_MAX_LISTED = 12
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


def describe(axes: Axes, points: Sequence[Box], truths: Sequence[Expr] = ()) -> tuple[str, Expr]:
    """A text and an expression for exactly these points of the ranges. `truths` hold at all of them."""
    listed = _listed(axes, points)
    reasoned = _reasoned(axes, points, truths) if len(points) > 1 and truths and not axes.listed else None
    return reasoned if reasoned and (len(points) > _MAX_LISTED or len(reasoned[0]) <= len(listed[0])) else listed


def negated(expr: Expr) -> Expr:
    if isinstance(expr, tuple) and expr[0] in _OPPOSITES:
        return (_OPPOSITES[expr[0]], *expr[1:])
    if isinstance(expr, tuple) and expr[0] in ("and", "or"):
        return _joined("or" if expr[0] == "and" else "and", [negated(part) for part in expr[1:]])
    return expr[1] if isinstance(expr, tuple) and expr[0] == "not" else ("not", expr)


def _joined(head: str, parts: Sequence[Expr]) -> Expr:
    return parts[0] if len(parts) == 1 else (head, *parts) if parts else head == "and"


def _box(axes: Axes, box: Box) -> tuple[list[str], list[Expr]]:
    texts: list[str] = []
    exprs: list[Expr] = []
    for name, side, whole in zip(axes.names, box, axes.box, strict=True):
        if name in axes.listed:
            values = tuple(axes.value(name, each) for each in side)
            texts.append(f"{name} in {values}" if values[1:] else f"{name} == {values[0]}")
            exprs.append(_joined("or", [("eq", name, literal(each)) for each in values]))
            continue
        if len(side) == 1:
            texts.append(f"{name} == {side[0]}")
            exprs.append(("eq", name, literal(side[0])))
            continue
        texts.append(f"{side[0]} <= {name} <= {side[-1]}")
        exprs += [("ge", name, literal(side[0])), ("le", name, literal(side[-1]))]
        if side.step != whole.step:
            texts.append(f"{name} % {side.step} == {side[0] % side.step}")
            exprs.append(("eq", ("mod", name, literal(side.step)), literal(side[0] % side.step)))
    return texts, exprs


def _listed(axes: Axes, points: Sequence[Box]) -> tuple[str, Expr]:
    parts = [_box(axes, box) for box in points]
    expr = _joined("or", [_joined("and", exprs) for _, exprs in parts])
    more = f" or one of {boxes.count(points[_MAX_LISTED:])} other points" * (len(points) > _MAX_LISTED)
    if len(axes.names) == 1 and len(points) > 1 and (axes.listed or all(len(box[0]) <= 2 for box in points)):
        values = sorted(axes.value(axes.names[0], value) for box in points[:_MAX_LISTED] for value in box[0])
        return f"{axes.names[0]} in {tuple(values)}{more}", expr
    template = "({})" if len(points) > 1 else "{}"
    return " or ".join(template.format(" and ".join(texts)) for texts, _ in parts[:_MAX_LISTED]) + more, expr


def _reasoned(axes: Axes, points: Sequence[Box], truths: Sequence[Expr]) -> tuple[str, Expr] | None:
    """The box round the points, and as few of the truths as cut all else off it."""
    hull, wanted = boxes.hull(points), boxes.count(points)
    current = [hull]
    kept: list[Expr] = []
    for truth in (part for each in truths for part in conjuncts(each)):
        if boxes.count(current) > wanted and boxes.split(axes.names, current, [truth])[1]:
            kept.append(_narrowed(axes, points, truth))
            current = boxes.split(axes.names, current, kept[-1:])[0]
    for truth in kept[:-1]:
        others = [each for each in kept if each is not truth]
        kept = others if boxes.count(boxes.split(axes.names, [hull], others)[0]) == wanted else kept
    # What cannot be evaluated counts as false even when it is negated, so a truth may have cut off too much.
    if boxes.count(current) != wanted or boxes.split(axes.names, points, kept)[1]:
        return None
    texts, exprs = _box(axes, hull)
    texts += [f"({show(each)})" if isinstance(each, tuple) and each[0] in ("or", "if") else show(each) for each in kept]
    return " and ".join(texts), _joined("and", [*exprs, *kept])


def _narrowed(axes: Axes, points: Sequence[Box], truth: Expr) -> Expr:
    """An `or` without the alternatives that the points do not need."""
    options = list(dict.fromkeys(truth[1:])) if isinstance(truth, tuple) and truth[0] == "or" else [truth]
    for option in sorted(options, key=lambda each: -len(show(each))):
        others = [each for each in options if each is not option]
        if others and not boxes.split(axes.names, points, [_joined("or", others)])[1]:
            options = others
    return _joined("or", options)
