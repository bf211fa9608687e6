"""`verify` on whole programs, in real workers."""

import textwrap

import pytest

from compdbg.compilers.pytorch.compiler import Torch
from compdbg.formats.patches import lines_of, unified
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Rewrite
from tests.compilers.pytorch.fix.support import recorded
from tests.compilers.pytorch.judge.edits import RIGHT, versions
from tests.support import only_on

slow = pytest.mark.slow


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "model.py"


def verify(script, text, *others):
    old, new = versions(text, calls="")
    script.write_text(old)
    fix = Torch().verify([str(script)], None, [Rewrite(str(script), old, new), *others], ReplayOptions())
    assert script.read_text() == old
    return fix


def verify_on_recording(script, old, new):
    script.write_text(old)
    return recorded(script).verify(unified(script.name, lines_of(old), lines_of(new), 3))


PADDED = """
    def f(scores):
        return torch.stack([score * 2 for score in scores]){}
    compiled = torch.compile(f, backend="eager", dynamic=False)
    for size in (3, 5):
        <<<
        result = compiled(torch.arange(1.0, size + 1))
        ===
        {}
        >>>
        print(result)
"""
IN_ONE_LINE = "result = compiled(nn.functional.pad(torch.arange(1.0, size + 1), (0, -size % 8)))"
IN_TWO_LINES = (
    "scores = torch.arange(1.0, size + 1)\n        result = compiled(nn.functional.pad(scores, (0, -size % 8)))"
)


@pytest.mark.parametrize("edit", [pytest.param(IN_ONE_LINE, marks=slow), IN_TWO_LINES], ids=["one line", "two lines"])
def test_padding_that_changes_a_maximum_of_other_data_is_refused(script, edit):
    fix = verify(script, PADDED.format(".amax(0)", edit))
    assert (fix.verified, fix.same_results, "compiles" in fix.better) == (False, False, True)
    assert "the result" in fix.counterexample.difference


@pytest.mark.parametrize("edit", [IN_ONE_LINE, pytest.param(IN_TWO_LINES, marks=slow)], ids=["one line", "two lines"])
def test_padding_that_is_cut_off_again_is_verified(script, edit):
    fix = verify(script, PADDED.format("", f"{edit}[:size]"))
    assert (fix.doubt, fix.before.compiles, fix.after.compiles) == (None, 2, 1)
    assert fix.other_inputs > 20


TRAINING = """
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    @torch.compile(backend="eager")
    def step(x):
        loss = model(x).square().mean()
        {within}

    def main():
        for _ in range(3):
            {call}
            loss.backward()
            optimizer.step()
            {clearing}
        {report}

    main()
"""


def training(**edits):
    parts = {"within": "return loss", "call": "loss = step(torch.randn(5, 4))", "clearing": "optimizer.zero_grad()"}
    parts["report"] = "print(f'loss {loss.item():.3f}')"
    for name, (old, new) in edits.items():
        margin = " " * (12 if name in ("call", "clearing") else 8)
        parts[name] = f"\n{margin}".join(f"<<<\n{old or parts[name]}\n===\n{new}\n>>>".split("\n"))
    return TRAINING.format(**parts)


def test_a_print_that_moves_behind_the_call_is_verified(script):
    within = "print('mean', x.mean().item())\nreturn loss", "return loss, x.mean()"
    fix = verify(
        script, training(within=within, call=("", "loss, mean = step(torch.randn(5, 4))\nprint('mean', mean.item())"))
    )
    assert (fix.doubt, fix.workaround, fix.remaining, fix.cost) == (None, False, (), "")
    assert "graph_breaks" in fix.better


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        pytest.param({"clearing": ("", "pass")}, "the result of call 3", marks=slow),
        ({"report": ("", "print(f'loss {loss.item() * 1.06:.3f}')")}, "it prints other numbers"),
    ],
    ids=["between the calls", "after the last call"],
)
def test_an_edit_outside_compiled_code_is_judged_too(script, edits, words):
    fix = verify(script, training(**edits))
    assert (fix.verified, fix.same_results) == (False, False)
    assert words in fix.counterexample.difference


@slow
def test_a_time_that_is_printed_is_no_result(script):
    timed = "import time\nstarted = time.perf_counter()\n" + textwrap.dedent(RIGHT["a sign chooses"])
    timed += "torch.compile(f, backend='eager')(*example())\nprint('took', time.perf_counter() - started)\n"
    assert verify(script, timed).doubt is None


@slow
def test_an_edit_that_turns_compiling_off_is_not_verified(script):
    fix = verify(
        script, "<<<\nf = torch.compile(torch.sin, backend='eager')\n===\nf = torch.sin\n>>>\nf(torch.ones(2))\n"
    )
    assert (fix.verified, fix.doubt) == (False, "it leaves nothing compiled.")


@slow
def test_an_edit_that_only_allows_breaks_is_a_workaround(script):
    text = """
        def f(x):
            y = x + 1
            return y if y.sum() > 0 else -y
        <<<
        compiled = torch.compile(f, backend="eager", fullgraph=True)
        ===
        compiled = torch.compile(f, backend="eager")
        >>>
        compiled(torch.ones(2))
    """
    fix = verify(script, text)
    assert (fix.verified, fix.workaround, fix.better) == (True, True, ("faults",))


@slow
def test_a_new_module_is_run_and_a_changed_data_file_is_a_doubt(script):
    text = """
        <<<
        double = lambda x: x * 2
        ===
        from helpers import double
        >>>
        torch.compile(double, backend="eager")(torch.ones(2) * float(open("rate.txt").read()))
    """
    (rate := script.with_name("rate.txt")).write_text("1")
    helpers = Rewrite(str(script.with_name("helpers.py")), "", "def double(x):\n    return x + x\n")
    unread = Rewrite(str(script.with_name("notes.md")), "a", "b")
    assert verify(script, text, helpers, unread).doubt is None
    assert "the program reads rate.txt" in verify(script, text, helpers, Rewrite(str(rate), "1", "2")).doubt


def test_an_edit_that_is_no_python_is_refused_at_once(script):
    fix = verify(script, "<<<\nx = 1\n===\nx = (\n>>>\n")
    assert (fix.verified, "model.py is no longer Python" in fix.doubt) == (False, True)


def test_a_recording_judges_an_edit_on_its_copy_of_the_calls(script):
    old, new = versions(RIGHT["a loss scale backs off"])
    fix = verify_on_recording(script, old, new.replace("> 100", "> 104"))
    assert (fix.tried, fix.verified) == ("replay", False)
    assert fix.counterexample.values.keys() == {"x"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f(x, eps=1e-3)", "def f(x, eps=1e-1)"),
        ("SCALE = 2", "SCALE = 3"),
        pytest.param("    optimizer_step()\n", "    pass\n", marks=slow),
    ],
)
def test_a_replay_does_not_vouch_for_code_that_it_does_not_run(script, old, new):
    text = """import torch
SCALE = 2
def f(x, eps=1e-3):
    return x * SCALE + eps
def optimizer_step():
    return None
def main():
    torch.compile(f, backend="eager")(torch.ones(2))
    optimizer_step()
main()
"""
    fix = verify_on_recording(script, text, text.replace(old, new))
    assert (fix.verified, fix.same_results) == (False, None)
    assert "`--rerun`" in fix.doubt


@slow
def test_an_edit_of_the_input_of_a_call_whose_result_is_dropped_is_judged_by_that_result(script):
    text = """
        compiled = torch.compile(torch.sin, backend="eager")
        x = torch.ones(3)
        <<<
        ===
        x = x.clamp(max=50)
        >>>
        compiled(x)
    """
    assert "`x` " in verify(script, text).counterexample.input


@pytest.mark.parametrize(("value", "doubt"), [("math.sqrt(4)", None), ("TWO", "has no `TWO`")])
def test_a_replay_imports_what_only_the_edit_reads_and_doubts_any_other_global(script, value, doubt):
    text = (
        "import math, torch\nTWO = 2\ndef f(x):\n    return x * 2\ntorch.compile(f, backend='eager')(torch.ones(2))\n"
    )
    fix = verify_on_recording(script, text, text.replace("x * 2", f"x * {value}"))
    assert fix.counterexample is None
    assert fix.verified if doubt is None else doubt in fix.doubt


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(x * w).detach()", "x * w", "requires a gradient"),
        pytest.param("x.t().contiguous()", "x.t()", "is not contiguous", marks=slow),
        pytest.param("x.sum().item()", "x.sum()", "is a tensor", marks=slow),
    ],
)
def test_a_replay_doubts_a_result_that_its_caller_may_not_be_able_to_take(script, old, new, words):
    text = """import torch
w = torch.ones(3, requires_grad=True)
def f(x):
    return {}, x + w
torch.compile(f, backend="eager")(torch.ones(2, 3))
"""
    fix = verify_on_recording(script, text.format(old), text.format(new))
    assert (fix.verified, fix.counterexample) == (False, None)
    assert f"the result of call 1 at `[0]` {words}" in fix.doubt


@slow
def test_the_run_time_counts_every_function_and_not_only_the_one_called_last(script):
    text = """import time, torch
@torch.compiler.disable
def wait():
    time.sleep({})
def first(x):
    wait()
    return x + 1
torch.compile(first, backend="eager")(torch.ones(2))
torch.compile(torch.sin, backend="eager")(torch.ones(2))
"""
    fix = verify_on_recording(script, text.format(0), text.format(0.02))
    assert fix.after.call_seconds >= 0.02


LOG = """
    import logging, time
    logging.basicConfig(filename="run.log", format="%(asctime)s %(message)s")
    total = sum(torch.compile(torch.sin, backend="eager")(torch.ones(2)).sum().item() for _ in range(3))
    logging.warning("took %s", time.perf_counter())
    def report(total):
        <<<
        open("score.csv", "w").write(f"score,{{total / 3:.4f}}")
        ===
        print(f"score,{}", file=open("score.csv", "w"))
        >>>
    report(total)
"""


@pytest.mark.parametrize(
    ("written", "doubt"),
    [
        ("{total / 2:.4f}", "it writes other numbers to the file that model.py:"),
        pytest.param("{torch.tensor(total / 3)!r}", "opens is gone, or reads otherwise", marks=slow),
        pytest.param("{total * (1 / 3):.4f}", None, marks=slow),
    ],
)
def test_the_text_that_a_program_writes_to_its_files_is_a_result(script, written, doubt):
    fix = verify(script, LOG.format(written))
    assert fix.verified if doubt is None else doubt in fix.doubt
    assert [path.name for path in script.parent.iterdir()] == ["model.py"]


SAVING = """
    import numpy, os, pickle, time
    scores = torch.compile(torch.sin, backend="eager")(torch.arange(40.0))
    def report(scores):
        <<<
        kept = scores / 3
        ===
        kept = {}
        >>>
        {}
    report(scores)
"""
CHECKPOINT = "torch.save({'kept': kept, 'at': time.time()}, name := f'{time.time_ns()}.tmp'); os.replace(name, 'a.pt')"


@pytest.mark.parametrize(
    ("kept", "saving", "doubt"),
    [
        ("scores.flip(0) / 3", CHECKPOINT, "it writes other numbers to the file that model.py:"),
        pytest.param("scores * (1 / 3)", CHECKPOINT, None, marks=slow),
        pytest.param("(scores / 3).double()", CHECKPOINT, "is gone, or reads otherwise", marks=slow),
        pytest.param("scores / 3.01", "numpy.save('kept', kept.numpy())", "it writes other numbers", marks=slow),
        pytest.param("scores * (1 / 3)", "numpy.savez('kept', a=kept.numpy())", None, marks=slow),
        pytest.param("scores / 2", "pickle.dump(kept.tolist(), open('a', 'wb'))", "it writes other", marks=slow),
        pytest.param("scores / 2", "open('a', 'wb').write(kept.numpy().tobytes())", "reads otherwise", marks=slow),
        pytest.param("scores.div(3)", "open('a', 'wb').write(kept.numpy().tobytes())", None, marks=slow),
    ],
)
def test_what_a_program_saves_in_a_binary_file_is_a_result(script, kept, saving, doubt):
    fix = verify(script, SAVING.format(kept, saving))
    assert fix.verified if doubt is None else doubt in (fix.doubt or "")


@slow
@pytest.mark.parametrize(("limit", "is_same"), [("> 60", False), ("> 100 / 2", True)])
def test_an_edit_of_when_the_loop_skips_a_step_is_judged(script, limit, is_same):
    call = "loss = step(torch.randn(5, 4))\nif loss {}:\n    continue"
    fix = verify(script, training(call=(call.format("> 50"), call.format(limit))))
    assert fix.same_results is is_same


LOGGED_LOOP = """
    import copy, logging
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(filename)s:%(lineno)d %(message)s")
    layer, best = torch.nn.Linear(2, 1), 9.0
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    step = torch.compile(lambda x: layer(x).square().mean(), backend="eager")
    for count in range(4):
        x = torch.randn(3, 2)
        <<<
        loss = step(x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if loss.item() < best:
            best, kept = loss.item(), copy.deepcopy(layer.state_dict())
        ===
{}
        >>>
    torch.save(kept, "best.pt")
    <<<
    logging.info("spread %.4f", layer.weight.std())
    print(["low", "high"][layer.weight.argmax()])
    ===
    logging.info("spread %.4f", layer.weight.{}())
    print(["low", "high"][layer.weight.{}()])
    >>>
"""
LOOP = """\
optimizer.zero_grad()
loss = step(x)
loss.backward()
optimizer.step()
value = loss.item()
if value < best:
    best = value
    kept = copy.deepcopy(layer.state_dict())"""


@pytest.mark.parametrize(
    ("spread", "label", "doubt"),
    [
        ("std", "argmax", None),
        ("var", "argmax", "it prints other numbers"),
        pytest.param("std", "argmin", "it prints other words", marks=slow),
    ],
)
@pytest.mark.slow
def test_an_edit_of_the_loop_is_judged_by_all_that_the_program_says(script, spread, label, doubt):
    """The right edit clears the gradients sooner, names a value, and moves the line that a log names."""
    fix = verify(script, LOGGED_LOOP.format(textwrap.indent(LOOP, " " * 8), spread, label))
    assert fix.doubt is None if doubt is None else doubt in str(fix)


@slow
def test_a_branch_that_waits_for_a_later_step_is_untried(script):
    text = """
        total = 0
        for count in range(4):
            torch.compile(torch.sin, backend="eager")(torch.ones(2))
            <<<
            total += 1
            ===
            total += 1 if count < 50 else 2
            >>>
        print(total)
    """
    assert "`count < 50`, at model.py:7, was always true" in verify(script, text).doubt


@slow
def test_a_setting_that_silences_a_print_has_that_as_its_cost(script):
    text = """
        import torch._dynamo
        <<<
        ===
        torch._dynamo.config.ignore_logging_functions.add(print)
        >>>
        torch.compile(lambda x: print("seen") or x.sin(), backend="eager")(torch.ones(2))
    """
    assert "is gone" in verify(script, text).cost


INNER_PRINT = """
    import torch._dynamo
    <<<
    ===
    torch._dynamo.config.reorderable_logging_functions.add(print)
    >>>
    def inner(x):
        {}
        return x.sin()
    def outer(x):
        {}
        return inner(x).cos()
    torch.compile(outer, backend="eager")(torch.ones(2))
"""


@only_on("2.13", because="it loses a moved call within a function that it inlines")
@pytest.mark.parametrize("way", ["replay", pytest.param("rerun", marks=slow)])
@pytest.mark.parametrize("is_inner", [True, pytest.param(False, marks=slow)])
def test_a_print_that_is_to_move_must_not_vanish(script, way, is_inner):
    text = INNER_PRINT.format(*(("print('seen')", "pass") if is_inner else ("pass", "print('seen')")))
    fix = verify(script, text) if way == "rerun" else verify_on_recording(script, *versions(text, calls=""))
    assert "no longer printed" in fix.doubt if is_inner else fix.verified


@slow
def test_two_functions_whose_arguments_have_one_name_are_both_compared_at_the_end(script):
    text = """
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    encode = torch.compile(lambda model, x: model(x), backend="eager")
    @torch.compile(backend="eager")
    def decode(model, x):
        return model(x).sin()
    model = first
    encode(model, torch.ones(2)).sum().backward()
    model = second
    decode(model, torch.ones(2)).sum().backward()
    <<<
    torch.optim.SGD(first.parameters(), 0.1).step()
    ===
    torch.optim.SGD(first.parameters(), 0.2).step()
    >>>
    """
    fix = verify(script, text)
    assert fix.same_results is False
    assert "`model.weight`" in fix.counterexample.difference
