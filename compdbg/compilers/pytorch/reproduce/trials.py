"""Runs candidate scripts: quickly in forks while cutting, and in a new process to be sure."""

import os
import sys
from contextlib import closing

from compdbg.compilers.pytorch.reproduce.goal import Goal, is_met
from compdbg.compilers.pytorch.reproduce.script import Script
from compdbg.compilers.pytorch.runner import pool
from compdbg.process import kernel_cache, serving
from compdbg.process.children import Ended, run_child
from compdbg.process.workers import EndedError, Job, JobError

_JOB = "compdbg.compilers.pytorch.reproduce.job:run_candidate"


class ScriptTrials:
    def __init__(self, goal: Goal, timeout: float) -> None:
        self._goal, self._timeout = goal, timeout
        self._endings: dict[tuple[str, bool], Ended] = {}

    def fails_alike(self, script: Script, hurried: bool) -> bool:
        """`hurried` leaves out the parts of the compiles that should not matter, which only a full run can confirm."""
        return is_met(self._goal, self.in_fork(script, hurried))

    def in_fork(self, script: Script, hurried: bool) -> Ended:
        goal = self._goal
        compiling = goal.kind in ("error", "graph_break") and goal.stage != "runtime"
        key = (script.text, hurried and compiling)
        if key not in self._endings:
            eager_before = 0 if not key[1] else sys.maxsize if goal.stage == "trace" else script.last_call
            skip_codegen = key[1] and goal.stage in ("aot", "lowering") and not (goal.backward and goal.stage != "aot")
            self._endings[key] = self._run(_JOB, script.text, eager_before, skip_codegen)
        return self._endings[key]

    def _run(self, job: Job, *arguments: object) -> Ended:
        with closing(pool.clean_process()) as process:
            try:
                ended: Ended = process.call(job, *arguments, timeout=self._timeout)
            except EndedError as end:
                return Ended(end.status if end.why == "died" else None)
            except JobError as error:
                return Ended(1, stderr=error.traceback)
        return ended

    def in_new_process(self, text: str) -> Ended:
        """As its reader would run it, but with no graph from a cache, and without writing to the user's."""
        return self._run(_run_alone, text, self._timeout)


def _run_alone(text: str, timeout: float) -> Ended:
    """A job, so that the script is confined as the worker is, and shares its built kernels."""
    os.environ.pop("TORCH_LOGS", None)
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=str(kernel_cache.claim() / "inductor"),
        TORCHINDUCTOR_FX_GRAPH_CACHE="0",
        TORCHINDUCTOR_AUTOGRAD_CACHE="0",
        TORCHINDUCTOR_COMPILE_THREADS="1",
    )
    (folder := serving.folder() / "reproducer").mkdir()
    (folder / "reproducer.py").write_text(text, encoding="utf-8")
    os.chdir(folder)
    return run_child([sys.executable, "reproducer.py"], timeout, own_group=False)
