"""Compiles a recorded program with some sizes made concrete."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from compdbg.compilers.iree import blame, logs, syntax
from compdbg.compilers.iree.compiling import Compilation, CompileCommand, compile_text
from compdbg.compilers.iree.inference import Inferred, infer
from compdbg.compilers.iree.pinning import pinned
from compdbg.compilers.iree.program import MlirProgram
from compdbg.compilers.iree.recorder import Setup
from compdbg.compilers.iree.sizes import Sizes, ValueDim
from compdbg.compilers.iree.syntax import Pins
from compdbg.model import Failure
from compdbg.model.kinds import ProbeOutcome
from compdbg.process.children import CancelledError
from compdbg.shapes import names


@dataclass(frozen=True)
class PinnedCompile:
    outcome: ProbeOutcome
    message: str = ""
    program: MlirProgram | None = None
    """With the sizes in it."""
    compilation: Compilation | None = None
    inferred: Inferred = field(default_factory=Inferred)

    @property
    def stage(self) -> str | None:
        return self.compilation.stage if self.compilation else None

    @property
    def summary(self) -> str:
        """What went wrong, in a line."""
        if self.compilation is None or self.outcome == "ok":
            return self.message
        said = "".join(f": {error.text[:120]}" for error in logs.errors(self.compilation.output)[:1])
        return f"{self.outcome}{f' in {self.stage}' * bool(self.stage)}{said}"


@dataclass(frozen=True)
class Prober:
    """The recorded program, and how it was compiled."""

    program: MlirProgram
    setup: Setup
    compiler: CompileCommand
    _checked: dict[object, Inferred] = field(default_factory=dict)

    @property
    def sizes(self) -> Sizes:
        return self.setup.sizes

    @cached_property
    def as_written(self) -> PinnedCompile:
        compiled = compile_text(self.compiler, self.program.bare)
        return PinnedCompile(compiled.outcome, "", self.program, compiled)

    @property
    def reproduces(self) -> bool:
        again = self.as_written.compilation
        return again is not None and (again.outcome, again.stage) == (self.setup.outcome, self.setup.stage)

    def name_of(self, place: ValueDim) -> str:
        return names.size(self.program.names[place[0]], place[1])

    def check(self, pins: Pins) -> Inferred:
        """The shapes at these sizes, or why they are not valid."""
        if self.compiler.cancel is not None and self.compiler.cancel.is_set():
            raise CancelledError
        key = frozenset(pins.items())
        if key not in self._checked:
            self._checked[key] = self._infer(pins)
        return self._checked[key]

    def _infer(self, pins: Pins) -> Inferred:
        for size in self.sizes.free:
            number = pins.get(size.places[0])
            if number is not None and not (size.lower or 0) <= number <= (size.upper or number):
                bounds = f"{size.lower or 0} <= {size.name}" + (f" <= {size.upper}" if size.upper else "")
                return Inferred(problem=f"the program declares {bounds}")
        free = {place for size in self.sizes.free for place in size.places}
        (inferred,) = infer(self.program, [{place: number for place, number in pins.items() if place in free}])
        for (value, dim), number in pins.items():
            found = inferred.shapes[value][dim] if dim < len(inferred.shapes.get(value, ())) else None
            if found not in (None, number):
                return Inferred(problem=f"the other sizes make {self.name_of((value, dim))} {found}, not {number}")
        return inferred if inferred.problem or free.issuperset(pins) else infer(self.program, [pins])[0]

    def try_at(self, pins: Pins) -> PinnedCompile:
        if not pins:
            return self.as_written
        inferred = self.check(pins)
        if inferred.problem:
            return PinnedCompile("invalid", f"The program is not valid at these sizes: {inferred.problem}.")
        program = pinned(self.program, pins, inferred.shapes)
        if program is None:
            return PinnedCompile("unknown", "compdbg found no valid way to write these sizes into the program.")
        compiled = compile_text(self.compiler, program.bare)
        return PinnedCompile(compiled.outcome, "", program, compiled, inferred)

    def failure_in(self, trial: PinnedCompile, pins: Pins) -> Failure | None:
        """In terms of the program as the user wrote it."""
        if trial.program is None or trial.compilation is None or trial.outcome == "ok":
            return None
        failure, op = blame.failure_of(self.compiler, trial.program, Sizes(), trial.compilation)
        line = failure.source.line if failure.source else 0
        own = (each for (at, _), each in self.program.ops_at.items() if op and at == line and each.title == op.title)
        reaching = self.sizes.reaching(written) if (written := next(own, None)) else ()
        still = [
            size
            for size in self.sizes.free
            if size.name in reaching and size.places[0] not in pins and size.kind != "unknown"
        ]
        hints = (f"Make {', '.join(size.name for size in still)} concrete too.",) if still else ()
        return replace(
            failure, source=self.program.source(line), sizes=reaching, hints=(*(failure.hints or ()), *hints)
        )

    def followers(self, trial: PinnedCompile, pins: Pins) -> Mapping[str, int]:
        """The computed sizes that the pins made concrete."""
        found = {}
        for value, dimensions in self.sizes.dimensions.items():
            shape = trial.inferred.shapes.get(value) or syntax.shape_of(self.program.values[value].type) or ()
            for dim, dimension in enumerate(dimensions):
                if (
                    dimension
                    and dimension.name == self.name_of((value, dim))
                    and (value, dim) not in pins
                    and dim < len(shape)
                ):
                    found[dimension.name] = shape[dim]
        return {name: size for name, size in found.items() if size is not None}
