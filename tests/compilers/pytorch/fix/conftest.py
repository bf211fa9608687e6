import os

import pytest


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "model.py"


@pytest.fixture
def install(script, monkeypatch):
    """Makes a module an installed library of the processes that the test starts."""

    def installed(name, text):
        (packages := script.parent / "site-packages").mkdir()
        (packages / f"{name}-1.0.dist-info").mkdir()
        (packages / f"{name}.py").write_text(text)
        monkeypatch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)

    return installed
