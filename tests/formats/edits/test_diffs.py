import io
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from compdbg import CompdbgError
from compdbg.formats.edits.diffs import read_diff
from tests.formats.edits.support import by_name, commit, diff_of, git, write

OLD = """\
import torch


def loss(x):
    y = x.relu()

    if y.sum() > 0:
        y = y * 2
    return y.mean()


def other(x):
    z = x + 1
    w = z * z
    print("größe", w)
    return w
"""
NEW = OLD.replace("    if y.sum() > 0:\n        y = y * 2\n", "    y = torch.where(y.sum() > 0, y * 2, y)\n").replace(
    '    print("größe", w)\n', ""
)


DIFF = diff_of(OLD, NEW)
SPELLINGS = {
    "plain": DIFF,
    "no prefixes": re.sub(r" [ab]/", " ", DIFF),
    "a backup's name": DIFF.replace("a/train.py", "train.py.orig\t2026-01-01 10:00").replace("b/train", "train"),
    "two folders": DIFF.replace("a/", "before/").replace("b/", "after/"),
    "crlf": DIFF.replace("\n", "\r\n"),
    "cr": DIFF.replace("\n", "\r"),
    "bom": f"\ufeff{DIFF}",
    "utf-16": DIFF.encode("utf-16"),
    "colour": re.sub(r"(?m)^([-+@].*)$", "\x1b[31m\\1\x1b[m", DIFF),
    "a title": f"Remove the breaks\n\n- no branch\n+ faster\n---\n{DIFF}",
    "a fence": f"Here it is:\n\n```diff\n{DIFF}```\n\n- It removes both breaks.\n",
    "a fence in a list": "1. Apply:\n" + textwrap.indent(f"```diff\n{DIFF}```\n", "   ") + "2. Run it.\n",
    "prose below": f"{DIFF}\nThat is all:\n- no branch\n",
    "counts too small": re.sub(r",\d+", ",2", DIFF),
    "counts too large": re.sub(r",\d+", ",40", DIFF),
    "shifted": re.sub(r"([-+])(\d+,)", r"\g<1>1\2", DIFF),
    "no numbers": re.sub(r"@@.*@@", "@@ ... @@", DIFF),
    "trimmed": re.sub(r"(?m) +$", "", DIFF).rstrip(),
    "blank lines below": f"{DIFF}\n\n\n",
    "context without its space": diff_of(OLD, NEW, context=9).replace("\n def ", "\ndef "),
    "no context": diff_of(OLD, NEW, context=0),
}


def read(root, diff, script="train.py"):
    (root / "edit.diff").write_bytes(diff.encode() if isinstance(diff, str) else diff)
    path = root / script
    known = {str(path): path.read_text()} if script and path.exists() else {}
    return by_name(read_diff(root / "edit.diff", known), root)


@pytest.mark.parametrize("on_disk", [OLD, NEW], ids=["to apply", "applied"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_diff_is_read_however_it_was_typed_or_saved(root, spelling, on_disk):
    write({"train.py": on_disk})
    assert read(root, SPELLINGS[spelling]) == {"train.py": (OLD, NEW)}
    assert (root / "train.py").read_text() == on_disk


def test_a_diff_may_be_text_or_standard_input(root, monkeypatch):
    write({"train.py": OLD})
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(DIFF.encode())))
    assert by_name(read_diff(DIFF, {}), root) == by_name(read_diff("-", {}), root) == {"train.py": (OLD, NEW)}


@pytest.mark.parametrize("name", ["lab/src/train.py", "src/train.py", "train.py"])
def test_paths_may_start_at_the_repository_the_current_folder_or_the_script(root, monkeypatch, name):
    commit({"lab/src/train.py": OLD, "train.py": OLD})
    monkeypatch.chdir(root / "lab")
    assert read(root, diff_of(OLD, NEW, name), "lab/src/train.py") == {"lab/src/train.py": (OLD, NEW)}


def test_a_diff_against_a_copy_is_one_of_the_script(root):
    write({"train.py": OLD, "new.py": NEW})
    diff = subprocess.run(["diff", "-u", root / "train.py", "new.py"], capture_output=True, check=False).stdout
    assert read(root, diff) == {"train.py": (OLD, NEW)}


LATIN = "# coding: latin-1\nname = 'größe'\nsize = {}\n"
BEFORE = {
    "src/train.py": OLD.replace("\n", "\r\n"),
    "src/größe und maß.py": "a = 1",
    "src/bom.py": "\ufeffb = 1\n",
    "src/latin.py": LATIN.format(1).encode("latin-1"),
    "src/gone.py": "c = 1\n",
    "src/old_name.py": "d = 1\n" * 9,
    "weights.bin": b"\0\1",
}
AFTER = {
    "src/train.py": NEW.replace("\n", "\r\n"),
    "src/größe und maß.py": "a = 2",
    "src/bom.py": "\ufeffb = 2\n",
    "src/latin.py": LATIN.format("'ß'").encode("latin-1"),
    "src/gone.py": None,
    "src/old_name.py": None,
    "src/new_name.py": "d = 1\n" * 9,
    "src/more/__init__.py": "",
    "src/more/fresh.py": "e = [\n]\n",
    "weights.bin": b"\0\2",
}
CHANGES = {
    "src/train.py": (OLD, NEW),
    "src/größe und maß.py": ("a = 1\n", "a = 2\n"),
    "src/bom.py": ("b = 1\n", "b = 2\n"),
    "src/latin.py": (LATIN.format(1), LATIN.format("'ß'")),
    "src/gone.py": ("c = 1\n", ""),
    "src/old_name.py": ("d = 1\n" * 9, ""),
    "src/new_name.py": ("", "d = 1\n" * 9),
    "src/more/__init__.py": ("", "\n"),
    "src/more/fresh.py": ("", "e = [\n]\n"),
}


@pytest.mark.parametrize("command", ["diff HEAD~", "show --color=always", "format-patch --stdout -1"])
@pytest.mark.parametrize("checkout", ["HEAD~", "HEAD"])
def test_what_git_writes_gives_the_texts_of_its_two_commits(root, monkeypatch, command, checkout):
    commit(BEFORE)
    commit(AFTER)
    diff = git(*command.split())
    git("checkout", checkout)
    monkeypatch.chdir(root / "src")
    found = read(root, diff, "src/train.py")
    assert len(set(found.pop("weights.bin"))) == 2
    assert found == CHANGES


@pytest.mark.parametrize("checkout", ["HEAD~2", "HEAD"])
def test_a_series_of_commits_is_one_edit(root, checkout):
    for text in (OLD, OLD.replace("y * 2", "y * 3"), NEW):
        commit({"train.py": text})
    diff = git("format-patch", "--stdout", "-2")
    git("checkout", checkout)
    assert read(root, diff) == {"train.py": (OLD, NEW)}


LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "    c\n", "-\n", "- d\n", "+ e\n", "@@\n", "```\n"]), min_size=1)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(LINES, LINES)
def test_a_diff_of_any_two_texts_gives_both_back(root, old, new):
    old, new = "".join(["first\n", *old, "old\n", "last\n"]), "".join(["first\n", *new, "new\n", "last\n"])
    for text in (old, new):
        [edit] = read_diff(diff_of(old, new, "In[3]"), {"In[3]": text})
        assert (edit.file, edit.old, edit.new) == ("In[3]", old, new)


@pytest.mark.parametrize("longer", [f"{OLD}other(1)\n", f"import os\n{OLD}"])
def test_lines_at_either_end_are_not_added_twice(root, longer):
    for old, new in ((OLD, longer), (longer, OLD)):
        for on_disk in (old, new):
            write({"train.py": on_disk})
            assert read(root, diff_of(old, new)) == {"train.py": (old, new)}


HEAD = "--- a/train.py\n+++ b/train.py\n"


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        ("", "is empty"),
        (OLD, "is not a unified diff"),
        (b"\x89PNG\0\xff", "is not a unified diff"),
        (DIFF.removeprefix(HEAD), "no `---` and `+++` lines"),
        (DIFF.replace("train.py", "test.py"), "does not apply to test.py: there is no such file"),
        (
            DIFF.replace("y.mean()", "y.max()"),
            "line 9 is '    return y.mean()', where the diff has '    return y.max()'",
        ),
        (f"{HEAD}@@ -3 +2,0 @@\n-nothing = 1\n", "it has no line 'nothing = 1'"),
        (f"{HEAD}@@ -70,2 +70,3 @@\n \n+x = 1\n \n", "fits both at line 2 and at line 10"),
        (f"{HEAD}@@\n+x = 1\n", "neither context nor the number"),
        (f"{HEAD}@@\n import torch\n", "changes nothing"),
        (DIFF + DIFF.removeprefix(HEAD), "two hunks change line 7"),
        (DIFF.encode("cp1252"), "save it as UTF-8"),
        ("--- /dev/null\n+++ b/train.py\n@@ -0,0 +1 @@\n+x = 1\n", "there is one of that name"),
    ],
)
def test_a_diff_that_cannot_be_followed_gets_its_cause(root, diff, cause):
    write({"train.py": OLD})
    with pytest.raises(CompdbgError, match=re.escape(cause)):
        read(root, diff)


@pytest.mark.parametrize(("diff", "cause"), [("no.diff", "cannot read no.diff"), (Path(), "directory"), (b"", "bytes")])
def test_what_is_no_diff_at_all_gets_its_cause(root, diff, cause):
    with pytest.raises(CompdbgError, match=cause):
        read_diff(diff, {})
