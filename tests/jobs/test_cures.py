"""Whole jobs, which `advise --all --apply` has to end with no handwork. Their own judge uses plain torch."""

import sys

import pytest

from tests.cli.support import launch

NEEDS = {"finetune": ("accelerate", "peft"), "research": (), "export": ()}


@pytest.mark.slow
@pytest.mark.parametrize("name", NEEDS)
def test_one_patch_ends_the_job(name, shared, tmp_path):
    for package in NEEDS[name]:
        pytest.importorskip(package)
    done = launch([sys.executable, shared / "jobs" / "judge.py", name], tmp_path)
    assert done.returncode == 0, done.stdout
