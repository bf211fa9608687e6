"""Any run that the model's types allow. Hypothesis takes minutes to draw types this deep, so a seed does it."""

import dataclasses
import random
from functools import cache
from typing import Literal, get_args, get_origin, get_type_hints

from compdbg.model import Run
from compdbg.shapes import Expr, Scalar, literal

PLAIN = {
    str: ["", "x.size(0)", "\ud800", "</script>", "int", "none", "é\n\0😀", '"\\'],
    int: [0, 1, -1, 4097, 2**53 - 1],
    float: [0.0, -0.0, 1.0, 0.1, 1e308, 5e-324],
    bool: [False, True],
    type(None): [None],
}
SCALARS = [*(value for values in PLAIN.values() for value in values), 2**53, -(2**70), float("inf")]
hints_of = cache(get_type_hints)


def any_run(seed):
    return _value(Run, random.Random(seed), 0)


def _expression(chance, depth=0):
    if depth > 2 or chance.random() < 0.5:
        return chance.choice([literal(chance.choice(SCALARS)), chance.choice(PLAIN[str]), ("unknown", "f(x)")])
    return (chance.choice(["add", "floordiv", "eq", "later_op"]), *(_expression(chance, depth + 1) for _ in range(2)))


def _value(kind, chance, depth, least=0):
    members, origin = get_args(kind), get_origin(kind)
    count = range(chance.randint(least, 2 if depth < 6 else least))
    if kind in PLAIN or kind == Scalar:
        return chance.choice(PLAIN.get(kind, SCALARS))
    if origin is Literal:
        return chance.choice(members)
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        given = [f.name for f in fields if f.default is f.default_factory or chance.random() < 0.6]
        values = {name: _value(hints_of(kind)[name], chance, depth + 1, int(name == "parts")) for name in given}
        # A duration has no sign.
        return kind(**values | {name: abs(each) for name, each in values.items() if "seconds" in name and each == 0})
    if origin is dict:
        return {chance.choice(PLAIN[str]): _value(members[1], chance, depth) for _ in count}
    if origin is tuple:
        kinds = [members[0] for _ in count] if members[-1] is ... else members
        return tuple(_value(each, chance, depth) for each in kinds)
    if set(members) >= set(get_args(Expr)):
        return None if kind != Expr and chance.random() < 0.3 else _expression(chance)
    return _value(chance.choice(members), chance, depth)
