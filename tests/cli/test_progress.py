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
