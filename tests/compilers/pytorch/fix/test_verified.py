"""Each verified patch is applied, and plain Python runs it. torch's own counters and eager mode are the judges."""

import shutil
import textwrap
from pathlib import Path

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.fix import advise
from compdbg.compilers.pytorch.fix.change import Loss
from compdbg.compilers.pytorch.fix.cures.candidates import Candidate
from tests.compilers.pytorch.fix import plain_run
from tests.compilers.pytorch.fix.support import answer_of, flaw, recorded
from tests.support import only_on

pytestmark = only_on("2.13", because="the programs show its faults")

PROGRAMS = Path(__file__).parent / "programs"
MOMENTUM = "../../../../programs/explained/one_cycle_momentum"


def judged(script):
    """The program's fixes, once every verified one has been borne out."""
    recording = recorded(script)
    fixes = recording.advise(finding=0)
    verified = [fix for fix in fixes if fix.verified]
    eager = plain_run.run(script, eager=True) if verified else None
    assert [(fix.summary, why) for fix in verified if (why := flaw(fix, script, recording.findings, eager))] == []
    return fixes


def fixes_of(name, script):
    return judged(Path(shutil.copy(PROGRAMS / f"{name}.py", script)))


def tried(script, text, monkeypatch, make):
    """What `advise` says of one change, which `make` builds from the script's file."""

    def candidates(case):
        change = make(case, case.files[str(script)]).described("the change", "none", Loss.NOTHING)
        return [Candidate.of(change)]

    monkeypatch.setattr(advise, "candidates", candidates)
    return recorded(script, text).advise(finding=0)


@pytest.mark.parametrize("name", [pytest.param("keywords", marks=pytest.mark.slow), "keywords_in_a_method"])
@pytest.mark.slow
def test_arguments_that_are_passed_by_keyword_keep_their_names(name, script):
    fix = fixes_of(name, script)[0]
    assert fix.verified
    assert "call_marked" in fix.patch


@pytest.mark.parametrize(
    "name",
    [
        "scheduled_rate",
        pytest.param("annealed_temperature", marks=pytest.mark.slow),
        pytest.param(MOMENTUM, marks=pytest.mark.slow),
        "growing_prefixes",
    ],
)
def test_no_setting_cures_a_value_that_the_program_changes_between_calls(name, script):
    fixes = fixes_of(name, script)
    assert "allow_unspec_int" not in str(fixes)
    assert all(fix.summary.startswith("allow") and fix.new_findings for fix in fixes if fix.verified), str(fixes)


@pytest.mark.parametrize("name", [pytest.param("declared_range", marks=pytest.mark.slow), "declared_length"])
def test_a_declared_range_loses_no_size_that_works_in_eager_mode(name, script):
    fixes = fixes_of(name, script)
    assert (fixes[0].summary, fixes[0].verified) == ("let marked sizes be specialized where they have to be", True)
    assert "would become an error" in fixes.rejected[0].reason


@pytest.mark.parametrize("name", ["loop_over_rows", pytest.param("loop_over_chunks", marks=pytest.mark.slow)])
def test_a_loop_over_a_size_is_not_cured_by_hiding_the_size(name, script):
    fixes = fixes_of(name, script)
    assert any(each.summary.startswith("compile for any") for each in fixes.rejected)


@pytest.mark.slow
def test_a_mark_that_only_keeps_a_loop_from_being_compiled_is_no_cure(script):
    fixes = recorded(
        script, (PROGRAMS.parents[3] / "programs/ordinary/cell_unrolled_over_time.py").read_text()
    ).advise()
    assert [fix.workaround for fix in fixes] == [True]
    assert "it leaves more of the program to eager mode" in [rejected.reason for rejected in fixes.rejected]


def test_a_program_that_died_outside_compiled_code_is_not_said_to_need_nothing(script):
    fixes = recorded(script, "torch.compile(torch.sin, backend='eager')(torch.ones(2))\n{}['key']\n").advise()
    assert (fixes.why_none, "The program raised `KeyError`" in fixes.message) == ("not_tried", True)


XOR = """
    def scale(image, offset):
        strip = (image.size(0) > 32) ^ (offset > 3)
        return image * (0.5 if strip else 1.0) + offset

    def unused(image):
        return image + 1

    compiled = torch.compile(scale, backend="eager", dynamic=True)
    compiled(torch.ones(40, 2), 2)
    compiled(torch.ones(20, 2), offset=5)
"""


@pytest.mark.slow
def test_a_fix_says_what_it_brings_and_what_it_leaves_to_eager_mode(script):
    pinned, eager = recorded(script, XOR).advise(finding=0)
    assert ({each.kind for each in pinned.new_findings}, pinned.runs_eagerly) == ({"specialized"}, ())
    assert [(each.kind, each.source.line) for each in eager.new_findings] == [("graph_break", 5)]
    assert [(each.source.line, each.whole_function) for each in eager.runs_eagerly] == [(5, False)]
    assert "\n  new finding: graph break" in str(eager)
    assert "\n  now runs eagerly: `strip = (image.size(0) > 32) ^ (offset > 3)`, at model.py:5" in str(eager)


def test_an_edit_that_never_runs_is_not_verified(script, monkeypatch):
    def make(case, file):
        return case.with_options(dynamic=False) + file.replace(file.statement_at(9).value, "image - 1")

    [fix] = tried(script, XOR, monkeypatch, make)
    assert (fix.verified, fix.doubt) == (False, "no input that was tried runs `return image - 1`, at model.py:9.")


@pytest.mark.parametrize(
    ("value", "subject"),
    [
        ("self.scale * 3", "the result of call 1"),
        ("self.scale.detach() * 2", "the gradient of `self.scale`"),
        ("self.scale * 2 + 0 * self.seen.add_(1)", "`self.seen` after the last call"),
    ],
)
def test_a_patch_is_compared_with_the_program_as_it_was(script, monkeypatch, value, subject):
    text = """
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = torch.nn.Parameter(torch.ones(()))
                self.register_buffer("seen", torch.zeros(()))

            def forward(self, x):
                factor = self.scale * 2
                return x * factor

        compiled = torch.compile(Net(), backend="eager")
        for size in (2, 3):
            compiled(torch.ones(size, requires_grad=True)).sum().backward()
    """

    def make(case, file):
        return case.with_options(dynamic=True) + file.replace(file.statement_at(11).value, value)

    fixes = tried(script, text, monkeypatch, make)
    assert fixes == ()
    assert fixes.rejected[0].reason.startswith(f"it changes what the program does: in the recorded calls, {subject}")


@pytest.mark.slow
def test_a_model_with_dropout_and_running_statistics_gets_a_verified_fix(script):
    text = """
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout())
        compiled = torch.compile(model, backend="aot_eager")
        for rows in (4, 6):
            compiled(torch.randn(rows, 3)).square().sum().backward()
    """
    script.write_text("import torch\n" + textwrap.dedent(text))
    assert judged(script)[0].verified


@pytest.mark.parametrize(
    "name",
    [
        "own_limit",
        "setting_that_never_runs",
        pytest.param("torch_imported_late", marks=pytest.mark.slow),
        pytest.param("compiled_forward", marks=pytest.mark.slow),
    ],
)
def test_a_patch_fits_the_way_that_the_program_is_written(name, script):
    fixes = fixes_of(name, script)
    assert fixes
    assert all(fix.verified for fix in fixes)


@pytest.mark.slow
def test_a_file_from_windows_with_tabs_and_an_alias_for_torch_gets_verified_fixes(script):
    text = (PROGRAMS / "compiled_in_a_helper.py").read_text().replace("    ", "\t")
    script.write_text(text, encoding="utf-8-sig", newline="\r\n")
    fixes = judged(script)
    assert all(fix.verified for fix in fixes)
    assert "torch._dynamo.maybe_mark_dynamic(batch[" in fixes[0].patch
    assert 'th.compile(module, backend="eager", dynamic=True)' in fixes[-1].patch


@pytest.mark.slow
def test_a_line_that_calls_other_functions_too_leaves_its_fix_unverified(script):
    best, *others = fixes_of("shared_timer", script)
    assert (best.verified, "dynamic=True" in best.patch) == (True, True)
    assert {fix.doubt for fix in others} == {"model.py:8 may call something else too, which was not tried with it."}


def test_a_call_that_other_code_makes_is_not_edited(script):
    text = """
        compiled = torch.compile(lambda x: x + 1, backend="eager")
        print(list(map(compiled, [torch.ones(2), torch.ones(3)])))
    """
    fixes = recorded(script, text).advise(finding=0)
    assert [(fix.summary, fix.verified) for fix in fixes] == [
        ("make every size and number symbolic from the first call", True)
    ]


@pytest.mark.slow
def test_a_use_of_compile_that_was_not_seen_leaves_its_fix_unverified(script):
    text = """
        import compdbg

        compiled = torch.compile(lambda x: x + 1, backend="eager")
        with compdbg.record() as recording:
            for size in (2, 3):
                compiled(torch.ones(size))
    """
    script.write_text("import torch\n" + textwrap.dedent(text))
    torch._dynamo.reset()
    scope = {"__name__": "model"}
    exec(compile(script.read_text(), str(script), "exec"), scope)
    assert isinstance(scope["recording"], compdbg.Recording)
    assert [
        (fix.verified, "before the recording" in (fix.doubt or "")) for fix in scope["recording"].advise(finding=0)
    ] == [
        (True, False),
        (True, False),
        (False, True),
    ]


@pytest.mark.slow
def test_the_first_use_of_compile_in_a_script_is_seen(script):
    script.write_text(
        "import torch\n"
        "compiled = torch.compile(lambda x: x + 1, backend='eager')\n"
        "list(map(compiled, [torch.ones(2), torch.ones(3)]))\n"
    )
    [fix] = answer_of("advise", script, "--finding", "0")["fixes"]
    assert (fix["verified"], "dynamic=True" in fix["patch"]) == (True, True)


def test_a_healthy_recompile_gets_no_patch_unless_it_is_asked_for(script):
    recording = recorded(script, "f = torch.compile(torch.sin, backend='eager')\nf(torch.ones(2))\nf(torch.ones(3))\n")
    assert [finding.expected for finding in recording.findings] == [True]
    for fixes in (recording.advise(), recording.advise(all=True)):
        assert (fixes, fixes.why_none, "`finding=0`" in fixes.message) == ((), "not_needed", True)


def test_no_fix_says_whether_any_cure_is_known_or_all_of_them_failed(script, monkeypatch):
    assert (
        tried(script, XOR, monkeypatch, lambda case, file: case.with_options(fullgraph=True)).why_none == "all_failed"
    )
    monkeypatch.setattr(advise, "candidates", lambda case: [])
    assert recorded(script).advise().why_none == "no_known_cure"


def test_an_import_that_stands_above_torchs_is_not_added_again(script):
    script.write_text(
        "import logging\n\nimport torch\n\nlog = logging.getLogger('job')\n\n"
        "@torch.compile(backend='eager')\ndef f(x):\n    log.debug('sum %s', x.sum())\n    return x.sin()\n\n"
        "f(torch.ones(3))\n"
    )
    (fix, *_) = recorded(script).advise()
    assert (fix.verified, "+import logging" in fix.patch) == (True, False), fix.doubt
