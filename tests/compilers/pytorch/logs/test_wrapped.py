"""What torch really prints is read alike when another program wraps it, or somebody cuts it."""

import io
import json
import subprocess
import sys

import pytest
import rich.console
import rich.traceback
import torch

from compdbg.errors import CompdbgError
from tests.compilers.pytorch.logs.support import load

PROGRAM = """import sys, zlib
import torch

def shift(x, offset):
    return x + offset

def scaled(x):
    y = x.sum().item()
    return x * y

def checked(x):
    return x * zlib.crc32(b"a")

def clipped(x):
    if x.max() > 1:
        return x / 2
    return x

{}
"""
LIMIT = "step = torch.compile(shift, backend='eager', dynamic=False{})\nfor n in range(9):\n    step(torch.ones(2), n)"
ENDINGS = {
    "branch": "torch.compile(clipped, backend='eager', fullgraph=True)(torch.ones(2))",
    "limit": LIMIT.format(""),
    "strict limit": LIMIT.format(", fullgraph=True"),
    "backend": "torch.compile(scaled, backend='inducter')",
    "item": "torch.compile(scaled, backend='eager')(torch.ones(2))",
    "builtin": "torch.compile(checked, backend='eager')(torch.ones(2))",
}
RUNNER = """import contextlib, io, json, logging, runpy, sys, traceback
import torch._dynamo
said = {}
for name in json.loads(sys.argv[1]):
    torch._dynamo.reset()
    with contextlib.redirect_stderr(io.StringIO()) as text:
        for handler in logging.getLogger("torch._dynamo").handlers:
            handler.setStream(text)
        try:
            runpy.run_path(f"{name}/job.py")
        except Exception:
            traceback.print_exc()
    said[name] = text.getvalue()
print(json.dumps(said))
"""


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    """What each program prints on standard error. One process runs them all, to spare the imports."""
    folder = tmp_path_factory.mktemp("said")
    for name, ending in ENDINGS.items():
        (folder / name).mkdir()
        (folder / name / "job.py").write_text(PROGRAM.format(ending))
    command = [sys.executable, "-c", RUNNER, json.dumps(list(ENDINGS))]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout)


def from_its_error(text):
    return text[text.rindex("\ntorch._dynamo.exc.") + 1 :]


WRAPPINGS = {
    "a logger's line": lambda error: f"09:14:51 [ERROR] jobs.worker: Job 7 failed: {error}",
    "a banner": lambda error: f"!!! It went wrong !!! {error}",
    "JSON": lambda error: json.dumps({"level": "error", "exception": error}),
    "a string in JSON": lambda error: json.dumps({"job": 7, "result": {"error": error}}, indent=2),
    "a class": lambda error: "<class '{}'>: {}".format(*error.split(": ", 1)),
    "a named process": lambda error: "".join(
        f"(Engine TP0 pid=7) E 01-02 [run.py:6] {it}\n" for it in error.split("\n")
    ),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_an_error_is_found_wherever_it_starts(wrapping, said, tmp_path):
    (finding,) = load(tmp_path, WRAPPINGS[wrapping](from_its_error(said["branch"]))).findings

    assert (finding.kind, finding.stage, finding.cause) == ("error", "trace", "branch_on_tensor")
    assert finding.source.text == "if x.max() > 1:"


def test_an_error_is_found_in_a_sentence(said, tmp_path):
    opening = from_its_error(said["branch"]).partition("\n")[0]
    (finding,) = load(tmp_path, f"With the new model I get `{opening}`, and it worked last week.").findings

    assert (finding.stage, finding.cause, "week" in finding.message) == ("trace", "branch_on_tensor", False)


def test_an_argument_that_torch_compile_refuses_is_no_fault_of_a_compile(said, tmp_path):
    recording = load(tmp_path, said["backend"])

    assert (recording.findings[0].source.text, recording.compiles) == (ENDINGS["backend"], ())
    assert "nothing was compiled" in recording.findings[0].explanation


def test_frames_alone_give_the_line_and_no_cause(said, tmp_path):
    (finding,) = load(tmp_path, said["branch"].rpartition("from user code:\n")[2]).findings

    assert (finding.stage, finding.source.text, finding.cause) == ("trace", "if x.max() > 1:", None)
    assert "cut off" in finding.explanation


@pytest.mark.parametrize("lead", ["", "WARNING:torch._dynamo.convert_frame:", "[gpu 0 | 12:00] "])
def test_a_limit_is_read_whatever_logs_it(lead, said, tmp_path):
    lines = [lead + line.partition("] [0/8] ")[2] for line in said["limit"].splitlines()]
    (finding,) = load(tmp_path, "\n".join(lines)).findings

    assert finding.title == "recompile limit: offset changed, in shift"
    assert (finding.source.file.endswith("job.py"), finding.source.line in (4, 5)) == (True, True)


def test_the_error_of_a_limit_is_no_other_error_without_its_warning(said, tmp_path):
    error = "\n".join(line for line in said["strict limit"].splitlines() if "] [0/8] " not in line)
    (finding,) = load(tmp_path, error).findings

    assert (finding.kind, finding.source.text) == ("recompile_limit", "step(torch.ones(2), n)")
    assert "does not show what kept changing" in finding.explanation


@pytest.mark.parametrize(("name", "shown"), [("item", "y = x.sum().item()"), ("builtin", "zlib.crc32")])
def test_a_break_that_torch_warns_of_unasked_is_a_finding(name, shown, said, tmp_path):
    recording = load(tmp_path, said[name])

    assert [finding.kind for finding in recording.findings] == ["graph_break"]
    assert shown in str(recording)


@pytest.mark.parametrize("width", [60, 120])
def test_a_box_of_rich_has_its_frames(width, tmp_path):
    console = rich.console.Console(file=io.StringIO(), width=width)
    try:
        torch.nn.Linear(2, 2).load_state_dict(torch.compile(torch.nn.Linear(2, 2)).state_dict())
    except RuntimeError:
        console.print(rich.traceback.Traceback(width=width))
    (finding,) = load(tmp_path, console.file.getvalue()).findings

    assert (finding.cause, finding.source.file) == ("prefixed_keys", __file__)


@pytest.mark.parametrize(
    "error",
    [
        "ModuleNotFoundError: No module named 'triton'",
        "RuntimeError: build failed: fatal error: png.h: No such file or directory",
        "PermissionError: [Errno 13] Permission denied: '/data'",
    ],
)
def test_an_error_that_has_nothing_to_do_with_compiling_is_refused(error, tmp_path):
    with pytest.raises(CompdbgError, match="no error in it comes from"):
        load(
            tmp_path, f'Traceback (most recent call last):\n  File "app.py", line 1, in <module>\n    main()\n{error}\n'
        )
