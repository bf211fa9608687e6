"""Baseline files as merges and earlier releases leave them."""

import json
import subprocess

import pytest

from compdbg.errors import CompdbgError
from compdbg.formats.baselines import SCRIPT, BaselineFile, read_baseline

BASE = {"a.py::test_a": {"one": 1}, "m.py::test_m": {"one": 1}, "z.py::test_z": {"one": 1, "two": 1}}


def merged(folder, ours, theirs, *style):
    for name, entries in (("ours", ours), ("base", BASE), ("theirs", theirs)):
        BaselineFile(folder / name).write(entries)
    assert subprocess.run(["git", "merge-file", *style, "ours", "base", "theirs"], cwd=folder, check=False).returncode
    return folder / "ours"


@pytest.mark.parametrize("style", [(), ("--diff3",)])
def test_a_conflict_is_named_and_an_update_settles_what_it_measured(tmp_path, style):
    ours = BASE | {"z.py::test_z": {"one": 1, "two": 2}, "a.py::test_a": {"one": 5}}
    path = merged(tmp_path, ours, BASE | {"z.py::test_z": {"one": 1}}, *style)
    text = path.read_text()
    line = text[: text.index("<<<<<<<")].count("\n") + 1

    with pytest.raises(CompdbgError, match=f"merge conflict at line {line}; --update settles it"):
        read_baseline(path, False, "--update")
    with pytest.raises(CompdbgError, match=r"conflict is also about z\.py::test_z"):
        read_baseline(path, True, "--update").write({SCRIPT: {"one": 1}})
    assert path.read_text() == text
    read_baseline(path, True, "--update").write({"z.py::test_z": {"two": 3}})
    assert read_baseline(path, False, "--update").entries == ours | {"z.py::test_z": {"two": 3}}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("<<<<<<< HEAD\nnotes\n=======\nother notes\n>>>>>>> main\n", "merge conflict at line 1"),
        ('{"compdbg_baseline": 2,\n=======\n"findings": {}}', "merge conflict at line 2"),
        ('{"compdbg_baseline": 2, "findings": {"one": 1, "one": 9}}', '"one" is in it twice'),
        ('{"compdbg_baseline": 3}', "newer compdbg"),
    ],
)
def test_a_file_that_cannot_be_understood_is_not_overwritten(tmp_path, text, why):
    (tmp_path / "known.json").write_text(text)
    with pytest.raises(CompdbgError, match=why):
        read_baseline(tmp_path / "known.json", True, "--update")


def test_a_file_of_the_first_format_passes_nothing_until_it_is_written_again(tmp_path):
    path = tmp_path / "known.json"
    path.write_text(json.dumps({"compdbg_baseline": 1, "tests": {"a.py::test_a[s3cret]": {"recompile in forward": 1}}}))

    with pytest.raises(CompdbgError, match=r"earlier compdbg.*again with --update"):
        read_baseline(path, False, "--update")
    old = read_baseline(path, True, "--update")
    old.write({"a.py::test_a[case 1]": {"one": 1}})
    assert old.outdated == {"a.py::test_a"}
    assert json.loads(path.read_text()) == {"compdbg_baseline": 2, "tests": {"a.py::test_a[case 1]": {"one": 1}}}
