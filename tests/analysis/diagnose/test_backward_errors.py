"""Errors that a compiled backward graph raises before its own code runs."""

import functools
import runpy

import pytest
import torch

import compdbg
from tests.support import PROGRAMS, program, record_program

compiled = functools.partial(torch.compile, backend="aot_eager")


@pytest.mark.parametrize(
    ("name", "call", "line", "said"),
    [
        ("runtime_refilled_staging_buffer", 4, "centred = pixels / 255 - 0.5", "Change `pixels` only after `backward`"),
        ("runtime_sparse_table_gradient", 3, "return self.weight * temperature", "is sparse"),
    ],
)
def test_the_line_within_the_compiled_function_is_blamed(name, call, line, said):
    recording, _ = record_program(f"stateful/{name}")
    (finding,) = recording.findings

    assert (finding.stage, finding.backward, finding.call, finding.source.text) == ("runtime", True, call, line)
    assert finding.related[0].text.endswith(".backward()")
    assert said in " ".join(str(recording).split())
    assert "registered at" not in finding.message


def test_it_is_explained_with_no_recording_on():
    with program("stateful/runtime_refilled_staging_buffer") as run, pytest.raises(RuntimeError) as raised:
        run()

    assert compdbg.postmortem(raised.value).findings[0].source.text == "centred = pixels / 255 - 0.5"


def test_of_two_inputs_alike_neither_is_named():
    x, y = torch.ones(3), torch.ones(3, requires_grad=True)
    with pytest.raises(RuntimeError), compdbg.record() as recording:
        loss = compiled(lambda x, y: (x * y).sum())(x, y)
        x.add_(1)
        loss.backward()

    (finding,) = recording.findings
    assert (finding.source.text, finding.related) == ("loss.backward()", ())
    assert "`x`" not in finding.explanation


def test_the_function_whose_backward_graph_raised_is_blamed_and_not_the_last_one_called():
    def encode(x, weight):
        return x @ weight

    def score(hidden):
        return hidden.sin().sum()

    x = torch.ones(2, 3)
    with pytest.raises(RuntimeError), compdbg.record() as recording:
        loss = compiled(score)(compiled(encode)(x, torch.ones(3, 4, requires_grad=True)))
        x.add_(1)
        loss.backward()

    (finding,) = recording.findings
    assert (finding.function, finding.call, finding.source.text) == ("encode", 1, "return x @ weight")


def test_two_backward_passes_through_separate_results_are_explained():
    a, b = (torch.ones(3, requires_grad=True) for _ in range(2))
    with pytest.raises(RuntimeError, match="a second time"), compdbg.record() as recording:
        for loss in compiled(lambda a, b: (a.sin().sum(), b.cos().sum()))(a, b):
            loss.backward()

    assert "frees what all of them need" in recording.findings[0].explanation


def test_a_second_derivative_is_explained():
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="double backward"), compdbg.record() as recording:
        (slope,) = torch.autograd.grad(compiled(lambda x: x.sin().sum())(x), x, create_graph=True)
        slope.sum().backward()

    assert "differentiate twice" in recording.findings[0].hints[0]


def test_an_error_of_an_eager_step_in_the_same_pass_is_no_finding():
    with pytest.raises(RuntimeError, match="inplace"), compdbg.record() as recording:
        hidden = compiled(lambda x: x + 1)(torch.ones(3, requires_grad=True))
        loss = hidden.sin().sum()
        hidden.add_(1)
        loss.backward()

    assert recording.findings == ()


@pytest.mark.slow
def test_a_line_that_the_disk_cache_remembers_from_another_copy_is_not_blamed(tmp_path):
    text = (PROGRAMS / "stateful" / "runtime_sparse_table_gradient.py").read_text()
    for name, above in (("old.py", ""), ("new.py", "\n\n")):
        (tmp_path / name).write_text(above + text)
        torch._dynamo.reset()
        with pytest.raises(RuntimeError), compdbg.record() as recording:
            runpy.run_path(str(tmp_path / name), run_name="__main__")
    source = recording.findings[0].source
    assert (recording.compiles[0].cache, source.file, source.line) == ("hit", str(tmp_path / "new.py"), 16)


@pytest.mark.parametrize("layer", [torch.nn.ReLU(True), torch.nn.LeakyReLU(0.2, True), torch.nn.ELU(inplace=True)])
def test_a_layer_that_overwrites_what_a_gradient_needs_is_blamed(layer):
    def function(x):
        gate = x.sigmoid()
        return layer(gate)

    with pytest.raises(RuntimeError), compdbg.record() as recording:
        torch.compile(function, backend="aot_eager")(torch.ones(3, requires_grad=True))

    assert recording.findings[0].source.text == "return layer(gate)"
