"""Turns the sizes that a user names into the values of a whole call."""

import difflib
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compdbg.analysis.ties import followed, size_names, ties_at
from compdbg.errors import CompdbgError
from compdbg.model import Call, Input, Run
from compdbg.model.results.sizemap import checked_sizes
from compdbg.model.tie import Tie
from compdbg.shapes import Scalar, UndefinedError, UnknownError, evaluate, literal, names, value_or_none

_MAX_SIZE = 2**63 - 1
_MAX_LISTED = 24
_OF_A_TENSOR = re.compile(r"\(|\.(?:requires_grad|_marks|_id|_is_view)$")
_DTYPE_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32"}
_DTYPE_FAMILIES = ("float8_", "float4_", "qint", "quint")
_DTYPES = frozenset(
    {"bool", "bfloat16", "float16", "float32", "float64", "complex32", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


@dataclass(frozen=True)
class Point:
    """A call that may never have been made."""

    base: Call
    """The recorded call from which it takes all that was not named."""
    settings: dict[str, Scalar]
    """What was named, one variable each, and the sizes that moved along."""
    values: dict[str, Scalar]
    """All its variables, as in `Call.values`. One that can no longer be known is missing."""

    @property
    def state(self) -> dict[str, Scalar]:
        """The attributes and globals that were set."""
        return {name: value for name, value in self.settings.items() if name not in self.base.values}


def resolve(run: Run, sizes: Mapping[str, object], function: str | None = None) -> Point:
    """Checks the user's sizes, and applies them to the function's last call."""
    base = last_call(run, function)
    return tied_point(ties_at(run, base), base, named_sizes(run, base, sizes))


def named_sizes(run: Run, base: Call, sizes: Mapping[str, object]) -> dict[str, Scalar]:
    """The user's sizes, checked, with one variable each."""
    settings: dict[str, Scalar] = {}
    for name, value in checked_sizes(sizes).items():
        for variable, checked in _expand(run, base, str(name), value).items():
            if settings.setdefault(variable, checked) != checked and checked == checked:  # NaN differs from itself.
                raise CompdbgError(f"{variable} is given twice, as {settings[variable]} and as {checked}")
    return settings


def tied_point(ties: Sequence[Tie], base: Call, named: Mapping[str, Scalar]) -> Point:
    along = followed(ties, base.values, {name: literal(value) for name, value in named.items()})
    return point_at(base, {**named, **{name: evaluate(each, {}) for name, each in along.items()}})


def point_at(base: Call, settings: Mapping[str, Scalar]) -> Point:
    values = {**base.values, **settings}
    for name, formula in base.follows.items():
        if name not in settings:
            try:
                values[name] = evaluate(formula, values)
            except (UnknownError, UndefinedError):
                values.pop(name, None)
    return Point(base, dict(settings), values)


def differing(a: Mapping[str, Scalar], b: Mapping[str, Scalar]) -> set[str]:
    """The variables that a guard can tell apart, as it does 1 and 1.0, or that one side lacks."""
    shared = a.keys() & b.keys()
    return (a.keys() ^ b.keys()) | {
        name for name in shared if a[name] is not b[name] and repr(a[name]) != repr(b[name])
    }


def last_call(run: Run, function: str | None = None) -> Call:
    """The last call of the named function; by default, of the one with the worst finding, else of the first called."""
    if not run.calls:
        raise CompdbgError("this recording holds no call of a compiled function, so it has no sizes to change")
    chosen = _default_function(run) if function is None else _find_function(run, function)
    return max((call for call in run.calls if call.function == chosen), key=lambda call: call.last or call.number)


def _default_function(run: Run) -> str:
    for finding in run.findings:
        for call in run.calls:
            if call.number == finding.call or finding.compile in {visit.compile or "" for visit in call.visits}:
                return call.function
    return run.calls[0].function


def _find_function(run: Run, name: str) -> str:
    known = list(dict.fromkeys(call.function for call in run.calls))
    matches = [name] if name in known else [each for each in known if name in each.split(".")]
    if len(matches) != 1:
        problem = "names several functions" if matches else "is not a recorded function"
        raise CompdbgError(f"{name!r} {problem}; choose from {', '.join(matches or known)}")
    return matches[0]


def state_of(run: Run, call: Call) -> dict[str, Scalar]:
    """The numbers and flags among the attributes and globals that a call's guards read, as it found them."""
    found: dict[str, Scalar] = {}
    for visit in reversed(call.visits):
        for compile in (each for each in run.compiles if each.frame == visit.frame):
            found |= {
                name: value for name, value in compile.state.items() if compile.id == visit.compile or name not in found
            }
        found |= {name: value_or_none(each, {}) for name, each in visit.bindings.items() if name in found}
    return {
        name: value for name, value in found.items() if isinstance(value, int | float) and not _OF_A_TENSOR.search(name)
    }


def variables_named(run: Run, call: Call, text: str) -> tuple[str, ...]:
    """The variables of a call that one name stands for: several for a whole shape or for a symbol."""
    name = _own_name(call, names.canonical(text) or text)
    whole = name.removesuffix(".shape")
    if (tensor := _tensor(call, whole)) is not None:
        return tuple(names.size(whole, dim) for dim in range(len(tensor.shape or ())))
    if (parts := names.split(name)) and (tensor := _tensor(call, parts[0])) is not None:
        rank = len(tensor.shape or ())
        if not -rank <= parts[2] < rank:
            raise CompdbgError(f"{name} does not exist: {tensor.name} has {rank} dimensions")
        name = f"{tensor.name}.{parts[1]}({parts[2] % rank})"
    if name in call.values and not name.endswith(".dim()"):
        return (name,)
    frames = {visit.frame for visit in call.visits[:1]}
    for compile in reversed(run.compiles):
        for symbol in compile.symbols if compile.frame in frames else ():
            if symbol.name == name and (sources := tuple(s for s in symbol.sources if s in call.values)):
                return sources
    if name in (state := state_of(run, call)):
        return (name,)
    for compile in filter(None, (run.compile_by_id.get(visit.compile or "") for visit in call.visits)):
        if name in compile.state:
            raise CompdbgError(
                f"{name} is no argument of {call.function}, and no plain number or flag, so it cannot be set; "
                f"it is taken to be {compile.state[name]}, as for compile {compile.id}"
            )
    known = [each.name for each in call.inputs if each.shape] + size_names(call)
    known += [each for each in state if each.partition(".")[0] == name.partition(".")[0] or "." not in each]
    close = difflib.get_close_matches(name, known, n=_MAX_LISTED, cutoff=0) if len(known) > _MAX_LISTED else known
    listed = ", ".join(close) + (f" and {len(known) - len(close)} more" if len(close) < len(known) else "")
    raise CompdbgError(f"unknown size {text!r}; {call.function} has {listed or 'no sizes'}")


def _own_name(call: Call, name: str) -> str:
    name = name.removesuffix(".size()")
    for each in call.inputs:
        if each.alias and names.is_under(name, each.alias):
            return each.name + name[len(each.alias) :]
    return name


def _tensor(call: Call, name: str) -> Input | None:
    return next((each for each in call.inputs if each.name == name and each.shape is not None), None)


def _expand(run: Run, call: Call, text: str, value: object) -> dict[str, Scalar]:
    targets = variables_named(run, call, text)
    tensor = _tensor(call, _own_name(call, names.canonical(text) or text).removesuffix(".shape"))
    if tensor is None:
        # A log may name a number without giving its value.
        like: dict[str, Scalar] = {
            each.name: {"int": 0, "float": 0.0}.get(each.kind, each.value) for each in call.inputs
        }
        like = (call.values if targets[0] in call.values else state_of(run, call)) | like
        return {name: _check(name, value, like[name]) for name in targets}
    shape = list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if len(shape) != len(targets):
        raise CompdbgError(
            f"{tensor.name} has {len(targets)} dimensions, as in {tensor.shape}, but {len(shape)} sizes were given"
        )
    return {name: _check(name, size, 0) for name, size in zip(targets, shape, strict=True)}


def _check(name: str, value: object, recorded: Scalar) -> Scalar:
    """The value, if it is of a kind that this variable can take."""
    if isinstance(recorded, bool):
        if value not in (True, False):
            raise CompdbgError(f"{name} must be True or False, not {value!r}")
        # torch's own flags are always bools, but a guard on an argument tells 1 from True.
        is_flag = name in ("grad_enabled", "training") or name.endswith(".requires_grad")
        return value if type(value) in (int, float) and not is_flag else bool(value)
    if name.endswith(".dtype"):
        return _dtype(name, value)
    if name.endswith(".device"):
        return "cuda:0" if str(value) == "cuda" else str(value)
    if not isinstance(recorded, int | float):
        if not isinstance(value, str):
            raise CompdbgError(f"{name} was {recorded!r} when recorded, and cannot be set to {value!r}")
        return value
    if isinstance(recorded, float) and isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return float(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise CompdbgError(f"{name} must be a {'whole ' * isinstance(recorded, int)}number, not {value!r}")
    if (names.split(name) or name.endswith(".storage_offset()")) and not 0 <= int(value) <= _MAX_SIZE:
        problem = "negative" if int(value) < 0 else "past 2**63 - 1"
        raise CompdbgError(f"{name} cannot be {problem}, but {value} was given")
    return int(value)


def _dtype(name: str, value: object) -> str:
    short = str(value).removeprefix("torch.")
    short = _DTYPE_ALIASES.get(short, short)
    if short not in _DTYPES and not short.startswith(_DTYPE_FAMILIES):
        raise CompdbgError(f"{name} must be a dtype such as float32 or int64, not {value!r}")
    return f"torch.{short}"
