"""A report without findings says what happened."""

import contextlib
import sys

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

import compdbg
from tests.support import cli

compiled = torch.compile(lambda x: x + 1, backend="eager")


def opening(recording):
    return " ".join(str(recording).partition("\n\n")[0].split())


def test_a_healthy_run_has_no_findings():
    with contextlib.suppress(SystemExit), compdbg.record() as recording:
        compiled(torch.ones(2))
        sys.exit(0)

    assert opening(recording) == "No findings."


def test_a_check_that_compared_nothing_does_not_pass_for_one_that_agreed():
    with compdbg.record(check=True) as recording:
        torch.compile(lambda pair: pair + 1, backend="eager")(TwoTensor(torch.ones(2), torch.ones(2)))

    assert opening(recording) == "No findings, but no call could be compared with eager mode."


def test_a_run_that_compiled_nothing_says_so():
    with compdbg.record() as idle:
        torch.ones(2)
    with compdbg.record() as eagerly, torch.compiler.set_stance("eager_on_recompile"):
        compiled(torch.ones(2))

    assert opening(idle) == "Nothing was compiled: no compiled function was seen to run."
    assert opening(eagerly) == "Nothing was compiled: 1 call ran eagerly."


@pytest.mark.parametrize("lengths", [(2,), (2, 3)])
def test_an_error_outside_the_compiled_calls_comes_first_and_is_saved_without_its_words(lengths, tmp_path):
    with pytest.raises(KeyError) as raised, compdbg.record() as recording:
        for length in lengths:
            compiled(torch.ones(length))
        {}["a-private-key"]

    said = f"The program raised `KeyError` at test_text.py:{raised.tb.tb_lineno}. No compiled call failed"
    assert opening(recording).startswith(said)
    recording.save(tmp_path / "run.compdbg")
    loaded = compdbg.load(tmp_path / "run.compdbg")
    assert opening(loaded).startswith(said)
    assert loaded.run.ending.source.text is None


@pytest.mark.parametrize(
    ("script", "said"),
    [("import sys\nsys.exit(3)", "exited with status 3"), ("import os\nos.kill(os.getpid(), 15)", "status 143")],
)
def test_a_script_that_died_says_so(tmp_path, script, said):
    (tmp_path / "job.py").write_text(script)
    done = cli("run", "-o", tmp_path / "job.compdbg", tmp_path / "job.py")

    assert f"{said}. It had compiled nothing." in done.stderr
