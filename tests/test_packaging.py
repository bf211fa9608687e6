"""compdbg installs from a wheel and from git, beside the torch that is already there."""

import json
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import PROGRAMS

ROOT = Path(__file__).parents[1]


def test_any_supported_torch_meets_the_requirement():
    (torch,) = [each for each in map(Requirement, metadata.requires("compdbg")) if each.name == "torch"]
    assert all(version in torch.specifier for version in ("2.8.0", "2.13.0+cpu", "2.14.1+cu130", "2.20.0"))


def from_wheel(folder):
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder / "dist", folder / "clone"], check=True)
    return next((folder / "dist").glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize("source", [from_wheel, lambda folder: f"git+{ROOT.as_uri()}"], ids=["wheel", "git"])
def test_an_installed_compdbg_reports_from_outside_the_checkout(source, tmp_path):
    home = tmp_path / "environment"
    venv.create(home, with_pip=True)
    packages = next(home.glob("lib/*/site-packages"))
    # The dependencies are borrowed, not the editable install: a .pth file within a borrowed folder is not read.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run(
        [home / "bin/pip", "install", "--quiet", "--force-reinstall", "--no-deps", source(tmp_path)], check=True
    )

    def compdbg(*arguments):
        return subprocess.check_output([home / "bin/compdbg", *arguments], cwd=tmp_path, text=True)

    compdbg("export", PROGRAMS / "area_upsample.py", "-o", "bug.compdbg")
    compdbg("export", "bug.compdbg", "-o", "bug.html")
    answer = json.loads(compdbg("report", PROGRAMS / "area_upsample.py", "--json"))

    assert answer["findings"][0]["values"] == {"window_size": 4}
    assert list((packages / "compdbg/compilers/julia").glob("*.jl"))
    assert (tmp_path / "bug.html").stat().st_size > 100_000
    assert (home / "share/jupyter/labextensions/compdbg/package.json").is_file()
