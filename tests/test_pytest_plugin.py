import subprocess
import sys

import compdbg

TESTS = """\
import pytest
import torch


def call(*lengths):
    torch._dynamo.reset()
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    for length in lengths:
        compiled(torch.ones(length))


def test_steady(compile_recording):
    call(2, 2)
    assert len(compile_recording.compiles) == 1


def test_changing(compile_recording):
    call(2, 3)


@pytest.mark.compdbg(fail_on="graph_break")
def test_allowed(compile_recording):
    call(2, 3)
"""


def run_pytest(folder, *options):
    (folder / "test_model.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-q", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_a_recompile_fails_the_test_and_its_bundle_is_kept(tmp_path):
    done = run_pytest(tmp_path, "--compdbg-fail-on", "recompile")

    assert "1 failed, 2 passed" in done.stdout
    assert "recompile: x.size(0) changed" in done.stdout
    (bundle,) = (tmp_path / "compdbg-bundles").iterdir()
    assert bundle.name == "test_model.py-test_changing.compdbg"
    assert compdbg.load(bundle).findings[0].kind == "recompile"


def test_an_unknown_kind_is_refused(tmp_path):
    assert "no finding of kind 'recompiles'" in run_pytest(tmp_path, "--compdbg-fail-on", "recompiles").stderr
