"""These need no Julia."""

from pathlib import Path

import pytest

import compdbg
from compdbg.compilers.julia.compiler import Julia

LOGS = Path(__file__).parent / "logs"


@pytest.mark.parametrize(
    "pasted",
    [
        lambda log: log,
        lambda log: log.replace(" ", "\xa0"),
        lambda log: "\ufeffAn internal error\r\n\r\n" + log.replace("\n", "\r\n"),
        lambda log: "".join(f"    {line}\n" for line in log.splitlines()),
        lambda log: log + log,
    ],
)
@pytest.mark.parametrize(
    ("version", "said", "place"),
    [
        ("1.6", "argextype only works on argument-position values", "utilities.jl:236"),
        ("1.12", "argextype called on Expr with head :new", "optimize.jl:439"),
    ],
)
def test_an_internal_error_gives_the_assertion_the_pass_and_the_kind_of_statement(
    version, said, place, pasted, tmp_path
):
    (tmp_path / "log.txt").write_bytes(pasted((LOGS / f"traced.{version}.txt").read_text()).encode())

    (finding,) = compdbg.load(tmp_path / "log.txt").findings

    assert (finding.kind, finding.stage, str(finding.compiler_source)) == ("error", "ssa_inlining_pass!", place)
    assert said in finding.message
    assert "nested expression" in finding.explanation
    assert str(finding.source) == "traced.jl:53"


def test_a_stack_that_is_cut_short_of_the_optimizers_driver_still_gives_the_pass():
    log = (LOGS / "traced.1.6.txt").read_text().partition("run_passes")[0]

    assert Julia().read_text(log).failures[0].stage == "ssa_inlining_pass!"


def test_the_public_report_gives_the_assertion_and_the_pass(shared):
    (finding,) = compdbg.load(shared / "reports" / "julia_invalid_ir.txt").findings

    assert (finding.stage, finding.exception, finding.source) == ("ssa_inlining_pass!", "AssertionError", None)
    assert "argument-position" in finding.message
    assert "keyword arguments" in finding.explanation


@pytest.mark.parametrize(
    "text", ["ERROR: pip failed\n", "ERROR: no such key\nStacktrace:\n [1] f()\n   @ Main /a/b.jl:3\n"]
)
def test_an_error_that_is_not_the_compilers_is_not_taken_for_a_log(text):
    assert Julia().read_text(text) is None
