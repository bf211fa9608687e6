"""Runs each failing program in a fresh process, and compares its first finding with the model-labelled expectation.

python -m benchmarks.cases [FOLDER ...]
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

PROGRAMS = Path(__file__).parents[1] / "tests" / "programs"
FOLDERS = (
    PROGRAMS,
    *(PROGRAMS / name for name in ("reported", "dynamic", "stateful", "explained", "unseen", "around")),
    *sorted((PROGRAMS / "drawn").iterdir()),
)


def first_finding(program: Path, check: bool, is_slow: bool = False) -> dict[str, Any]:
    # Every stage has to run, while the slow C++ builds may stay cached. Some faults lie in those caches themselves.
    caches = {} if check or is_slow else {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
    command = [sys.executable, "-m", "compdbg", "report", str(program), "--json", *(["--check"] if check else [])]
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | caches)
    findings = json.loads(done.stdout)["findings"] if done.returncode == 0 else []
    return findings[0] if findings else {}


def misses(finding: dict[str, Any], expected: dict[str, Any]) -> list[str]:
    found = {**finding, "line": (finding.get("source") or {}).get("text")}
    right = {
        "kind": [expected["kind"]],
        "stage": [expected["stage"], *expected.get("also", ())],
        "line": expected["lines"] or [None],
    }
    return [f"{key} is {found.get(key)!r}, not {right[key][0]!r}" for key in right if found.get(key) not in right[key]]


def main() -> None:
    for folder in [Path(name) for name in sys.argv[1:]] or FOLDERS:
        cases = json.loads((folder / "expected.json").read_text())
        score = 0
        for name, expected in cases.items():
            kind = expected["kind"]
            wrong = misses(
                first_finding(folder / f"{name}.py", kind == "wrong_result", kind == "slow_compile"), expected
            )
            score += not wrong
            print(f"{name:34}{'; '.join(wrong) or 'right'}", flush=True)
        print(f"{folder.name}: {score} of {len(cases)} have the right kind, stage and line\n")


if __name__ == "__main__":
    main()
