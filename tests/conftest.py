import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from compdbg.process import confinement

# Where this is set, torch raises for some things that it only warns its users of.
os.environ.pop("CI", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def confinable(tmp_path_factory):
    """Where the system cannot confine a worker, the tests of confinement skip, and the others run theirs unconfined."""
    command = confinement.confined([sys.executable, "-c", ""], str(tmp_path_factory.mktemp("confined")))
    can = subprocess.run(command, capture_output=True, check=False).returncode == 0
    with pytest.MonkeyPatch.context() as patch:
        if not can:
            patch.setenv(confinement.SETTING, "none")
        yield can


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """No test sees the compiles of another."""
    yield
    if "torch._dynamo" in sys.modules:
        sys.modules["torch._dynamo"].reset()


@pytest.fixture
def no_disk_cache():
    """Every stage runs, while the slow C++ builds stay cached."""
    import torch._functorch.config
    import torch._inductor.config

    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


@pytest.fixture
def shared():
    """The folder of other people's logs and reports, which are not part of this project."""
    folder = os.environ.get("COMPDBG_SHARED")
    if not folder:
        pytest.skip("COMPDBG_SHARED does not name the folder of third-party logs and reports")
    return Path(folder)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The current folder, which no repository encloses."""
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.chdir(tmp_path)
    return tmp_path.resolve()
