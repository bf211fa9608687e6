"""The vectors that bind the Python and TypeScript evaluators, checked against torch.

`python -m tests.shapes.test_vectors` writes extension/test/vectors.json, and `npm test` reads it.
"""

import inspect
import itertools
import json
import math
import random
from pathlib import Path

import pytest
import sympy
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from compdbg.compilers.pytorch.record.compiles.expressions import from_sympy
from compdbg.model.codec import from_json, to_json
from compdbg.shapes import Expr, Scalar, UndefinedError, UnknownError, evaluate, literal, show
from compdbg.shapes.evaluate import OPERATIONS
from compdbg.shapes.expr import LEAVES, walk
from compdbg.shapes.parsing import parse
from tests.support import only_on

needs_symbolic_shifts = only_on("2.13", "2.14", because="older ones cannot shift by a symbol")

FILE = Path(__file__).parents[2] / "extension" / "test" / "vectors.json"
NAMES = "abcdef"

INTS = [0, 1, -1, 2, 7, -7, 2**53 + 1, -(2**64) - 3]
NATURALS = [0, 1, 2, 7, 2**53 + 1, 10**25]
SMALL = [0, 1, 3, 64]
FLOATS = [0.0, -0.0, 0.5, 2.5, -1.5, 0.1, 2.675, 1e22, 1e-7, 1e300]
SPECIAL = [math.inf, -math.inf, math.nan]
MIXED = [0, -7, 2**53 + 1, True, -0.0, 2.5, float(2**53), math.inf, math.nan]
MATH = [0.0, 1.0, -1.0, 0.5, 2.0, 8.0, -3.25, 1000.0, math.inf]

TORCH = {
    "FloorDiv": [INTS, INTS],
    "CleanDiv": [[0, 6, -6, 3 * 2**60], [0, 1, -2, 3]],
    "CeilDiv": [NATURALS, NATURALS],
    "ModularIndexing": [NATURALS, [0, 1, 3], [0, 1, 5]],
    "Mod": [NATURALS, NATURALS],
    "PythonMod": [INTS, INTS],
    "Where": [[True, False], [3, 2**53 + 1], [-4]],
    "LShift": [INTS, SMALL],
    "RShift": [INTS, SMALL],
    "Max": [INTS, INTS],
    "Min": [INTS, INTS],
    "PowByNatural": [INTS, SMALL],
    "FloatPow": [[0.0, 0.5, 2.0, 9.0, 1e300], [0.0, 0.5, -1.0, 3.0]],
    "FloatTrueDiv": [FLOATS, [0.0, 0.1, -1.5, 1e-7]],
    "IntTrueDiv": [[*INTS, 10**30 + 7], [*INTS, 3]],
    "IsNonOverlappingAndDenseIndicator": [[1, 2], [1, 3], [0, 1, 3], [1, 2]],
    "RoundDecimal": [FLOATS, [-1, 0, 1, 2]],
    "ToFloat": [[*INTS, 10**400]],
    "Identity": [INTS],
    **{name: [FLOATS] for name in ("CeilToInt", "FloorToInt", "TruncToInt", "TruncToFloat", "RoundToInt")},
    **{name: [MATH] for name in vars(functions) if name.startswith("OpaqueUnaryFn_")},
    **{name: [INTS, INTS] for name in vars(functions) if name.startswith("BitwiseFn_")},
}
"""For each of torch's functions, the operands to try."""

UNPRINTABLE = {"Where": "b if a else c", "RoundDecimal": "round(a, b)", "TruncToFloat": "float(math.trunc(a))"}
"""torch cannot print these over symbols, so the test of folding is what checks them."""

PYTHON = {
    **{f"a {sign} b": [MIXED, MIXED] for sign in ("+", "-", "*", "/", "//", "%", "==", "!=", "<", "<=", ">", ">=")},
    **{f"a {sign} b": [[True, False, -7, 2**53 + 1, 0.5]] * 2 for sign in "&|^"},
    **{f"a {sign} b": [[0, -7, True, 0.5], [-1, 0, 70]] for sign in ("<<", ">>")},
    **{f"{name}(a, b)": [[1, True, 1.0, -(2**60), math.nan]] * 2 for name in ("min", "max")},
    **{text: [MIXED] for text in ("-a", "abs(a)", "not a", "math.isnan(a)", "math.log2(a)", "round(a)")},
    **{f"math.{name}(a)": [[*SPECIAL, -0.5, 7]] for name in ("floor", "ceil", "trunc")},
    "a ** b": [[0, 1, -1, -2, 0.5, -2.5, math.inf], [0, -1, 3, 0.5, 2000, math.inf, math.nan]],
    "round(a, b)": [[25, 35, -1250, 2**64 + 5, 0.125, -0.001, 1.7e308, math.inf], [-308, -2, -1, 0, 2, 400]],
    "a // b if b else -1": [[7, -7], [0, 2, 0.0]],
    "b != 0 and a % b == 0": [[6, 7], [0, 3]],
    "b == 0 or a / b > 1": [[6, -7], [0, 3]],
    "2 <= a <= b": [[1, 2, 2**53 + 1], [2**53, 2**53 + 1]],
    "a == 'torch.float32'": [["torch.float32", "it's", None, 1]],
    'a == "it\'s\\n\\xa0é" or a != None': [["x", None]],
    "a + 1": [["x", None]],
    **{text: [[2**1024]] for text in ("a + 0.5", "a > 1e308", "a / 1", "a / a", "math.log(a)")},
    "-(a - b) ** 2 // (a * b) * -3 % (2 * a) - (b - 1.5e-07)": [[3, -4], [0, 5]],
    "(not a < b) == (a + 18446744073709551616 > b)": [[3, -(2**65)], [5]],
}
"""Guards are Python source, which Dynamo evaluates with Python's own operators."""

OURS = [
    ("a > 0 and missing > 0", (0,), "False"),
    ("a > 0 and missing > 0", (1,), "unknown"),
    ("missing > 0 or a > 0", (1,), "True"),
    ("missing > 0 and 1 // a > 0", (0,), "unknown"),
    ("1 // a > 0 and missing > 0", (0,), "undefined"),
    ("f(a) + 1", (1,), "unknown"),
    ("2 ** a > 0", (8191,), "True"),
    ("2 ** a > 0", (8192,), "unknown"),
    ("2 ** a > 0", (10**12,), "unknown"),
    ("1 << a > 0", (10**12,), "unknown"),
    ("distinct(a, b, 3)", (1, 2), "True"),
    ("distinct(a, b, 3)", (1, 3.0), "False"),
]
"""What has no counterpart in torch: values that are not known, and integers too wide to compute."""

INEXACT = {"pow", "exp", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh"}


def as_a_guard(source, values):
    """What the source comes to when it is evaluated as torch evaluates a guard."""
    try:
        result = eval(source, {**SYMPY_INTERP, **dict(zip(NAMES, values, strict=False))})
    except (ArithmeticError, ValueError, TypeError):
        return "undefined"
    return "undefined" if isinstance(result, complex) else str(result)


def symbolic(name):
    """The function applied to symbols, held back from simplifying where torch allows that."""
    kinds = [type(operands[0]) for operands in TORCH[name]]
    symbols = [
        sympy.Symbol(n, **{"integer" if kind is int else "real": True}) for n, kind in zip(NAMES, kinds, strict=False)
    ]
    return getattr(functions, name)(*symbols)


def source_of(name):
    """The Python that torch writes for a function in a guard."""
    operands = ", ".join(NAMES[: len(TORCH[name])])
    if name.startswith("OpaqueUnaryFn_"):
        return f"math.{name.removeprefix('OpaqueUnaryFn_')}({operands})"
    if name in UNPRINTABLE:
        return UNPRINTABLE[name]
    return PythonPrinter().doprint(symbolic(name))


def vectors():
    def vector(expr, cases):
        rows = [
            [*(to_json(literal(v)) if isinstance(v, int | float) else v for v in at), result] for at, result in cases
        ]
        inexact = any(isinstance(part, tuple) and part[0] in INEXACT for part in walk(expr))
        return {"expr": expr, "text": show(expr), **({"inexact": True} if inexact else {}), "cases": rows}

    def evaluated(source, points):
        return [(at, as_a_guard(source, at)) for at in points]

    rng = random.Random(0)
    wide = [(rng.getrandbits(rng.choice((60, 200, 1100))), rng.getrandbits(rng.choice((58, 190)))) for _ in range(12)]
    found = [
        *(vector(from_sympy(symbolic(n)), evaluated(source_of(n), itertools.product(*TORCH[n]))) for n in TORCH),
        *(vector(parse(text), evaluated(text, itertools.product(*operands))) for text, operands in PYTHON.items()),
        vector(parse("a / b"), evaluated("a / b", [*wide, *((b, a) for a, b in wide), (1, 2**1074), (3, 2**1075)])),
        *(vector(parse(text), [(at, result)]) for text, at, result in OURS),
    ]
    return json.loads(json.dumps(found))


def outcome(expr, values):
    try:
        return str(evaluate(expr, dict(zip(NAMES, values, strict=False))))
    except UnknownError:
        return "unknown"
    except UndefinedError:
        return "undefined"


def agree(actual, expected, inexact):
    floats = inexact and all("." in text or "e" in text.replace("undefined", "") for text in (actual, expected))
    return actual == expected or (floats and math.isclose(float(actual), float(expected), rel_tol=1e-14))


@needs_symbolic_shifts
def test_the_file_holds_what_torch_computes():
    saved, fresh = json.loads(FILE.read_text()), vectors()
    assert [(v["expr"], v["text"]) for v in saved] == [(v["expr"], v["text"]) for v in fresh]
    for old, new in zip(saved, fresh, strict=True):
        for row, again in zip(old["cases"], new["cases"], strict=True):
            assert row[:-1] == again[:-1]
            assert agree(row[-1], again[-1], old.get("inexact")), (old["text"], row)


def test_python_agrees_with_the_file():
    wrong = [
        (vector["text"], row, actual)
        for vector in json.loads(FILE.read_text())
        for row in vector["cases"]
        for actual in [outcome(from_json(vector["expr"], Expr), from_json(row[:-1], list[Scalar]))]
        if not agree(actual, row[-1], vector.get("inexact"))
    ]
    assert wrong == []


@needs_symbolic_shifts
def test_every_function_of_torch_and_every_operation_of_ours_is_covered():
    defined = {
        name
        for name, value in vars(functions).items()
        if inspect.isclass(value) and issubclass(value, sympy.Basic) and value.__module__ == functions.__name__
    }
    assert defined - {"MinMaxBase"} <= set(TORCH)
    used = {
        part[0] for vector in vectors() for part in walk(from_json(vector["expr"], Expr)) if isinstance(part, tuple)
    }
    assert used == set(OPERATIONS) | {"and", "or", "if"} | LEAVES


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[needs_symbolic_shifts] if name.endswith("Shift") else [])
        for name in TORCH
        if not name.startswith("Opaque")
    ],
)
def test_torch_folds_constants_to_the_same_values(name):
    """Guards use the printed Python, but shapes are folded by the functions themselves."""
    expr = from_sympy(symbolic(name))
    compared = 0
    for at in itertools.product(*TORCH[name]):
        ours = outcome(expr, at)
        # torch folds a power past int64 to infinity, though its guards compute it exactly.
        saturates = name in ("PowByNatural", "LShift", "RShift") and (at[1] == 64 or abs(at[0]) > 2**53)
        if ours not in ("undefined", "inf") and not saturates:
            folded = getattr(functions, name)(*map(sympy.sympify, at))
            value = evaluate(from_sympy(folded), {})
            assert value == (int(ours) if ours.lstrip("-").isdigit() else pytest.approx(float(ours), rel=1e-14)), at
            compared += 1
    assert compared >= 4


if __name__ == "__main__":
    FILE.write_text("[\n" + ",\n".join(json.dumps(each, separators=(",", ":")) for each in vectors()) + "\n]\n")
