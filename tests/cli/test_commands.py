import json
import re
import subprocess
import sys
from importlib import metadata

import pytest

from tests.support import PROGRAMS, cli, only_on, torch_is

SCRIPT = """\
import sys
import torch
from beside import LENGTHS

compiled = torch.compile(lambda x, k: x * k, backend="eager")
for length in LENGTHS:
    compiled(torch.ones(length, 2), 3)
print(__name__, sys.argv[1:])
sys.exit(int(sys.argv[1]) if sys.argv[1:] else 0)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("project")
    (made / "train.py").write_text(SCRIPT)
    (made / "beside.py").write_text("LENGTHS = (4, 6)\n")
    return made


@pytest.fixture(scope="module")
def bundle(folder):
    done = cli("run", "train.py", "3", "--help", cwd=folder)
    assert (done.returncode, done.stdout) == (3, "__main__ ['3', '--help']\n")
    assert "recompile: x.size(0) changed" in done.stderr
    return folder / "train.compdbg"


@pytest.mark.slow
def test_run_takes_a_module(folder):
    done = cli("run", "-o", "module.compdbg", "-m", "train", cwd=folder)

    assert done.returncode == 0
    assert len(json.loads(cli("report", folder / "module.compdbg", "--json").stdout)["calls"]) == 2


@only_on("2.13", because="the program shows its fault")
@pytest.mark.slow
def test_run_shows_the_scripts_own_error_and_still_saves(tmp_path):
    done = cli("run", "-o", tmp_path / "bug.compdbg", PROGRAMS / "area_upsample.py")

    assert done.returncode == 1
    assert "InductorError" in done.stderr
    assert "window_size = ((2*a + 13) // a)" in cli("report", tmp_path / "bug.compdbg").stdout


@pytest.mark.slow
def test_a_programs_own_output_stays_out_of_the_answer(folder):
    done = cli("report", folder / "train.py", "--json")

    assert json.loads(done.stdout)["findings"][0]["kind"] == "recompile"
    assert "__main__ []" in done.stderr


def test_the_report_has_the_documented_keys(bundle):
    answer = json.loads(cli("report", bundle, "--json").stdout)

    assert answer["version"] == 1
    assert (
        answer["compiles"][1].items() >= {"id": "0/1", "function": "<lambda>", "cache": None, "outcome": "ok"}.items()
    )
    assert answer["compiles"][1]["seconds"] > 0
    assert (
        answer["findings"][0].items()
        >= {
            "kind": "recompile",
            "stage": "trace",
            "function": "<lambda>",
            "compile": "0/1",
            "call": 2,
            "backward": False,
            "op": None,
            "source": None,
            "sizes": {"x.size(0)": 6},
            "values": {},
            "message": "guard failed: x.size(0) == 4",
        }.items()
    )


def test_whatif_answers_in_json_and_in_text(bundle):
    answer = json.loads(cli("whatif", bundle, "--set", "x=9,2", "--set", "k=7", "--json").stdout)

    assert (answer["verdict"], answer["compile"], answer["values_hold"]) == ("recompile", "0/1", None)
    (guard,) = answer["failed_guards"]
    assert (guard["text"], guard["stage"]) == ("k == 3", "trace")
    # torch 2.8 notes no line for a guard on a number.
    assert (guard["source"] or {}).get("line") == (None if torch_is("2.8") else 5)
    assert "Reuses compile 0/1. (predicted)" in cli("whatif", bundle, "--set", "x.size(0)=9").stdout


def test_a_bundle_comes_from_standard_input_and_can_be_exported_again(bundle, tmp_path):
    with bundle.open("rb") as piped:
        assert cli("export", "-", "-o", tmp_path / "copy.compdbg", stdin=piped).returncode == 0

    assert cli("report", tmp_path / "copy.compdbg").stdout == cli("report", bundle).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["whatif", "train.compdbg", "--set", "y=2"], "unknown size 'y'"),
        (["whatif", "train.compdbg", "--set", "x.size(0)=-2"], "cannot be negative"),
        (["whatif", "train.compdbg", "--set", "x=2,3,4"], "x has 2 dimensions"),
        (["whatif", "train.compdbg", "--set", "x"], "NAME=VALUE"),
        (["report", "absent.compdbg"], "absent.compdbg"),
        (["report", "absent.py"], "cannot read absent.py"),
        (["report", "cut.compdbg"], "cut.compdbg is damaged"),
        (["run", "-m", "absent"], "no module named 'absent'"),
        (["run", "-o", "nowhere/x.compdbg", "train.py"], "no folder nowhere"),
        (["export", "train.compdbg", "-o", "x.txt"], "must end in"),
        (["lab", "absent.compdbg"], "absent.compdbg"),
        (["report"], "Missing argument"),
        (["mend"], "No such command"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(bundle, arguments, cause):
    bundle.with_name("cut.compdbg").write_bytes(bundle.read_bytes()[:-200])
    done = cli(*arguments, cwd=bundle.parent)

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_bundle_is_read_without_torch_or_ipython(bundle):
    code = "import sys, compdbg; r = compdbg.load(sys.argv[1]); str(r); r.whatif(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, bundle], text=True).split()

    assert not {"torch", "IPython", "sympy"}.intersection(loaded)


@pytest.mark.parametrize(("kind", "status"), [("recompile", 1), ("graph_break", 0)])
def test_run_fails_on_a_kind_of_finding_and_keeps_the_bundle(folder, kind, status):
    done = cli("run", "--fail-on", kind, "-o", f"{kind}.compdbg", "train.py", cwd=folder)

    assert done.returncode == status
    assert (folder / f"{kind}.compdbg").is_file()


def test_doctor_prints_versions_and_tries_the_hooks_and_a_compile():
    rows = dict(re.findall(r"^  (.+?)  +(.+)$", cli("doctor").stdout, re.MULTILINE))

    assert rows["torch"] == metadata.version("torch")
    assert (rows["calls"], rows["a trial recording"], rows["Inductor on cpu"]) == ("ok", "ok", "ok")


@pytest.mark.slow
def test_an_option_after_the_script_is_pointed_out(folder):
    done = cli("run", "-o", "late.compdbg", "train.py", "0", "--fail-on", "recompile", cwd=folder)
    assert (done.returncode, done.stdout) == (0, "__main__ ['0', '--fail-on', 'recompile']\n")
    assert "compdbg: --fail-on went to the script" in done.stderr


def test_dashes_that_a_script_stumbles_over_are_pointed_out(tmp_path):
    (tmp_path / "parse.py").write_text("import argparse\nargparse.ArgumentParser().parse_args()\n")
    done = cli("run", "parse.py", "--", "--help", cwd=tmp_path)
    assert (done.returncode, "`--` went to the script too" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "advice"), [(["whatif", "x.size(0)=9"], "--set"), (["report", "--fail-on=error"], "`compdbg run` has it")]
)
def test_a_misplaced_word_is_told_where_it_belongs(bundle, words, advice):
    done = cli(words[0], bundle, words[1])
    assert done.returncode == 2
    assert advice in done.stderr
