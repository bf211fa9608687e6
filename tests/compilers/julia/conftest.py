import os
import shutil
import subprocess
from pathlib import Path

import pytest

JULIAS = [each for each in os.environ.get("COMPDBG_JULIAS", "").split() if each]
SKIPPED = pytest.param(None, marks=pytest.mark.skip(reason="needs Julia; `make test-julia` installs it and runs these"))


@pytest.fixture(params=JULIAS or [SKIPPED], ids=lambda path: path and Path(path).parents[1].name)
def julia(request, monkeypatch):
    """Puts one Julia first on the PATH, and gives its version."""
    monkeypatch.setenv("PATH", f"{Path(request.param).parent}{os.pathsep}{os.environ['PATH']}")
    said = subprocess.run([shutil.which("julia"), "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(int(part) for part in said.split()[-1].split(".")[:2])
