"""How many of the cases get a verified fix whose patch applies, and cures the whole program when that is run.

python -m benchmarks.fixes [NAME ...]
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.fixing.support import advise_and_apply
from tests.support import EXPECTED

TARGET = 0.8


def main(names: list[str]) -> int:
    cured = 0
    for name in names:
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            answer, remaining = advise_and_apply(name, Path(folder))
        verdict = "no fix" if remaining is None else f"still {remaining[0]['title']}" if remaining else "cured"
        best = answer["fixes"][0]["summary"] if answer["fixes"] else answer["message"].splitlines()[-1]
        counts = f"{len(answer['fixes'])} found, {len(answer['rejected'])} rejected"
        print(f"{name:28} {time.perf_counter() - started:4.0f} s  {counts}  {verdict}: {best}", flush=True)
        cured += verdict == "cured"
    print(f"{cured} of {len(names)} cured ({cured / len(names):.0%}; the target is {TARGET:.0%})")
    return int(cured < TARGET * len(names))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(EXPECTED)))
