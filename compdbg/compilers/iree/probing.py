"""`probe`, `explore` and `advise` for an IREE recording: the user's names and ranges in, the model's answers out."""

import json
import numbers
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.iree import advising, exploring, syntax, weights
from compdbg.compilers.iree import program as programs
from compdbg.compilers.iree.compiling import CompileCommand
from compdbg.compilers.iree.recorder import ID, PROGRAM, SETUP, WHOLE, Setup
from compdbg.compilers.iree.sizes import ValueDim
from compdbg.compilers.iree.trials import Prober
from compdbg.errors import CompdbgError
from compdbg.model import Compile, Run
from compdbg.model.codec import from_json
from compdbg.model.compiler import Attachments, KeptProgram
from compdbg.model.fault import is_as_recorded
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Fixes
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.sizemap import SizeMap, checked_sizes
from compdbg.process.children import CancelledError
from compdbg.search.axes import side_of
from compdbg.shapes import Scalar, names

_MAX_SIZE = 2**63 - 1
_MAX_LISTED = 24


class KeptMlir(KeptProgram):
    honours = ("function", "mode", "limit", "timeout", "progress", "cancel")

    def __init__(self, run: Run, attachments: Attachments) -> None:
        super().__init__(attachments, "This recording holds no program to compile; give the .mlir file instead.")
        self._is_whole = bool({PROGRAM, SETUP} <= set(attachments) and run.compiles)

    def refusal(self) -> str | None:
        return None if self._is_whole else super().refusal()

    def probe(self, run: Run, sizes: Mapping[str, object], options: ReplayOptions) -> Outcome:
        prober, mode, progress = self._prober(run, options), options.mode, options.progress
        pins = _pins(prober, sizes)
        started, recorded = time.monotonic(), run.compiles[0]
        if progress:
            progress("Compiling")
        try:
            if mode == "static":
                pins = next(advising.valid_pins(prober, prober.sizes.free, pins), pins)
            trial = prober.try_at(pins)
            failure, verified = prober.failure_in(trial, pins), prober.reproduces
        except CancelledError:
            return Outcome("unknown", function=recorded.function, mode=mode, message="Cancelled.")
        tied = {place for size in prober.sizes.free for place in size.places[1:]}
        given: dict[str, Scalar] = {
            prober.name_of(place): number for place, number in pins.items() if place not in tied
        }
        symbols = tuple(symbol for symbol in recorded.symbols if symbol.name not in given)
        compile = Compile(ID, recorded.function, outcome="error", symbols=symbols, example=given, failure=failure)
        findings = diagnose(Run("program", compiles=(compile,))).findings
        followers = [f"{name} = {size}" for name, size in prober.followers(trial, pins).items()][:6]
        said = (
            trial.message or ("It compiles; the module was not run." if trial.outcome == "ok" else ""),
            f"It follows that {', '.join(followers)}." if followers else "",
            f"Still dynamic: {', '.join(symbol.name for symbol in symbols[:6])}."
            if symbols and trial.compilation
            else "",
            "Its weights are made up, since the bundle holds none." if self._lacks_weights() else "",
            "" if verified else "As written, the program does not end here as it did in the recording.",
        )
        return Outcome(
            outcome=trial.outcome,
            same_as_recorded=is_as_recorded(findings, run.findings) if trial.compilation else None,
            findings=tuple(replace(finding, compile=None, compiles=(), node=None) for finding in findings),
            verified=verified,
            function=recorded.function,
            sizes=given,
            mode=mode,
            depth=(trial.compilation.stage or "the compiled module")
            if trial.compilation and trial.compilation.reached_passes
            else None,
            message=" ".join(filter(None, said)),
            seconds=time.monotonic() - started,
            compiles=int(trial.compilation is not None),
        )

    def explore(self, run: Run, ranges: Mapping[str, object], options: ReplayOptions) -> SizeMap:
        prober = self._prober(run, options)
        given = ranges.items() if isinstance(ranges, Mapping) else ()
        sides = {name: side_of(name, value) for name, value in given if isinstance(value, range | list)}
        if not sides:
            raise CompdbgError("explore needs a range for at least one size, such as {'x.size(0)': range(1, 65)}")
        fixed = _pins(prober, {name: value for name, value in given if name not in sides})
        axes: list[exploring.Axis] = []
        for name, span in sides.items():
            _pins(prober, {name: span[-1]})
            places = tuple(_pins(prober, {name: span[0]}))
            if not places or places[0] in fixed or any(places == axis.places for axis in axes):
                raise CompdbgError(f"{name} {'is given twice' if places else 'is not dynamic'}")
            axes.append(exploring.Axis(prober.name_of(places[0]), places, span))
        return exploring.explore(prober, axes, fixed, run.compiles[0].function, options.limit, options.progress)

    def advise(self, run: Run, options: ReplayOptions) -> Fixes:
        return advising.advise(self._prober(run, options), run.compiles[0].failure, options.progress)

    def _lacks_weights(self) -> bool:
        held = self._attachments
        return WHOLE not in held and weights.GAP.encode() in held[PROGRAM]

    def _prober(self, run: Run, options: ReplayOptions) -> Prober:
        function = options.function
        try:
            held = self._attachments
            setup = from_json(json.loads(held[SETUP]), Setup)
            text = held[WHOLE].decode() if WHOLE in held else weights.filled(held[PROGRAM].decode())
            program = programs.read(next(iter(run.files), setup.file), text)
        except ValueError as error:
            raise CompdbgError(f"the program in this recording is damaged: {error}") from None
        if not set(setup.sizes.dimensions) <= set(program.values):
            raise CompdbgError("this version of IREE cannot read the recorded program; record the file again")
        known = [op.symbol or "" for op in program.functions]
        if function is not None and function not in known:
            raise CompdbgError(f"{function!r} is not a function of the program; choose from {', '.join(known)}")
        if function is not None and [op.symbol for op in program.entries] != [function]:
            raise CompdbgError(
                f"IREE compiles all of a program's functions together, so it cannot try {function} alone"
            )
        flags = tuple(re.sub(r"(?<![^=])~(?=/)", lambda _: os.path.expanduser("~"), flag) for flag in setup.flags)
        return Prober(program, setup, CompileCommand(flags, options.timeout or setup.patience, options.cancel))


def _pins(prober: Prober, sizes: Mapping[str, object]) -> dict[ValueDim, int]:
    """Any dimension of any value may be named. One that is another's size sets that size."""
    free = {size.name: size for size in prober.sizes.free}
    pins: dict[ValueDim, int] = {}
    for text, given in checked_sizes(sizes).items():
        for (value, dim), number in _expanded(prober, str(text), given).items():
            name = prober.name_of((value, dim))
            if (
                isinstance(number, bool)
                or not isinstance(number, numbers.Integral)
                or not 0 <= int(number) <= _MAX_SIZE
            ):
                raise CompdbgError(f"{name} must be a whole number from 0 to 2**63 - 1, not {number!r}")
            written = (syntax.shape_of(prober.program.values[value].type) or ())[dim]
            if written not in (None, number):
                raise CompdbgError(f"{name} is {written} in the program; only a `?` can be set")
            if written is None and (dimension := prober.sizes.dimensions[value][dim]):
                size = free.get(dimension.name)
                for place in size.places if size else [(value, dim)]:
                    if pins.setdefault(place, int(number)) != number:
                        raise CompdbgError(f"{prober.name_of(place)} is given twice, as {pins[place]} and as {number}")
    return pins


def _expanded(prober: Prober, text: str, given: object) -> dict[ValueDim, object]:
    name = (names.canonical(text.lstrip("%")) or text).removesuffix(".shape").removesuffix(".size()")
    tensor, kind, dim = names.split(name) or (name, "size", None)
    value = next((value for value, own in prober.program.names.items() if own == tensor), "")
    shape = syntax.shape_of(prober.program.values[value].type) if value else None
    if shape is None or kind != "size":
        known = ", ".join(size.name for size in prober.sizes.free[:_MAX_LISTED])
        raise CompdbgError(f"unknown size {text!r}; the program has {known or 'no dynamic sizes'}")
    if dim is not None:
        if not -len(shape) <= dim < len(shape):
            raise CompdbgError(f"{name} does not exist: {tensor} has {len(shape)} dimensions")
        return {(value, dim % len(shape)): given}
    whole = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if len(whole) != len(shape):
        raise CompdbgError(f"{tensor} has {len(shape)} dimensions, but {len(whole)} sizes were given")
    return {(value, index): size for index, size in enumerate(whole)}
