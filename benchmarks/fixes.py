"""Applies every verified fix of each program, and has plain Python and torch judge it.

python -m benchmarks.fixes [FOLDER_OR_PROGRAM ...]
"""

import json
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.cases import FOLDERS
from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.fix.advise import advise
from compdbg.compilers.pytorch.runner import pool
from compdbg.compilers.pytorch.runner.command import scripting
from compdbg.compilers.pytorch.runner.command.journals import Journals
from compdbg.compilers.pytorch.runner.launch import Launch
from compdbg.errors import CompdbgError
from compdbg.model.options import ReplayOptions
from compdbg.process import kernel_cache
from tests.compilers.pytorch.fix import plain_run
from tests.compilers.pytorch.fix.support import flaw

TARGET = 0.9


def attempt(program: Path, check: bool, folder: Path) -> tuple[str, list[bool], str]:
    """What came of it in a word, whether each verified fix holds, and the details.

    The recording is made in a fork of a warm worker, to spare importing torch.
    """
    path = Path(shutil.copy(program, folder))
    process = pool.clean_process()
    recorded, _ = scripting._record_in(process, Journals(process.folder), Launch(str(path)), False, check)
    run, code = diagnose(recorded.run), recorded.program
    if code is None:
        return "no fix", [], "no call was recorded"
    try:
        fixes, note = advise(run, code, ReplayOptions()), ""
        if fixes.why_none not in ("not_needed", "no_known_cure") and not any(fix.verified for fix in fixes):
            again, note = advise(run, code, ReplayOptions(rerun=True)), "with --rerun: "
            fixes = again if again or not fixes else fixes
    except CompdbgError as error:
        return "no fix", [], str(error)
    finally:
        pool.release_later(code)
    verified = [fix for fix in fixes if fix.verified and not fix.library_patch]
    if not verified:
        word = "unverified" if fixes else "needs none" if fixes.why_none == "not_needed" and run.findings else "no fix"
        return word, [], f"{note}{fixes}"
    eager, flaws = plain_run.run(path, eager=True), []
    for fix in verified:
        for graphs in ("fxgraph", "aotautograd"):
            shutil.rmtree(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], graphs), ignore_errors=True)
        flaws.append(flaw(fix, path, run.findings, eager))
    lines = [f"{fix.heading}{f'; FALSE: {why}' if why else ''}" for fix, why in zip(verified, flaws, strict=True)]
    lines += [f"{fix.heading}: {fix.doubt}" for fix in fixes if not fix.verified]
    word = "FALSE" if any(flaws) else "workaround" if verified[0].workaround else "cured"
    return word, [why is None for why in flaws], note + "\n".join(lines)


def score(given: Path) -> bool:
    folder = given if given.is_dir() else given.parent
    labels = folder / "expected.json"
    expected = json.loads(labels.read_text()) if labels.exists() else {}
    names = [given.stem] if given.is_file() else list(expected) or sorted(each.stem for each in folder.glob("*.py"))
    words, verdicts = Counter[str](), []
    for name in names:
        started, check = time.perf_counter(), expected.get(name, {}).get("kind") == "wrong_result"
        with tempfile.TemporaryDirectory() as scratch:
            word, holds, text = attempt(folder / f"{name}.py", check, Path(scratch))
        print(f"{name:32} {time.perf_counter() - started:4.0f} s  {word}", *text.split("\n"), sep="\n    ", flush=True)
        words[word] += 1
        verdicts += holds
    print(f"{given.name}, of {len(names)}:", ", ".join(f"{count} {word}" for word, count in words.most_common()))
    print(f"{given.name}: {verdicts.count(False)} of {len(verdicts)} verified fixes are false\n", flush=True)
    return all(verdicts) and words["cured"] + words["workaround"] + words["needs none"] >= TARGET * len(names)


if __name__ == "__main__":
    # Plain runs share the workers' C++ builds. Workers keep no graphs there, so each run can start with none.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(kernel_cache.claim() / "inductor")
    scores = [score(given) for given in [Path(name) for name in sys.argv[1:]] or FOLDERS]
    sys.exit(not all(scores))
