"""Has a worker find specifications for a failed export, writes each into the user's text, and has that text tried."""

import ast
from typing import Any

from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.replay import pool
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.model import Finding, Run
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Fix, Fixes, Rejected, Totals
from compdbg.model.text import listed

_JOBS = "compdbg.compilers.pytorch.fix.exports.jobs"


def advise_export(run: Run, program: Program, finding: Finding, options: ReplayOptions) -> Fixes:
    compile = run.compile_by_id[finding.compile or ""]
    texts = {**run.files, **program.about.texts}
    site = _site(texts, compile.stack[0].file, compile.stack[0].line) if compile.stack else None
    if not program.has_call(compile.call or 0) or site is None:
        why = "Its line is no call of `export` in a file of yours." if program.has_call(compile.call or 0) else _UNKEPT
        return Fixes((), f"No fix could be tried for: {finding.title}\n{why}", (), finding)

    def execute(job: str, *arguments: Any) -> pool.Result:
        task = pool.Task(program, (), f"{_JOBS}:{job}", (compile.call, *arguments), False, options.time_limit(run))
        return pool.execute(task, options.tell, options.cancel)

    found = execute("specifications")
    if found.ending != "done" or isinstance(found.value, str):
        return Fixes((), f"No fix for: {finding.title}\n{found.message or found.value or 'Cancelled.'}", (), finding)
    (file, call), fixes, rejected = site, [], []
    name = file.fresh_name("export_dynamic")
    for specification, pinned in found.value:
        options.tell(f"Trying: {specification}")
        change = file.with_helper(call, specification.helper(name)) + file.with_keywords(
            call, {"dynamic_shapes": None}, name
        )
        (edited,) = patch = patched(texts, change.edits)
        tried, written = execute("trial", edited.new, name, specification), rewritten(patch)
        objection, edges, totals = tried.value if tried.ending == "done" else (tried.message or "cancelled", "", None)
        if objection or written is None:
            rejected.append(Rejected(str(specification), objection or "it would change a magic"))
            continue
        before = Totals(1, 0, round(compile.seconds or 0, 2))
        cost = _cost(pinned, edges)
        fixes.append(
            Fix(
                str(specification),
                change.code,
                cost,
                True,
                written.diff,
                rewrites=written.rewrites,
                before=before,
                after=totals,
            )
        )
    checked = "Each was exported, and compared with eager mode at the edges of its ranges."
    return Fixes(
        fixes, f"Fixes for: {finding.title}\n{checked}" if fixes else f"No fix for: {finding.title}", rejected, finding
    )


_UNKEPT = "The module and its inputs are kept only where the export itself is recorded."


def _cost(pinned: list[str], edges: str) -> str:
    static = f"{listed(pinned)} cannot be dynamic, and " if pinned else ""
    return f"{static}any other size is an error; {edges}"


def _site(texts: dict[str, str], name: str, line: int) -> tuple[SourceFile, ast.Call] | None:
    """Only a call that passes `dynamic_shapes` by its name, or not at all, can do without it."""
    file = SourceFile(name, texts.get(name, ""))
    calls = [
        each
        for each in ast.walk(file.tree)
        if isinstance(each, ast.Call) and each.lineno <= line <= (each.end_lineno or 0)
    ]
    exports = [each for each in calls if ast.unparse(each.func).rpartition(".")[2] == "export" and len(each.args) <= 3]
    return (file, exports[0]) if len(exports) == 1 and all(each.arg for each in exports[0].keywords) else None
