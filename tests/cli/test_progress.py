import torch
from click.testing import CliRunner

import compdbg
from compdbg.cli import main
from compdbg.cli.output import status_line


def test_a_pipe_gets_one_plain_line_for_each_step(capsys):
    steps = [
        "Loading",
        "Call 1 of 3",
        "Call 2 of 3",
        "Trying `x.size(2)`",
        "Trying `x.size(3)`",
        "Loading",
        "A\n\x1b[2Kb",
    ]
    with status_line() as show:
        for step in steps:
            show(step)
    expected = ["Loading", "Call 1 of 3", "Trying `x.size(2)`", "Trying `x.size(3)`", "A ?[2Kb"]
    assert capsys.readouterr() == ("", "".join(f"compdbg: {line}\n" for line in expected))


def test_a_terminal_that_knows_only_carriage_returns_keeps_nothing_of_the_steps(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with status_line() as show:
        show("So far: 3 compiles; 0 findings left")
        show("Dropping")
    line = ""
    for text in f"{capsys.readouterr().err}Done.".split("\r"):
        line = text + line[len(text) :]

    assert line.rstrip() == "Done."


def test_applying_to_a_program_that_needs_no_fix_is_no_failure(tmp_path):
    with compdbg.record() as recording:
        step = torch.compile(lambda x: x + 1, backend="eager")
        for size in (2, 3, 4, 5):
            step(torch.ones(size))
    recording.save(tmp_path / "a.compdbg")
    assert [finding.expected for finding in recording.findings] == [True]

    result = CliRunner().invoke(main, ["advise", str(tmp_path / "a.compdbg"), "--apply", "--trust"])
    assert result.exit_code == 0
    assert "nothing needs fixing" in result.output
