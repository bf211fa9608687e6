"""Runs candidate scripts: quickly in forks while cutting, and in a new process to be sure."""

import os
import subprocess
import sys
from contextlib import closing

from compdbg.compilers.pytorch.replay import pool
from compdbg.compilers.pytorch.reproduce.goal import Ending, Goal, is_met
from compdbg.compilers.pytorch.reproduce.script import Script
from compdbg.process import kernel_cache, serving
from compdbg.process.workers import EndedError, JobError

_JOB = "compdbg.compilers.pytorch.reproduce.job:run_candidate"


class Trials:
    def __init__(self, goal: Goal, timeout: float) -> None:
        self._goal, self._timeout = goal, timeout
        self._endings: dict[tuple[str, bool], Ending] = {}

    def fails_alike(self, script: Script, hurried: bool) -> bool:
        """`hurried` leaves out the parts of the compiles that should not matter, which only a full run can confirm."""
        return is_met(self._goal, self.in_fork(script, hurried))

    def in_fork(self, script: Script, hurried: bool) -> Ending:
        goal = self._goal
        compiling = goal.kind in ("error", "graph_break") and goal.stage != "runtime"
        key = (script.text, hurried and compiling)
        if key not in self._endings:
            eager_before = 0 if not key[1] else sys.maxsize if goal.stage == "trace" else script.last_call
            skip_codegen = key[1] and goal.stage in ("aot", "lowering") and not (goal.backward and goal.stage != "aot")
            self._endings[key] = self._run(script.text, eager_before, skip_codegen)
        return self._endings[key]

    def _run(self, *arguments: object) -> Ending:
        process = pool.clean_process()
        try:
            return Ending(*process.call(_JOB, *arguments, timeout=self._timeout))
        except EndedError as end:
            return Ending(end.status if end.why == "died" else None, "")
        except JobError as error:
            return Ending(1, error.traceback)
        finally:
            process.close()

    def in_new_process(self, text: str) -> Ending:
        """As its reader would run it, but with no graph from a cache, and without writing to the user's."""
        with closing(pool.clean_process()) as process:
            try:
                return Ending(*process.call(_run_alone, text, timeout=self._timeout))
            except EndedError:
                return Ending(None, "")


def _run_alone(text: str) -> tuple[int, str]:
    """A job, so that the script is confined as the worker is, and shares its built kernels."""
    environment = {name: value for name, value in os.environ.items() if name != "TORCH_LOGS"}
    environment.update(
        TORCHINDUCTOR_CACHE_DIR=str(kernel_cache.claim() / "inductor"),
        TORCHINDUCTOR_FX_GRAPH_CACHE="0",
        TORCHINDUCTOR_AUTOGRAD_CACHE="0",
        TORCHINDUCTOR_COMPILE_THREADS="1",
    )
    (folder := serving.folder() / "reproducer").mkdir()
    (folder / "reproducer.py").write_text(text, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "reproducer.py"], cwd=folder, env=environment, capture_output=True, check=False
    )
    return done.returncode, done.stderr.decode("utf-8", "replace")
