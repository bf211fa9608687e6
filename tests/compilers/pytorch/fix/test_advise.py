"""Each program runs here, gets its fixes from workers, is patched, and runs here again. None needs Inductor."""

import linecache
import textwrap
import threading

import pytest
import torch

import compdbg
from tests.compilers.pytorch.fix.support import answer_of, apply, recorded
from tests.support import only_on

pytestmark = only_on("2.13", because="the programs show its faults")

XOR = """
    def scale(image, offset):
        strip = (image.size(0) > 32) ^ (offset > 3)
        return image * (0.5 if strip else 1.0) + offset

    compiled = torch.compile(scale, backend="eager", dynamic=True)
    for width in (5, 6, 7):
        compiled(torch.randn(40, width), 2)
"""


def after(fix, script, verified=True):
    """The kinds of findings that the patched program has. The script is as it was afterwards."""
    assert fix.verified is verified
    original = script.read_bytes()
    apply(fix.patch, script.parent)
    linecache.checkcache()
    recording = recorded(script, check=True)
    script.write_bytes(original)
    linecache.checkcache()
    assert recording.calls
    assert all(call.outcome in ("compile", "reuse") for call in recording.calls)
    return {finding.kind for finding in recording.findings}


@pytest.mark.slow
def test_the_fewest_sizes_are_pinned_and_every_fix_works(script):
    recording, news = recorded(script, XOR), []
    fixes = recording.advise(progress=news.append)
    assert fixes[0].summary == "keep `image.size(0)` and `offset` static; `image.size(1)` may stay dynamic"
    assert "offset = guard_scalar(offset)" in fixes[0].code
    assert fixes[1].summary == "run model.py:5 eagerly"
    for fix in fixes:
        assert "error" not in after(fix, script)
    assert any(text.startswith("Trying: ") for text in news)
    assert recording.run.fixes == fixes
    assert str(fixes).startswith("Fixes for: error in trace")
    assert "verified fix: keep" in fixes._repr_html_()


def test_a_saved_recording_gives_fixes_only_with_trust(script):
    recorded(script, XOR).save("bug.compdbg")
    with pytest.raises(compdbg.CompdbgError, match="trust"):
        compdbg.load("bug.compdbg").advise()
    assert compdbg.load("bug.compdbg", trust=True).advise()[0].verified


def test_cancelling_keeps_what_has_worked(script):
    cancel, trials = threading.Event(), []

    def progress(text):
        trials.extend([text] * text.startswith("Trying:"))
        if len(trials) == 2:
            cancel.set()

    fixes = recorded(script, XOR).advise(progress=progress, cancel=cancel)
    assert [fix.verified for fix in fixes] == [True]
    assert str(fixes).startswith("Cancelled")


def test_a_question_about_data_is_answered_with_a_check(script):
    text = """
        torch._dynamo.config.capture_dynamic_output_shape_ops = True

        @torch.compile(backend="eager", fullgraph=True)
        def mean_of_positive(x):
            kept = x[x > 0]
            if kept.size(0) == 0:
                return x.sum() * 0
            return kept.mean()

        mean_of_positive(torch.tensor([1.0, -1.0, 2.0]))
    """
    cure, *_, check = recorded(script, text).advise()
    assert "torch.where(has_none, x.sum() * 0, kept.mean())" in cure.code
    assert check.code.endswith("torch._check(kept.size(0) != 0)")
    assert (check.verified, check.workaround, cure.verified, cure.workaround) == (False, False, True, False)
    assert "without the change the program returns a value" in check.counterexample.difference
    assert (check.counterexample.values.keys(), "raises" in check.cost) == ({"x", "raised after"}, True)
    assert after(check, script, verified=False) == set()
    assert after(cure, script) == set()


@pytest.mark.slow
def test_a_check_names_the_tensor_that_a_helper_has_at_the_line(script):
    text = """
        torch._dynamo.config.capture_dynamic_output_shape_ops = True

        def pool(rows):
            doubled = rows * 2
            return doubled.logsumexp(dim=0)

        @torch.compile(backend="aot_eager", fullgraph=True)
        def score(x, present):
            return pool(x[present])

        score(torch.randn(6, 8), torch.arange(6) > 1)
    """
    check = recorded(script, text).advise()[-1]
    assert check.code.endswith("torch._check(doubled.size(0) != 0)")
    assert after(check, script, verified=False) == set()


@pytest.mark.slow
def test_one_question_after_another_is_answered(script):
    text = """
        torch._dynamo.config.capture_scalar_outputs = True

        @torch.compile(backend="eager", fullgraph=True)
        def weigh(x, low, high):
            first = low.sum().item()
            last = high.sum().item()
            if first > 2:
                x = x + 1
            if last < 5:
                x = x * 2
            return x

        weigh(torch.ones(3), torch.tensor([1, 3]), torch.tensor([4, 5]))
    """
    check = recorded(script, text).advise()[-1]
    assert check.summary == "state that `first > 2` and `last >= 5`"
    assert after(check, script, verified=False) == set()


def test_a_declared_range_is_narrowed_to_what_the_code_allows(script):
    text = """
        table = torch.randn(128)
        compiled = torch.compile(lambda x: x + table[: x.size(0)], backend="eager")
        x = torch.randn(20)
        torch._dynamo.mark_dynamic(x, 0, min=4, max=512)
        compiled(x)
    """
    fix = recorded(script, text).advise()[0]
    assert fix.code == "# at model.py:7:\ntorch._dynamo.mark_dynamic(x, 0, min=4, max=128)"
    assert after(fix, script) == set()


@pytest.mark.slow
def test_a_layout_that_recompiles_is_made_contiguous(script):
    text = """
        model = torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.ReLU()), backend="eager")
        model(torch.randn(4, 4))
        model(torch.randn(4, 4).T)
    """
    fix = recorded(script, text).advise()[0]
    assert fix.summary == "make `input` contiguous before the call"
    assert after(fix, script) == set()


def test_a_graph_break_is_closed_with_an_option(script):
    text = """
        def normalize(x):
            return x / x.max().item()

        torch.compile(normalize, backend="eager")(torch.rand(4))
    """
    [fix] = recorded(script, text).advise()
    assert after(fix, script) == set()


@pytest.mark.slow
def test_an_inner_function_may_run_eagerly_but_the_entry_point_may_not(script):
    text = """
        def choosy(module, example_inputs):
            assert all(node.target != "erfinv" for node in module.graph.nodes), "no kernel for erfinv"
            return module.forward

        class Net(torch.nn.Module):
            def quantile(self, x):
                y = x.erfinv()
                return y + x.erfinv()

            def forward(self, x):
                return self.quantile(x.tanh()) * 2

        def whole(x):
            return x.erfinv()

        for function in (Net(), whole):
            try:
                torch.compile(function, backend=choosy)(torch.rand(3))
            except Exception:
                pass
    """
    recording = recorded(script, text)
    fixes = recording.advise("Net.forward")
    assert [(fix.summary, fix.verified) for fix in fixes] == [("run `quantile` eagerly", True)], str(fixes)
    none = recording.advise("whole")
    assert none == ()
    assert "leaves nothing compiled" in str(none)


def test_a_change_that_silences_the_error_but_gives_wrong_numbers_is_no_fix(script):
    text = """
        def faulty(module, example_inputs):
            assert not any(isinstance(each, torch.SymInt) for each in example_inputs), "symbolic size"
            return lambda *args: [each + 1 for each in module(*args)]

        torch.compile(lambda x: x * 2, backend=faulty, dynamic=True)(torch.ones(3))
    """
    fixes = recorded(script, text).advise()
    assert fixes == ()
    assert any("wrong result" in each.reason for each in fixes.rejected)


def test_the_users_own_mistake_gets_no_fix(script):
    fixes = recorded(script, 'torch.compile(lambda x: x @ x, backend="eager")(torch.ones(2, 3))').advise()
    assert fixes == ()
    assert "fails in eager mode too" in str(fixes)


def test_a_healthy_program_has_nothing_to_fix(script):
    recording = recorded(script, 'torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))')
    assert recording.advise() == ()
    with pytest.raises(compdbg.CompdbgError, match="nowhere"):
        recording.advise("nowhere")


WARM_UP = """
    class Warm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.step = 0

        def forward(self, x):
            return x * min(1.0, self.step / 100)

    model = torch.nn.Sequential(Warm())
    compiled = torch.compile(model, backend="eager")
    for n in range(5):
        compiled(torch.randn(4, {width}))
        model[0].step += 1
"""


@pytest.mark.parametrize("width", ["3", pytest.param("3 + n", marks=pytest.mark.slow)])
def test_a_counter_in_a_module_is_made_symbolic(script, width):
    with torch.compiler.config.patch(dynamic_sources=""):
        fixes = recorded(script, WARM_UP.format(width=width)).advise()
        assert fixes[0].summary.startswith("make `self[0].step` symbolic from the first call")
        assert after(fixes[0], script) == set()


def test_a_change_that_leaves_only_the_healthy_recompile_of_many_says_so(script):
    with torch.compiler.config.patch(dynamic_sources="another"):
        fixes = recorded(script, WARM_UP.format(width=3)).advise()
    assert [(fix.summary, fix.verified) for fix in fixes] == [("set `allow_unspec_int_on_nn_module` to True", True)]
    assert (fixes[0].before.compiles, fixes[0].after.compiles) == (5, 2)
    assert [finding.kind for finding in fixes[0].new_findings] == ["recompile"]
    assert fixes[0].summary not in [each.summary for each in fixes.rejected]


@pytest.mark.parametrize(
    "body",
    [
        "if x.max() > 1:\n    x = x / x.max()\nreturn x + 1",
        pytest.param("if x.max() > 1:\n    y = x.sin()\nelse:\n    y = x.cos()\nreturn y", marks=pytest.mark.slow),
        pytest.param("if x.max() > 1:\n    return x.sin()\nreturn x", marks=pytest.mark.slow),
    ],
)
def test_a_branch_on_a_tensor_becomes_a_cond(script, body):
    head = '@torch.compile(backend="aot_eager", fullgraph=True)\ndef limit(x):\n'
    recording = recorded(script, f"{head}{textwrap.indent(body, '    ')}\n\nlimit(torch.arange(4.0))\n")
    assert recording.findings[0].title == "error in trace: a decision depends on data, in limit"
    assert "`torch.cond`" in recording.findings[0].hints[0]
    fixes = recording.advise()
    *chosen, last = fixes
    assert (chosen[-1].summary, last.summary) == ("choose with `torch.cond` at model.py:5", "allow graph breaks")
    assert all(after(fix, script) == set() for fix in chosen)
    assert "-    if x.max()" in fixes._repr_html_()


def test_a_bundle_keeps_what_was_tried_without_success(script):
    text = """
        @torch.compile(backend="eager")
        def repeat(x, times):
            for _ in range(times):
                x = x.sin()
            return x

        for times in range(2, 6):
            repeat(torch.ones(3), times)
    """
    recording = recorded(script, text)
    fixes = recording.advise()
    recording.save("tried.compdbg")
    advice = compdbg.load("tried.compdbg").run.advice
    assert fixes.rejected
    assert (advice.message, advice.rejected) == (fixes.message, fixes.rejected)


@pytest.mark.slow
def test_a_state_that_starts_without_a_gradient_is_given_one(script):
    text = """
        decay = torch.full((8,), 0.5, requires_grad=True)

        @torch.compile(backend="eager")
        def cell(frame, state):
            return (frame + state * decay).tanh()

        state = torch.zeros(4, 8)
        for frame in torch.randn(3, 4, 8):
            state = cell(frame, state)
    """
    fixes = recorded(script, text).advise()
    assert fixes[0].summary == "let `state` require a gradient in every call"
    assert after(fixes[0], script) == set()


def test_nothing_is_offered_for_a_fault_that_the_worker_does_not_have(script):
    text = """
        import os

        HERE = str(os.getpid())

        def backend(graph, inputs):
            assert str(os.getpid()) != HERE
            return graph.forward

        @torch.compile(backend=backend, dynamic=True)
        def double(x):
            y = x + 1
            return y * 2

        double(torch.ones(3))
    """
    fixes = recorded(script, text).advise()
    assert (fixes, fixes.rejected) == ((), ())
    assert "did not reproduce the recording: call 1 gave no error" in fixes.message


def test_a_call_that_fails_only_in_the_worker_is_not_blamed_on_the_program(script):
    text = """
        import os

        HERE = str(os.getpid())

        @torch.compiler.disable
        def stay():
            assert str(os.getpid()) == HERE

        def double(x):
            stay()
            return x * 2

        compiled = torch.compile(double, backend="eager")
        for size in (2, 3):
            compiled(torch.ones(size))
    """
    fixes = recorded(script, text).advise()
    assert fixes == ()
    assert "copy of the program is not faithful: call 1 fails there with AssertionError" in fixes.message


def test_an_option_is_changed_in_a_file_that_only_compiles(script):
    script.with_name("calling.py").write_text(
        "def double(x):\n    return x * 2\n\ndef each(function, inputs):\n    for x in inputs:\n        function(x)\n"
    )
    script.write_text(
        "import torch\nimport calling\n\ncompiled = torch.compile(calling.double, backend='eager', dynamic=False)\n"
        "calling.each(compiled, [torch.ones(size) for size in (2, 3, 4, 5)])\n"
    )
    (fix, *_) = answer_of("advise", script)["fixes"]
    assert fix["verified"], fix["doubt"]
    assert "+compiled = torch.compile(calling.double, backend='eager')" in fix["patch"]
