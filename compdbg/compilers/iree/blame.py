"""Turns a compile that did not end well into a failure: the pass, the user's op and line, and the sizes at it."""

from dataclasses import replace

from compdbg.compilers.iree import causes, logs, syntax, tools, weights
from compdbg.compilers.iree.compiling import Compilation, CompileCommand, compile_text
from compdbg.compilers.iree.graphs import node_name
from compdbg.compilers.iree.program import FILE, MlirProgram, clipped
from compdbg.compilers.iree.sizes import Sizes
from compdbg.compilers.iree.syntax import Op
from compdbg.model import Failure
from compdbg.search.minimizing import bisect

_SEARCH_SECONDS = 60.0
_SEARCH_PATIENCE = 10.0


def failure_of(
    compiler: CompileCommand, program: MlirProgram, sizes: Sizes, failed: Compilation, search: bool = True
) -> tuple[Failure, Op | None]:
    """With the op at fault. Where IREE names none, `search` compiles parts of the program to find it."""
    if program.has_weights:
        failed = replace(failed, output=weights.without_numbers(failed.output))
    error = next(iter(logs.errors(failed.output)), None) if failed.outcome == "error" else None
    located = error is not None and error.file == FILE
    named = program.ops_at.get((error.line, error.column)) if error and located else None
    is_exact = named is not None and not named.is_function and named.name != "builtin.module"
    found = None if is_exact or not search else _first_failing_op(compiler, program, failed)
    op = found or (named if is_exact else None)
    source = program.source_of(op.location) if op else program.source(error.line) if error and located else None
    failure = _described(compiler, failed, error, op)
    origin = program.origin_of(source.line) if source else None
    searched = (
        f" It names no op, but the program fails so once it includes `{found.title}`, and not before." if found else ""
    )
    reaching = sizes.reaching(op) if op else ()
    return replace(
        failure,
        stage=failed.stage or failure.stage or (None if failed.reached_passes else "input"),
        op=op.title if op else failure.op,
        node=node_name(program, op) if op else None,
        source=source,
        related=(origin,) if origin else (),
        sizes=reaching,
        detail=(failure.detail or "") + searched,
        hints=(*(failure.hints or ()), *_hints(sizes, reaching, op)),
        traceback=clipped(failed.output.replace(FILE, program.file), 600)[:100_000].strip() or None,
    ), op


def _described(compiler: CompileCommand, failed: Compilation, error: logs.Diagnostic | None, op: Op | None) -> Failure:
    where = f"The pass {failed.stage}" if failed.stage else "iree-compile"
    if failed.outcome == "timeout":
        return Failure(
            f"{where} did not finish within {compiler.patience:g} s.",
            kind="crash",
            exception="timeout",
            detail="The compiler hangs, or is very slow, so it was stopped.",
            hints=("If the program is just large, allow each pass more time, as with `--timeout=600`.",),
        )
    if failed.outcome == "crash" and (crash := logs.crash(failed.output, failed.ended.signal)):
        return replace(crash, hints=())
    if error is not None:
        return Failure(error.text, detail=causes.diagnosed(error.text, op.title if op else error.op, error.op))
    if said := clipped(failed.output.strip(), 600):
        return Failure("\n".join(said.split("\n")[:6]), detail=f"{where} failed.")
    return Failure(f"{where} failed with exit status {failed.ended.status}, and printed nothing.", detail=causes.SILENT)


def _hints(sizes: Sizes, reaching: tuple[str, ...], op: Op | None) -> tuple[str, ...]:
    if reaching or (op is None and sizes.free):
        return ("Make sizes concrete; `advise` tries that, and finds the fewest that will do.",)
    return ()


def _first_failing_op(compiler: CompileCommand, program: MlirProgram, failed: Compilation) -> Op | None:
    """Bisects for the shortest beginning of the program that fails in the same way and the same pass."""
    whole = tools.opt(program.bare, *tools.GENERIC, "--mlir-print-debuginfo", cancel=compiler.cancel).stdout
    patience = min(compiler.patience, _SEARCH_PATIENCE) if failed.outcome == "timeout" else compiler.patience
    quiet = replace(compiler.without_outputs(), patience=patience)
    ops = [op for function in program.entries if len(function.blocks()) == 1 for op in function.blocks()[0].ops[:-1]]

    def fails(count: int) -> bool:
        tried = compile_text(quiet, _beginning(program, whole, count))
        return (tried.outcome, tried.stage) == (failed.outcome, failed.stage)

    if not (whole and ops and failed.reached_passes) or fails(0):
        return None
    good, bad = bisect(0, len(ops), fails, _SEARCH_SECONDS)
    # The whole program was only tried with its own `return`, which may be what fails.
    return ops[bad - 1] if bad - good == 1 and (bad < len(ops) or fails(bad)) else None


def _beginning(program: MlirProgram, generic: str, count: int) -> str:
    """The first ops of the public functions, which return all that they leave unused, so that no pass drops an op."""
    whole = replace(program, module=tools.parse(generic))
    for function in (each for each in whole.entries if len(each.blocks()) == 1):
        (body,) = function.blocks()
        *ops, last = body.ops
        kept, count = ops[:count], max(0, count - len(ops))
        used = {value.name for op in kept if op.results for inner in op.walk() for value in inner.operands}
        unused = [value for op in kept if op.operands for value in op.results if value.name not in used]
        body.ops = [*kept, replace(last, operands=[each for each in unused if syntax.shape_of(each.type) is not None])]
        function.properties.pop("res_attrs", None)
    assert whole.module is not None
    return syntax.write(whole.module) + syntax.resources_of(program.text)
