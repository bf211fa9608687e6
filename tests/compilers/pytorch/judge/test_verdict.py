"""No gap in the evidence may end in `verified`."""

import ast
from dataclasses import replace

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.judge.evidence import Evidence, OtherInputs
from compdbg.compilers.pytorch.judge.gains import gains, is_better, why_no_better
from compdbg.compilers.pytorch.judge.printed import Said, WrittenFile, changed_line, reworded_output
from compdbg.compilers.pytorch.judge.reach import changes_eager_mode, written_by_hand
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.judge.trials.saved import values_as_text
from compdbg.compilers.pytorch.judge.trials.turns import count_turns, one_sided, with_turns
from compdbg.compilers.pytorch.judge.verdict import Aim, fix_from, verdict
from compdbg.model import Finding, Run, Source
from compdbg.model.finding import Outlook
from compdbg.model.results.fix import Counterexample, Fix, Totals

ERROR = Finding("error", "it failed", title="error in trace")
BROKEN = Run("recording", findings=(ERROR,))
CONTROL, AIM = Evidence(run=BROKEN, totals=Totals()), Aim(BROKEN, ERROR, ())
COMPLETE = Evidence(run=Run("recording"), totals=Totals(1, 0, 0, 5), compared=3, not_run=(), others=OtherInputs(9))
LINE = Source("model.py", 3, "return x")
OTHER = Counterexample("f", "call 1", "the result is 2, but 1 without the change")


def test_complete_evidence_is_verified():
    assert verdict(CONTROL, COMPLETE, AIM).verified


@pytest.mark.parametrize(
    "gap",
    [
        {"compared": 0},
        {"uncompared": "rounding changes its shape"},
        {"counterexample": OTHER},
        {"others": None},
        {"others": OtherInputs(9, OTHER)},
        {"others": OtherInputs(doubt="it died")},
        {"not_run": (LINE,), "others": OtherInputs(9, not_run=(LINE,))},
        {"not_run": None, "others": OtherInputs(9, not_run=(LINE,))},
        {"distrust": "the worker traced other ops"},
        {"without_backend": True},
        {"trouble": "it died"},
        {"run": BROKEN},
        {"totals": Totals(1, 0, 0, 0)},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("aim", [AIM, None], ids=["ours", "the user's"])
def test_a_gap_in_the_evidence_is_not_verified(gap, aim):
    assert not verdict(CONTROL, replace(COMPLETE, **gap), aim).verified


def test_a_control_without_the_finding_verifies_nothing():
    assert verdict(replace(CONTROL, run=Run("recording")), COMPLETE, AIM).objection == "the finding does not occur"


def test_a_break_that_only_moves_is_not_cured():
    old, new = (
        Finding("graph_break", "", cause="print_call", function=name, source=Source("model.py", line, f"{name}()"))
        for name, line in (("step", 3), ("helper", 9))
    )
    control, moved = (replace(COMPLETE, run=Run("", findings=(it,)), totals=Totals(2, 1, 0, 5)) for it in (old, new))
    aim = Aim(control.run, old, ())

    assert verdict(control, moved, aim).objection == "it only moves the graph break"
    assert verdict(replace(control, totals=Totals(3, 1, 0, 5)), moved, aim).verified


def test_many_recompiles_in_place_of_the_healthy_one_are_a_new_finding():
    one, many = (Finding("recompile", "", title=title, expected=title == "one") for title in ("one", "many"))
    before, after = (replace(COMPLETE, run=Run("recording", findings=(it,))) for it in (one, many))
    fix = fix_from(Fix("print later", "", "", False), verdict(before, after), before, after, before.run)

    assert [finding.title for finding in fix.new_findings] == ["many"]


def test_a_line_that_only_other_inputs_reach_has_run():
    assert verdict(CONTROL, replace(COMPLETE, not_run=(LINE,)), AIM).verified


def test_a_slower_fix_says_so_in_its_first_line():
    before, after = (replace(COMPLETE, totals=Totals(1, 0, 0, 5, seconds, 0.0001)) for seconds in (0.001, 0.003))
    fix = fix_from(Fix("do less", "", "", False, workaround=True), verdict(before, after), before, after, BROKEN)
    assert str(fix).startswith("verified workaround: do less (a call takes 3.0 times as long)\n")


@pytest.fixture
def skipped():
    """A compile that torch keeps out of CUDA graphs, since it is on the CPU."""
    with torch.no_grad(), compdbg.record() as recording:
        torch.compile(lambda x: x.tanh() + 1, backend="cudagraphs")(torch.ones(3))
    return recording.compiles[0]


@pytest.mark.parametrize(("kind", "is_worth_it"), [("graph_break", False), ("error", True)])
@pytest.mark.parametrize("were_skipped", [0, 1], ids=["all were CUDA graphs", "one was not"])
def test_only_a_fault_is_worth_the_cuda_graphs_of_a_program(kind, is_worth_it, were_skipped, skipped):
    found, kept = Finding(kind, "it went wrong"), replace(skipped, cudagraphs_skipped=None)
    recorded = Run("recording", compiles=(kept, *[skipped] * were_skipped), findings=(found,))
    control = Evidence(run=recorded, totals=Totals(2, 1, 0, 5))
    trial = replace(COMPLETE, run=Run("recording", compiles=(skipped,)))

    assert verdict(control, trial, Aim(recorded, found, ())).verified is is_worth_it
    assert (is_better(trial, control), is_better(control, trial)) == (is_worth_it, not is_worth_it)
    assert "CUDA graphs" in why_no_better(control, trial)


def test_a_break_is_better_than_a_compile_in_every_call():
    broken = Evidence(run=Run("recording", outlook=Outlook("settled")), totals=Totals(2, 1, 0, 24))
    growing = Evidence(run=Run("recording", outlook=Outlook("growing")), totals=Totals(3, 0, 0, 28))

    assert not is_better(growing, broken)
    assert "keeps recompiling" in why_no_better(broken, growing)


def test_a_tenth_of_a_millisecond_between_two_processes_is_no_difference():
    before, after = (replace(COMPLETE, totals=Totals(1, 0, 0, 5, seconds, 0)) for seconds in (0.00008, 0.00018))
    assert gains(before, after) == {}


@pytest.mark.parametrize(
    ("new", "changes"),
    [
        ("import torch._dynamo\ntorch._dynamo.config.allow_rnn = True\ng = torch.compile(f)", False),
        ("g = torch.compile(f, dynamic=True)  # one compile", False),
        ("g = torch.compile(h)", True),
        ("g = f", False),
        ("g = torch.compile(f)\nrules.compile()", True),
        ("torch.backends.cudnn.allow_tf32 = False\ng = torch.compile(f)", True),
        ("import fast_math as math\ng = torch.compile(f)", True),
    ],
)
def test_only_the_compilers_own_settings_spare_a_patch_the_other_inputs(new, changes):
    assert changes_eager_mode((written_by_hand("model.py", "g = torch.compile(f)", new),)) is changes


@pytest.mark.parametrize(("keyword", "changes"), [("dynamic", False), ("ignore_case", True)])
def test_a_method_named_compile_is_torchs_only_with_torchs_keywords(keyword, changes):
    edited = written_by_hand("model.py", "it.compile()", f"it.compile({keyword}=True)")
    assert changes_eager_mode((edited,)) is changes


@pytest.mark.parametrize(
    ("runs", "after", "differs"),
    [
        (["loss 8.055"], "loss 8.564", True),
        (["loss 8.055"], "loss 8.056", False),
        (["loss 8.055"], "loss nan", True),
        (["17 right"], "18 right", True),
        (["1.0000e-05"], "1.0010e-05", True),
        (["loss 8.055 in 0.10 s", "loss 8.055 in 3.52 s"], "loss 8.055 in 0.44 s", False),
        (["loss 8.055 in 0.10 s", "loss 8.055 in 3.52 s"], "loss 8.564 in 0.10 s", True),
    ],
)
def test_a_printed_number_counts_where_it_is_steady(runs, after, differs):
    assert (changed_line(runs, after) is not None) is differs


@pytest.mark.parametrize(
    ("before", "after", "edits_output", "doubt"),
    [
        (["spam\nham"], "ham\nspam", True, "it prints other words"),
        (["spam 1\nham 2"], "spam 1", False, "it prints 1 line in place of 2"),
        (["spam 1\nham 2"], "spam 1", True, None),
        (["loss tensor(1.5, grad_fn=<MeanBackward0>)"], "loss: 1.5", True, None),
        (["in /tmp/ab\nspam", "in /tmp/cd\nspam"], "in /tmp/ef\nspam", False, None),
        (["in /tmp/ab\nspam", "in /tmp/cd\nspam"], "in /tmp/ef\nham", False, "it prints 0 lines in place of 1"),
        (["1.5\n2.5"], "1.5\n2.5\n0.0", True, "it prints 3 lines in place of 2"),
        (["[1.5, 2.5]"], "[1.5, 2.5, 0.0]", True, "it prints other words"),
        (["loss 1.5"], "compiling\nloss 1.5", True, None),
        (["one\ntwo", "two\none"], "two\none", False, None),
    ],
)
def test_the_words_that_a_program_prints_are_results(before, after, edits_output, doubt):
    assert reworded_output([Said(text, {}) for text in before], Said(after, {}), edits_output) == doubt


def test_a_file_with_more_rows_is_another_result():
    before, after = (Said("", {"a.csv": WrittenFile("a file", text)}) for text in ("1,2\n", "1,2\n0,0\n"))
    assert reworded_output([before], after, True) == "it writes 2 lines in place of 1 to a file"


def test_a_number_is_compared_with_the_tensor_that_was_printed_in_its_place():
    assert changed_line(["loss tensor(1.5000, device='cuda:0')"], "loss 1.5") is None
    assert changed_line(["loss tensor(1.5000, device='cuda:0')"], "loss 1.7500")


def test_a_saved_number_may_become_a_tensor_but_a_tensor_keeps_its_dtype():
    assert values_as_text({"lr": 0.5}) == values_as_text({"lr": torch.tensor(0.5)})
    assert values_as_text(torch.ones(2)) != values_as_text(torch.ones(2).half())


def test_a_new_test_that_goes_both_ways_or_runs_once_leaves_nothing_untried():
    file = written_by_hand("job.py", "for n in ns:\n    f(n)\n", "for n in ns:\n    f(n if n < 3 else 3)\n")
    for numbers, untried in (([1, 5], 0), ([1], 0), ([1, 2], 1), ([4, 5], 1)):
        turns = count_turns()
        exec(compile(with_turns(file, ast.parse(file.new)), "job.py", "exec"), {"ns": numbers, "f": abs})
        assert len(list(one_sided((file,), turns))) == untried


@pytest.mark.parametrize(
    ("unpatched", "patched", "is_same"),
    [
        (1.00005, 1.00005, True),
        (1.00005, 1.0, True),
        (1.0, 1.00005, False),
        (1.00005, 1.0001, False),
        (1.01, 1.01, False),
    ],
)
def test_only_a_slight_drift_that_the_compiled_program_had_is_not_the_patchs(unpatched, patched, is_same):
    eager, before, after = runs = CallResults(), CallResults(), CallResults()
    for results, value in zip(runs, (1.0, unpatched, patched), strict=True):
        results.add_call("step", "call 1", {}, torch.tensor([value, 1.0]))

    assert (eager.compare(after, lambda arithmetic: eager, before).counterexample is None) is is_same
