"""The error of the stance `fail_on_recompile`, in a recording, in a post-mortem and as pasted text."""

import traceback
import zipfile

import pytest
import torch
from torch import nn

import compdbg
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks
ones = torch.ones


def broken(x):
    y = x.flatten()
    torch._dynamo.graph_break()
    return y + 1 if len(y) > 8 else y - 1


def without_grad(compiled):
    with torch.no_grad():
        compiled(ones(4, 2))


PROGRAMS = {
    "a batch of one": (
        lambda: lambda x: x.sin(),
        lambda compiled: compiled(ones(1, 2)),
        ["Compile 0/1 needs `2 <= x.size(0)`. Compile 0/0 needs `x.size(0) == 4`.", "This call has `x.size(0) = 1`."],
    ),
    "a module in another mode": (
        lambda: nn.Linear(2, 2),
        without_grad,
        ["0/1 was made with `grad_mode` set otherwise"],
    ),
    "a frame after a graph break": (lambda: broken, lambda compiled: compiled(ones(2, 2)), ["Compile 1/1 needs `"]),
    "another dtype": (
        lambda: lambda x: x.sin(),
        lambda compiled: compiled(ones(5, 2).double()),
        ["was made for `x` with another dtype"],
    ),
}


def refused(compiled, *requests):
    """The recording, and the last error."""
    with compdbg.record() as recording, torch.compiler.set_stance("fail_on_recompile"):
        for request in requests:
            with pytest.raises(RuntimeError) as raised:
                request(compiled)
    return recording, raised.value


def warmed_up(target):
    compiled = torch.compile(target, backend="eager")
    for rows in (4, 5):
        compiled(ones(rows, 2))
    return compiled


def pasted(folder, text):
    (folder / "error.txt").write_text(text)
    return compdbg.load(folder / "error.txt")


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_says_which_guard_of_which_compile_the_call_missed(name, tmp_path):
    target, request, phrases = PROGRAMS[name]
    live, error = refused(warmed_up(target()), request)
    texts = ["".join(traceback.format_exception(error)), f"RuntimeError: {error}"]
    findings = [each.findings[0] for each in (live, compdbg.postmortem(error), *(pasted(tmp_path, t) for t in texts))]

    for finding in findings:
        assert "the warm-up lacks this call" in finding.title
        assert [phrase for phrase in phrases if phrase not in finding.explanation] == []
        assert "before you set the stance" in finding.hints[0]
    assert [finding.source.file for finding in findings[:3]] == [__file__] * 3


def test_a_function_that_was_never_warmed_up_has_no_guard_to_blame():
    recording, _ = refused(torch.compile(lambda x: x + 1, backend="eager"), lambda compiled: compiled(ones(2)))
    assert "may never have been compiled" in recording.findings[0].explanation


def test_calls_that_miss_for_the_same_size_are_one_finding():
    requests = [lambda compiled, width=width: compiled(ones(4, width)) for width in (3, 7, 9)]
    recording, _ = refused(warmed_up(lambda x: x.sin()), *requests)
    assert [finding.sizes for finding in recording.findings if finding.kind == "error"] == [{"x.size(1)": 3}]


def test_a_file_has_no_size_that_came_out_of_a_tensor(tmp_path):
    def chosen(x):
        return x.nonzero() + 1

    compiled = torch.compile(chosen, backend="eager")
    with compdbg.record() as recording:
        compiled(torch.arange(900) < 137)
        with torch.compiler.set_stance("fail_on_recompile"), pytest.raises(RuntimeError, match="actual 731"):
            compiled(torch.arange(900) < 731)
    recording.save(tmp_path / "a.compdbg")
    saved = compdbg.load(tmp_path / "a.compdbg").findings[0]

    assert [number for number in ("137", "731") if number in saved.explanation] == []


def test_the_explanation_quotes_no_string_of_the_users(tmp_path):
    compiled = torch.compile(lambda x, user: x * len(user), backend="eager")
    compiled(ones(2), "ann@example.org")
    recording, error = refused(compiled, lambda compiled: compiled(ones(2), "bob@example.org"))
    recording.save(tmp_path / "a.compdbg")

    for each in (recording, pasted(tmp_path, f"RuntimeError: {error}")):
        assert "needs another value of `user`" in each.findings[0].explanation
    with zipfile.ZipFile(tmp_path / "a.compdbg") as bundle:
        assert [name for name in bundle.namelist() if b"@example" in bundle.read(name)] == []
