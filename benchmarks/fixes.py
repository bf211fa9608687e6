"""How many of the cases get a verified fix whose patch applies, and cures the whole program when that is run.

python -m benchmarks.fixes [NAME ...]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from compdbg.diagnose import diagnose
from compdbg.whatif import pool, scripting
from compdbg.whatif.advise import advise
from compdbg.whatif.program import Script
from tests.fixing.support import FAULTS, apply
from tests.support import EXPECTED, PROGRAMS

TARGET = 0.8


def attempt(name: str, kind: str, folder: Path) -> tuple[bool, str]:
    """Every run is a fork of one warm worker, which spares each the import of torch."""
    path = Path(shutil.copy(PROGRAMS / f"{name}.py", folder))
    script, options = Script(str(path)), (False, kind == "wrong_result", None, False)
    run, program, _ = scripting._record(pool.clean_process(), script, options, keep_worker=True)
    fixes = advise(diagnose(run), program)
    pool.release_later(program)
    if not fixes or not fixes[0].verified or fixes[0].patch is None:
        return False, f"no verified patch\n{fixes}"
    apply(fixes[0].patch, folder)
    run, status = scripting.try_script(script, path.read_text(), check=True)
    remaining = [each.title for each in diagnose(run).findings if each.kind in (*FAULTS, kind)]
    if remaining or status:
        return False, f"{fixes[0].summary}; but the patched program exits with {status} and has {remaining}"
    return True, f"{fixes[0].summary} ({len(fixes)} found, {len(fixes.rejected)} rejected)"


def main(kinds: dict[str, str]) -> int:
    cured = 0
    for name, kind in kinds.items():
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            worked, text = attempt(name, kind, Path(folder))
        print(
            f"{name:28} {time.perf_counter() - started:4.0f} s  {'cured' if worked else 'MISSED'}: {text}", flush=True
        )
        cured += worked
    print(f"{cured} of {len(kinds)} cured ({cured / len(kinds):.0%}; the target is {TARGET:.0%})")
    return int(cured < TARGET * len(kinds))


if __name__ == "__main__":
    sys.exit(main({name: EXPECTED[name]["kind"] for name in sys.argv[1:] or EXPECTED}))
