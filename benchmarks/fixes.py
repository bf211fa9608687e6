"""Applies every verified fix of each program, and has plain Python and torch judge it.

python -m benchmarks.fixes [FOLDER_OR_PROGRAM ...]
"""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cases import FOLDERS
from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.fix.advise import advise
from compdbg.compilers.pytorch.replay import pool, scripting
from compdbg.compilers.pytorch.replay.journals import Journals
from compdbg.compilers.pytorch.replay.program.program import Launch
from compdbg.errors import CompdbgError
from compdbg.model.options import ReplayOptions
from compdbg.process import kernel_cache
from tests.compilers.pytorch.fix import plain_run
from tests.compilers.pytorch.fix.support import flaw

TARGET = 0.9


def attempt(program: Path, check: bool, folder: Path, options: ReplayOptions) -> tuple[list[bool], str]:
    """Whether each verified fix holds. The recording is made in a fork of a warm worker, to spare importing torch."""
    path = Path(shutil.copy(program, folder))
    process = pool.clean_process()
    recorded, _ = scripting._record_in(process, Journals(process.folder), Launch(str(path)), False, check)
    run, code = diagnose(recorded.run), recorded.program
    try:
        fixes = advise(run, code, options)
    except CompdbgError as error:
        return [], str(error)
    finally:
        pool.release_later(code)
    verified = [each for each in fixes if each.verified and not each.library_patch]
    if not verified:
        return [], str(fixes)
    eager, flaws = plain_run.run(path, eager=True), []
    for fix in verified:
        for graphs in ("fxgraph", "aotautograd"):
            shutil.rmtree(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], graphs), ignore_errors=True)
        flaws.append(flaw(fix, path, run.findings, eager))
    lines = [f"{fix.summary}{f'; FALSE: {why}' if why else ''}" for fix, why in zip(verified, flaws, strict=True)]
    return [each is None for each in flaws], "\n".join(lines)


def score(given: Path) -> bool:
    folder = given if given.is_dir() else given.parent
    labels = folder / "expected.json"
    expected = json.loads(labels.read_text()) if labels.exists() else {}
    names = [given.stem] if given.is_file() else list(expected) or sorted(each.stem for each in folder.glob("*.py"))
    cured, verdicts = 0, []
    for name in names:
        started, check = time.perf_counter(), expected.get(name, {}).get("kind") == "wrong_result"
        with tempfile.TemporaryDirectory() as scratch:
            holds, text = attempt(folder / f"{name}.py", check, Path(scratch), ReplayOptions())
            if not holds:
                holds, text = attempt(folder / f"{name}.py", check, Path(scratch), ReplayOptions(rerun=True))
                text = f"with --rerun: {text}"
        word = "no fix" if not holds else "cured" if all(holds) else "FALSE"
        print(f"{name:32} {time.perf_counter() - started:4.0f} s  {word}", *text.split("\n"), sep="\n    ", flush=True)
        cured, verdicts = cured + (word == "cured"), verdicts + holds
    print(f"{given.name}: {cured} of {len(names)} cured ({cured / len(names):.0%}; the target is {TARGET:.0%})")
    print(f"{given.name}: {verdicts.count(False)} of {len(verdicts)} verified fixes are false\n", flush=True)
    return all(verdicts) and cured >= TARGET * len(names)


if __name__ == "__main__":
    # Plain runs share the workers' C++ builds. Workers keep no graphs there, so each run can start with none.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(kernel_cache.claim() / "inductor")
    scores = [score(given) for given in [Path(name) for name in sys.argv[1:]] or FOLDERS]
    sys.exit(not all(scores))
