import json

import pytest
from click.testing import CliRunner

from compdbg.cli import main
from tests.formats.edits.support import commit, diff_of, git, write
from tests.support import cli

BRANCH = "    if size > 1:\n        return x / size\n    return x\n"
SCRIPT = f"""\
import sys
import torch


def clip(x):
    size = x.abs().max()
{BRANCH}

print(torch.compile(clip, backend="eager")(torch.arange(float(sys.argv[1]))))
"""
WRONG = SCRIPT.replace(BRANCH, "    return x / size\n")
RIGHT = SCRIPT.replace(BRANCH, "    return x / torch.where(size > 1, size, 1)\n")


def test_a_wrong_edit_in_git_gets_status_1_and_its_counterexample(root):
    commit({"train.py": SCRIPT})
    write({"train.py": WRONG})
    done = cli("verify", "train.py", "--json", "--", "4")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["verified"], answer["same_results"]) == (1, False, False)
    assert answer["counterexample"]["values"]
    assert "compdbg: " in done.stderr
    assert git("status", "--porcelain") == b" M train.py\n"


@pytest.mark.slow
def test_a_right_edit_on_standard_input_gets_status_0(root):
    write({"train.py": SCRIPT})
    done = cli("verify", "train.py", "--patch", "-", "--json", "--", "4", input=diff_of(SCRIPT, RIGHT))
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["verified"], answer["doubt"], answer["remaining"]) == (0, True, None, [])
    assert (answer["before"]["graph_breaks"], answer["after"]["graph_breaks"]) == (1, 0)
    assert (root / "train.py").read_text() == SCRIPT


@pytest.mark.slow
def test_a_bundle_is_held_against_gits_changes(root):
    commit({"train.py": SCRIPT})
    assert cli("run", "--values", "train.py", "4").returncode == 0
    write({"train.py": RIGHT})
    done = cli("verify", "train.compdbg", "--trust")
    assert (done.returncode, done.stdout.partition(":")[0]) == (0, "verified edit")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train.py", "--patch"),
        ("other.py --patch edit.diff", "cannot read other.py"),
        ("train.py --patch other.diff", "cannot read other.diff"),
        ("train.py --patch train.py", "not a unified diff"),
        ("train.py edit.diff", "goes after --patch"),
        ("train.py --epochs 1", "--epochs"),
        ("- --patch -", "standard input"),
        ("a.ipynb", "rec.verify()"),
        ("a.compdbg -- 4", "only a script takes arguments"),
    ],
)
def test_bad_input_is_told_apart_from_an_edit_that_is_not_verified(root, words, cause):
    write({"train.py": SCRIPT, "edit.diff": diff_of(SCRIPT, RIGHT)})
    result = CliRunner().invoke(main, ["verify", *words.split()])
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert cause in result.output
