import os

import pytest

from compdbg import CompdbgError
from compdbg.formats.edits.uncommitted import uncommitted
from tests.formats.edits.support import by_name, commit, git, write


def test_staged_unstaged_and_new_python_files_are_read_and_the_index_is_left_alone(root):
    latin = "# coding: latin-1\nß = {}\n"
    before = {"src/staged.py": "a = 1\r\n", "src/größe.py": latin.format(1).encode("latin-1"), "gone.py": "c = 1\n"}
    commit(before | {"touched.py": "d = 1\n", "config.yaml": "e: 1\n", "w.bin": b"\0\1", ".gitignore": "build/\n"})
    write({"src/staged.py": "a = 2\r\n"})
    git("add", "src/staged.py")
    write({"src/größe.py": latin.format(2).encode("latin-1"), "gone.py": None, "config.yaml": "e: 2\n", "w.bin": b"\0"})
    write({"src/new.py": "f = 1", "notes.txt": "g", "build/h.py": "h = 1\n", "env/lib/site-packages/i.py": "i = 1\n"})
    os.utime("touched.py", (1, 1))
    index = (root / ".git/index").read_bytes()

    found = by_name(uncommitted(root / "src"), root)

    assert len(set(found.pop("w.bin"))) == 2
    assert found == {
        "src/staged.py": ("a = 1\n", "a = 2\n"),
        "src/größe.py": (latin.format(1), latin.format(2)),
        "src/new.py": ("", "f = 1\n"),
        "gone.py": ("c = 1\n", ""),
        "config.yaml": ("e: 1\n", "e: 2\n"),
    }
    assert (root / ".git/index").read_bytes() == index


def test_changes_within_a_submodule_and_to_a_link_are_read(root):
    write({"lib/layers.py": "a = 1\n"})
    commit({}, "lib")
    os.symlink("one.py", "model.py")
    commit({"one.py": "b = 1\n", "two.py": "b = 2\n"})
    write({"lib/layers.py": "a = 2\n", "model.py": None})
    os.symlink("two.py", "model.py")
    expected = {"lib/layers.py": ("a = 1\n", "a = 2\n"), "model.py": ("b = 1\n", "b = 2\n")}
    assert by_name(uncommitted(root), root) == expected


def test_each_reason_for_no_changes_is_named(root, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    steps = {
        "not a git repository": lambda: git("init"),
        "has no commit": lambda: commit({"a.py": "a = 1\n"}),
        "no uncommitted change": lambda: monkeypatch.setenv("PATH", str(root)),
        "git is not installed": lambda: None,
    }
    for cause, remedy in steps.items():
        with pytest.raises(CompdbgError, match=f"{cause}.*--patch"):
            uncommitted(root)
        remedy()
