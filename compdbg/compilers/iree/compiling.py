"""Runs `iree-compile` once, and says how it ended."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Event

from compdbg.compilers.iree import logs, tools
from compdbg.compilers.iree.program import FILE
from compdbg.errors import CompdbgError
from compdbg.model.kinds import ProbeOutcome
from compdbg.process.children import Ended, run_child

PATIENCE = 60.0
"""How many seconds one pass may take before it counts as a hang."""
SERIAL = "--mlir-disable-threading"

# Two short lines for each pass tell which one is running when the process dies or hangs. The generic form
# is printed without verifying the op, and so is safe even for IR that a failed pass left broken.
_TRACKING = (
    *("--mlir-print-ir-before-all", "--mlir-print-ir-after-all", "--mlir-print-skip-regions"),
    *("--mlir-print-op-generic", "--mlir-print-local-scope"),
)
_WRITES = re.compile(r"--?(?:o(?:=|$)|[\w-]*(?:dump-|output-path|export-parameters|reproducer|tree-dir))")
_TAKES_PATH = re.compile(r"-(?:o|to|path|file|dir|parameters|crash-reproducer)$")
_BAD_FLAG = re.compile(
    r"^\S*iree-compile\S*: (Unknown command line argument .*?\.|for the .*|Too many positional.*)", re.MULTILINE
)


@dataclass(frozen=True)
class CompileCommand:
    flags: tuple[str, ...]
    patience: float = PATIENCE
    cancel: Event | None = None

    def without_outputs(self) -> "CompileCommand":
        """For further runs, which must not overwrite the files that the user asked for."""
        kept, words = [], iter(self.flags)
        for flag in words:
            if not _WRITES.match(flag):
                kept.append(flag)
            elif "=" not in flag and _TAKES_PATH.search(flag):
                next(words, None)
        return replace(self, flags=tuple(kept))


@dataclass(frozen=True)
class Compilation:
    outcome: ProbeOutcome
    stage: str | None
    """The pass that failed, or that was running; None before the first."""
    output: str
    """What it printed of its own accord."""
    ended: Ended

    @property
    def reached_passes(self) -> bool:
        return "IR Dump " in self.ended.stderr


def compile_text(compiler: CompileCommand, text: str) -> Compilation:
    ended = invoke(compiler, text, _TRACKING)
    if ended.signal and SERIAL not in compiler.flags:
        # Other threads were in passes too, so only a run without them shows which one it was.
        alone = invoke(compiler.without_outputs(), text, (*_TRACKING, SERIAL))
        ended = alone if alone.signal else ended
    output = re.sub(rf'{logs.HEADER.pattern}\n(?:".*\n)?\n*', "", ended.stderr, flags=re.MULTILINE)
    if ended.status == 1 and (bad := _BAD_FLAG.search(output)):
        raise CompdbgError(f"iree-compile rejects a flag: {bad[1]}")
    if ended.status == 0:
        return Compilation("ok", None, output, ended)
    outcome: ProbeOutcome = (
        "timeout" if ended.status is None else "crash" if ended.signal or "Stack dump" in output else "error"
    )
    stage = logs.failed_pass(ended.stderr) if outcome == "error" else None
    return Compilation(outcome, stage or _running_pass(ended.stderr), output, ended)


def invoke(compiler: CompileCommand, text: str, printing: Sequence[str], total: float | None = None) -> Ended:
    """`printing` are flags that make it print more. `total` limits the whole run, instead of each pass."""
    given = {flag.lstrip("-").partition("=")[0] for flag in compiler.flags}
    ours = [flag for flag in (*printing, *tools.ELIDED) if flag.lstrip("-").partition("=")[0] not in given]
    with tools.scratch_file(text) as path:
        output = [] if "o" in given else ["-o", os.devnull]
        command = [tools.find("iree-compile"), str(path), *compiler.flags, *ours, *output]
        ended = run_child(command, total or compiler.patience, per_silence=total is None, cancel=compiler.cancel)
    return replace(ended, stderr=ended.stderr.replace(str(path), FILE))


def _running_pass(printed: str) -> str | None:
    """The last that began and did not end. One that breaks the IR ends as failed, and so is not among them."""
    running: list[str] = []
    for header in logs.HEADER.finditer(printed):
        name = header["name"] or header["type"]
        if header["when"] == "Before":
            running.append(name)
        elif name in running:
            del running[len(running) - 1 - running[::-1].index(name)]
    return running[-1] if running else None
