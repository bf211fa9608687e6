"""How many of the cases get a verified fix whose patch applies, and cures the whole program when that is run.

python -m benchmarks.fixes [FOLDER_OR_PROGRAM ...]
"""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.cases import FOLDERS
from compdbg.diagnose import diagnose
from compdbg.whatif import pool, scripting
from compdbg.whatif.advise import advise
from compdbg.whatif.program import Script
from tests.fixing.support import FAULTS, apply

TARGET = 0.8


def attempt(program: Path, kind: str, folder: Path) -> tuple[bool, str]:
    """Every run is a fork of one warm worker, which spares each the import of torch."""
    path = Path(shutil.copy(program, folder))
    script, options = Script(str(path)), (False, kind == "wrong_result", None, False)
    run, code, _ = scripting._record(pool.clean_process(), script, options, keep_worker=True)
    fixes = advise(diagnose(run), code)
    pool.release_later(code)
    if not fixes or not fixes[0].verified or fixes[0].patch is None:
        return False, f"no verified patch\n{fixes}"
    apply(fixes[0].patch, folder)
    run, status = scripting.try_script(script, path.read_text(), check=True)
    remaining = [each.title for each in diagnose(run).findings if each.kind in (*FAULTS, kind)]
    if remaining or status:
        return False, f"{fixes[0].summary}; but the patched program exits with {status} and has {remaining}"
    return True, f"{fixes[0].summary} ({len(fixes)} found, {len(fixes.rejected)} rejected)"


def score(given: Path) -> bool:
    folder = given if given.is_dir() else given.parent
    expected = json.loads((folder / "expected.json").read_text())
    names, cured = list(expected) if given.is_dir() else [given.stem], 0
    for name in names:
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            worked, text = attempt(folder / f"{name}.py", expected[name]["kind"], Path(scratch))
        seconds = time.perf_counter() - started
        print(f"{name:32} {seconds:4.0f} s  {'cured' if worked else 'MISSED'}: {text}", flush=True)
        cured += worked
    print(f"{given.name}: {cured} of {len(names)} cured ({cured / len(names):.0%}; the target is {TARGET:.0%})\n")
    return cured >= TARGET * len(names)


if __name__ == "__main__":
    scores = [score(given) for given in [Path(name) for name in sys.argv[1:]] or FOLDERS]
    sys.exit(not all(scores))
