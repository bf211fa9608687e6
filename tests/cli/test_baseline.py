import json
import subprocess
import sys

import pytest

from tests.support import cli

PROGRAM = """import torch
{above}
def step(x):
    print("secret-value")
    {more}
    return x * 2

def main():
    compiled = torch.compile(step, backend="eager", dynamic=False)
    for size in range(2, 2 + {sizes}):
        compiled(torch.ones(size))
"""


def write(folder, name="job.py", above="", more="pass", sizes=3, end="main()\n"):
    (folder / name).write_text(PROGRAM.format(above=above, more=more, sizes=sizes) + end)


def run(folder, *options, **program):
    write(folder, **program)
    return cli("run", "--baseline", "known.json", *options, "job.py", cwd=folder)


@pytest.mark.slow
def test_known_findings_pass_and_new_or_worse_ones_fail(tmp_path):
    assert run(tmp_path, "--update-baseline").returncode == 0
    text = (tmp_path / "known.json").read_text()
    assert sorted(json.loads(text)["findings"].values()) == [1, 2]
    assert not any(word in text for word in ("secret", str(tmp_path), "job.py"))
    (tmp_path / "known.json").write_text("\ufeff" + text.replace("\n", "\r\n"))

    better = run(tmp_path, above="\n\nMOVED = True\n", sizes=2)
    assert better.returncode == 0
    assert "better, from 2 to 1: recompile" in better.stderr
    worse = run(tmp_path, sizes=5, more="x = x * x.sum().item()")
    assert worse.returncode == 1
    assert "worse, from 2 to" in worse.stderr
    assert "new: graph_break in step" in worse.stderr
    nothing = run(tmp_path, "--update-baseline", sizes=0)
    assert (nothing.returncode, "nothing was compiled" in nothing.stderr) == (1, True)
    assert json.loads((tmp_path / "known.json").read_text("utf-8-sig")) == json.loads(text)


@pytest.mark.parametrize(
    ("content", "options"), [(None, ()), ("notes", ("--update-baseline",)), ("{}", ("--update-baseline",))]
)
def test_a_missing_baseline_or_another_file_is_refused_before_the_script_runs(tmp_path, content, options):
    if content:
        (tmp_path / "known.json").write_text(content)
    done = run(tmp_path, *options)
    assert (done.returncode, done.stdout, "no baseline" in done.stderr) == (2, "", True)
    assert content is None or (tmp_path / "known.json").read_text() == content


@pytest.mark.slow
def test_pytest_has_a_baseline_for_each_test_also_under_xdist(tmp_path):
    tests = "def test_one():\n    main()\n\ndef test_two():\n    main()\n\ndef test_plain():\n    pass\n"

    def pytest_(*options, **program):
        write(tmp_path, "test_job.py", end=tests, **program)
        command = [sys.executable, "-m", "pytest", "--compdbg-baseline=known.json", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert pytest_("--compdbg-update-baseline", "-n", "2").returncode == 0
    known = json.loads((tmp_path / "known.json").read_text())["tests"]
    assert list(known) == ["test_job.py::test_one", "test_job.py::test_two"]
    better = pytest_(above="\n\n", sizes=2)
    assert (better.returncode, better.stdout.count("better, from 2 to 1")) == (0, 2), better.stdout
    worse = pytest_("-k", "two", sizes=4)
    assert (worse.returncode, "worse, from 2 to 3" in worse.stdout) == (1, True)
    nothing = pytest_("-k", "plain")
    assert (nothing.returncode, "Nothing was compiled" in nothing.stdout) == (1, True)
