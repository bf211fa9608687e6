import os
import subprocess
import sys

import compdbg
from compdbg import pytest_plugin

TESTS = """\
import multiprocessing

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


def test_in_a_child(compile_recording):
    child = multiprocessing.get_context("fork").Process(name="trainer", target=call, args=(4, 5))
    child.start()
    child.join()


def test_after_a_child(compile_recording):
    pass


@pytest.mark.xfail(strict=True)
def test_known_to_recompile(compile_recording):
    call(2, 3)


@pytest.mark.compdbg(fail_on="recompile")
def test_without_the_fixture():
    pass
"""


def run_pytest(folder, *options):
    (folder / "test_model.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-q", *options]
    environment = {**os.environ, "PYTEST_ADDOPTS": ""}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_a_recompile_fails_the_test_and_its_bundle_is_kept(tmp_path):
    done = run_pytest(tmp_path, "--compdbg-fail-on", "recompile")

    assert "3 failed, 3 passed, 1 xfailed" in done.stdout
    assert "recompile: x.size(0) changed" in done.stdout
    assert "the compdbg marker needs the compile_recording fixture" in done.stdout
    bundle, childs = sorted((tmp_path / "compdbg-bundles").iterdir())
    assert compdbg.load(childs).findings[0].title.endswith("(process trainer)")
    assert bundle.name == "test_model.py-test_changing.compdbg"
    assert compdbg.load(bundle).findings[0].kind == "recompile"


def test_no_hook_needs_a_newer_pluggy():
    """pluggy 1.0 has these options alone, and refuses any other as the plug-in is imported."""
    known = {"hookwrapper", "optionalhook", "tryfirst", "trylast", "specname"}
    marked = [each.pytest_impl for each in vars(pytest_plugin).values() if hasattr(each, "pytest_impl")]
    assert {name for options in marked for name, value in options.items() if value} <= known
    assert marked


def test_an_unknown_kind_is_refused(tmp_path):
    assert "no finding of kind 'recompiles'" in run_pytest(tmp_path, "--compdbg-fail-on", "recompiles").stderr
