"""Tries whether torch alone can compile here, in a new process with an empty cache."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from compdbg.compilers.pytorch.logs.pasted import read_pasted

_SECONDS = 300
_PROGRAM = "import torch; torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device={!r}))"


def trial_compiles() -> Iterator[tuple[str, str | None]]:
    """Each device that there is, with what went wrong on it."""
    if importlib.util.find_spec("torch") is None:
        return
    import torch

    for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
        yield device, _trouble_on(device)


def _trouble_on(device: str) -> str | None:
    with tempfile.TemporaryDirectory() as cache:
        # With one of these set, a compile that fails would pass.
        switches = {"TORCHDYNAMO_DISABLE": "0", "TORCH_COMPILE_DISABLE": "0", "TORCHDYNAMO_SUPPRESS_ERRORS": ""}
        env = os.environ | switches | {"TORCHINDUCTOR_CACHE_DIR": cache}
        command = [sys.executable, "-c", _PROGRAM.format(device)]
        try:
            done = subprocess.run(
                command, env=env, cwd=cache, capture_output=True, errors="replace", timeout=_SECONDS, check=False
            )
        except subprocess.TimeoutExpired:
            return f"it took more than {_SECONDS} seconds"
    if not done.returncode:
        return None
    lines = done.stderr.splitlines()
    if (run := read_pasted(lines)) and run.findings:
        found = run.findings[0]
        return " ".join([found.explanation, *found.hints, f"({found.message.splitlines()[0]})"])
    return lines[-1] if lines else f"it ended with status {done.returncode}"
