"""Tries whether torch alone can compile here, in a new process with an empty cache."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

_SECONDS = 300
_PROGRAM = "import torch; torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device={!r}))"


def trial_compiles() -> Iterator[tuple[str, str | None]]:
    """Each device that there is, with what torch printed if it failed there."""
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
    return (done.stderr or f"it ended with status {done.returncode}") if done.returncode else None
