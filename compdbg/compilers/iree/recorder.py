"""Compiles an MLIR or ONNX file, and makes a run of what happened."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compdbg.compilers.iree import blame, logs, stages, syntax, tools
from compdbg.compilers.iree import program as programs
from compdbg.compilers.iree import sizes as sizing
from compdbg.compilers.iree.compiling import PATIENCE, Compilation, CompileCommand, compile_text
from compdbg.compilers.iree.program import MlirProgram
from compdbg.compilers.iree.sizes import Size, Sizes
from compdbg.errors import CompdbgError
from compdbg.formats.archive import VALUES, Bundle
from compdbg.formats.privacy.homes import without_home
from compdbg.formats.streams import decoded
from compdbg.model import Cache, Call, Compile, Guard, Input, Run, Symbol, Visit
from compdbg.model.codec import to_json
from compdbg.model.kinds import SymbolReason
from compdbg.process.workers import EndedError, JobError
from compdbg.shapes import names

PROGRAM, SETUP = "iree/program.mlir", "iree/setup.json"
WHOLE = PROGRAM + VALUES
"""The text as it was, where `PROGRAM` lacks its weights or a home folder. Only `values=True` saves it."""
ID = "0"
EXAMPLE = 8

_BYTECODE = b"ML\xefR"
_IMPORT_SECONDS = 600


@dataclass(frozen=True)
class Setup:
    """What a probe needs besides the program's text."""

    file: str
    flags: tuple[str, ...]
    patience: float
    sizes: Sizes
    outcome: str
    stage: str | None
    is_users_text: bool
    """False if the text was made from a binary file, so that there is nothing to patch."""


def record(path: Path, content: bytes, flags: Sequence[str], timeout: float | None) -> Bundle:
    tools.find("iree-compile")
    text, is_users_text = _text_of(path, content)
    program = programs.read(str(path) if is_users_text else f"{path}.mlir", text)
    compiler = CompileCommand(tuple(tools.with_target(flags)), timeout or PATIENCE)
    first = compile_text(compiler, program.bare)
    _check_input(program, first)
    sizes = sizing.find(program)
    failure, op = blame.failure_of(compiler, program, sizes, first) if first.outcome != "ok" else (None, None)
    passes, notes = stages.passes(compiler, program, sizes, first)
    function = (program.function_of(op) if op else None) or next(iter(program.entries), None)
    name = (function.symbol if function else None) or path.stem
    compile = Compile(
        id=ID,
        function=name,
        frame=ID,
        outcome="ok" if first.outcome == "ok" else "unfinished" if first.outcome == "timeout" else "error",
        seconds=first.ended.seconds,
        source=program.source_of(function.location) if function else None,
        backend="iree",
        stages=(stages.input_stage(program, sizes), *passes),
        symbols=tuple(_symbol(program, size) for size in sizes.free),
        guards=_guards(program),
        failure=failure,
    )
    if sizes.free:
        notes.append(
            "The program was compiled, not called: the numbers for its dynamic sizes are only a starting point. "
            "A prediction is for the program as written; a probe writes the sizes into it."
        )
    if not is_users_text:
        notes.append(f"Lines are those of {Path(program.file).name}, the text that IREE makes of {path.name}.")
    run = Run(
        "program",
        calls=(_call(program, sizes, compile),) if sizes.free else (),
        compiles=(compile,),
        caches=(Cache(ID, (ID,)),),
        notes=tuple(notes),
        versions={"iree": tools.version()},
        options={"flags": repr(list(compiler.flags))},
        files={program.file: programs.clipped(program.hidden)},
    )
    flags = compiler.without_outputs().flags
    setup = Setup(program.file, flags, compiler.patience, sizes, first.outcome, first.stage, is_users_text)
    texts = {PROGRAM: without_home(program.hidden), SETUP: without_home(json.dumps(to_json(setup)))}
    texts |= {WHOLE: text} if text != texts[PROGRAM] else {}
    return Bundle(run, {name: each.encode() for name, each in texts.items()})


def example_for(size: Size, wanted: int = EXAMPLE) -> int:
    """The nearest number that the size's declared range allows."""
    return max(min(wanted, size.upper or wanted), size.lower or 0)


def _text_of(path: Path, content: bytes) -> tuple[str, bool]:
    """And whether it is the user's own, and not made from a binary file."""
    if path.suffix.lower() == ".onnx":
        try:
            return tools.call("onnx_import:text_of", str(path.absolute()), limit=_IMPORT_SECONDS), False
        except JobError as error:
            if error.exception == ModuleNotFoundError.__name__:
                raise CompdbgError(
                    f"reading ONNX needs the packages onnx and iree-base-compiler; {tools.INSTALL}"
                ) from None
            raise CompdbgError(f"IREE cannot import {path}: {error}") from None
        except EndedError as end:
            raise CompdbgError(f"IREE cannot import {path}: its importer {end.manner}") from None
    if not content.startswith(_BYTECODE):
        return decoded(content), True
    ended = tools.opt_file(path, "--mlir-print-debuginfo")
    if ended.status != 0:
        said = ended.stderr.strip().partition("\n")[0][:300] or ended.signal or "it gave no reason"
        raise CompdbgError(f"IREE cannot import {path}: {said}")
    return ended.stdout, False


def _check_input(program: MlirProgram, first: Compilation) -> None:
    if first.outcome == "error" and not first.reached_passes:
        error = next(iter(logs.errors(first.output)), None)
        if error is not None and program.module is None:
            raise CompdbgError(f"{program.file} is not valid MLIR: line {error.line}: {error.text}")


def _symbol(program: MlirProgram, size: Size) -> Symbol:
    sources = tuple(names.size(program.names[value], dim) for value, dim in size.places)
    reason: SymbolReason | None = "data" if size.kind == "data" else None
    return Symbol(size.name, sources, size.lower, size.upper, reason=reason, source=size.source, op=size.op)


def _guards(program: MlirProgram) -> tuple[Guard, ...]:
    """The static sizes of the arguments, which a compiled module checks on every call."""
    return tuple(
        Guard(
            f"{name} == {size}",
            "shape",
            ("eq", name, size),
            "input",
            source=program.source_of(value.location),
            cause="static",
        )
        for function in program.entries
        for value in function.blocks()[0].arguments
        for dim, size in enumerate(syntax.shape_of(value.type) or ())
        if size is not None and (name := names.size(program.names[value.name], dim))
    )


def _call(program: MlirProgram, sizes: Sizes, compile: Compile) -> Call:
    """Nothing is called. This stands for a call, so that each size has a field and a number to start from."""
    examples = {place: example_for(size) for size in sizes.free for place in size.places}
    arguments = [value.name for function in program.entries for value in function.blocks()[0].arguments]
    inside = [value for size in sizes.free if size.kind == "data" for value, _ in size.places]
    inputs = [
        Input(
            program.names[name],
            "tensor",
            tuple(examples.get((name, dim), EXAMPLE) if size is None else size for dim, size in enumerate(shape)),
            dtype=syntax.element_of(program.values[name].type),
        )
        for name in dict.fromkeys((*arguments, *inside))
        if (shape := syntax.shape_of(program.values[name].type)) is not None
    ]
    return Call(
        number=1,
        function=compile.function,
        inputs=tuple(inputs),
        values={names.size(each.name, dim): size for each in inputs for dim, size in enumerate(each.shape or ())},
        outcome="error" if compile.failure else "compile",
        compile=ID,
        visits=(Visit(ID, ID, direct=True),),
        rebuilt=True,
    )
