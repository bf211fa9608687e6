"""The check repeats nothing that leaves the process."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import torch

import compdbg
from compdbg.process.confinement import landlock


def has_landlock():
    try:
        return landlock._version() > 0
    except OSError:
        return False


def insert_row(folder, x):
    with closing(sqlite3.connect(folder / "rows.db")) as database, database:
        database.execute("create table if not exists rows (size)")


def swallowing(folder, x):
    for _ in range(2):
        try:
            (folder / "made").write_text("text")
        except Exception:
            continue


EFFECTS = {
    "torch.save": lambda folder, x: torch.save(x, str(folder / "made")),
    "numpy": lambda folder, x: x.numpy().tofile(str(folder / "made")),
    "remove": lambda folder, x: os.remove(folder / "kept"),
    "sqlite": insert_row,
    "subprocess": lambda folder, x: subprocess.run(["touch", folder / "made"], check=True),
    "swallowing": swallowing,
}


@pytest.mark.parametrize("effect", EFFECTS.values(), ids=EFFECTS)
def test_a_branch_that_only_eager_mode_takes_changes_no_file(effect, tmp_path):
    (tmp_path / "kept").touch()

    def step(x):
        if not torch.compiler.is_compiling():
            effect(tmp_path, x)
        return x + 1

    with compdbg.record(check=True) as recording:
        torch.compile(step, backend="aot_eager")(torch.ones(3))
    assert os.listdir(tmp_path) == ["kept"]
    assert "may not be safe to do twice" in " ".join(str(recording).split())
    assert (recording.findings, sys.getprofile()) == ((), None)


@pytest.mark.parametrize("how", ["write", "print"])
def test_a_custom_op_writes_once_to_a_file_that_is_open(how, tmp_path):
    with (tmp_path / "log").open("w") as log:
        write = {"write": lambda: log.write("ran\n"), "print": lambda: print("ran", file=log)}[how]

        @torch.library.custom_op(f"effects::{how}", mutates_args=())
        def logged(x: torch.Tensor) -> torch.Tensor:
            write()
            return x.clone()

        logged.register_fake(torch.empty_like)
        with compdbg.record(check=True) as recording:
            torch.compile(lambda x: logged(x) + 1, backend="aot_eager")(torch.ones(3))
    assert (tmp_path / "log").read_text() == "ran\n"
    assert f"would call `{how}` at {__file__}" in " ".join(str(recording).split())


def test_code_that_only_looks_outside_or_imports_is_still_compared(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("SCALE = len(open(__file__).read()) > 0")
    monkeypatch.syspath_prepend(tmp_path)

    def step(x):
        if not torch.compiler.is_compiling() and os.path.exists(__file__):
            return x + 1 + __import__("imported_late").SCALE
        return x + 1

    with compdbg.record(check=True) as recording:
        torch.compile(step, backend="eager")(torch.ones(3))
    assert [each.kind for each in recording.findings] == ["wrong_result"]


@pytest.mark.skipif(not has_landlock(), reason="needs Landlock")
def test_an_op_in_cpp_that_opens_a_file_by_itself_writes_once(tmp_path):
    @torch.library.custom_op("effects::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        torch.from_file(str(tmp_path / "count"), shared=True, size=1).add_(1)
        return x + 1

    counted.register_fake(torch.empty_like)
    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: counted(x) * 2, backend="aot_eager")(torch.ones(3))
    assert torch.from_file(str(tmp_path / "count"), size=1).item() == 1
    assert recording.findings == ()
