"""The first finding of each failing program, against tests/programs/expected.json."""

import json

import pytest
import torch
from torch._inductor.codegen.cpp import CppOverrides, CppVecOverrides
from torch._inductor.cpu_vec_isa import pick_vec_isa

import compdbg
from tests.support import EXPECTED, PROGRAMS, cli, only_on, record_program, some_in_ci

REPORTED = json.loads((PROGRAMS / "reported" / "expected.json").read_text())
DYNAMIC = json.loads((PROGRAMS / "dynamic" / "expected.json").read_text())
FIRST_CASES = [name for name, case in EXPECTED.items() if case["kind"] in ("error", "recompile")]


@pytest.mark.parametrize("name", some_in_ci(FIRST_CASES, 3))
def test_the_first_finding_names_the_stage_the_call_and_the_line(name, no_disk_cache):
    recording, error = record_program(name)
    finding, expected = recording.findings[0], EXPECTED[name]

    assert (error is not None) == (expected["kind"] == "error")
    assert [getattr(finding, key) for key in ("kind", "stage", "backward", "call")] == [
        expected[key] for key in ("kind", "stage", "backward", "call")
    ]
    assert (finding.source and finding.source.text) in (expected["lines"] or [None])
    assert expected["op"] in (None, finding.op)
    assert not [note for note in recording.run.notes if "compdbg failed" in note]


@pytest.mark.parametrize(
    "name", some_in_ci([name for name, case in REPORTED.items() if case["kind"] not in ("crash", "wrong_result")], 3)
)
def test_faults_from_public_reports_have_their_kind_stage_and_line(name, no_disk_cache):
    finding, expected = record_program(f"reported/{name}")[0].findings[0], REPORTED[name]

    assert (finding.kind, finding.stage, finding.call) == (expected["kind"], expected["stage"], expected["call"])
    assert (finding.source and finding.source.text) in (expected["lines"] or [None])


@pytest.mark.parametrize(
    ("name", "op", "said"),
    [
        ("oscillator_phase_wrap", None, "value = (0.0375 * mixed.size(1)) % 2.0"),
        ("patch_rows_by_division", "aten.div.Tensor_mode", "Keep `features.size(3)` static"),
        ("backward_antialiased_thumbnail", "aten._upsample_bicubic2d_aa.default", "tracing the backward graph"),
        (
            "backward_prefix_without_markers",
            "aten.slice_scatter.default",
            "read at backward_prefix_without_markers.py:18",
        ),
        ("voiced_frames_summary", "aten._adaptive_avg_pool2d.default", "size = u0"),
        ("mark_dynamic_long_recording", "aten.mean.dim", "a `min` and a `max` within which `wave.size(1) <= 4096`"),
    ],
)
@pytest.mark.slow
def test_faults_of_dynamic_sizes_have_their_line_op_and_cause(name, op, said, no_disk_cache):
    recording, expected = record_program(f"dynamic/{name}")[0], DYNAMIC[name]
    finding = recording.findings[0]

    assert (finding.stage, finding.source.text, finding.op) == (expected["stage"], expected["lines"][0], op)
    assert said in " ".join(str(recording).split())


@pytest.mark.parametrize(("name", "line"), [("sin", "waved = x.sin()"), ("erf", "eased = waved.erf()")])
@only_on("2.13", "2.14", because="older ones do not say which nodes a kernel holds")
def test_a_kernel_that_does_not_compile_is_blamed_on_the_op_that_its_bad_line_names(name, line, monkeypatch):
    def chain(x):
        waved = x.sin()
        eased = waved.erf()
        return eased + 1

    overrides = CppVecOverrides if pick_vec_isa() else CppOverrides
    monkeypatch.setattr(overrides, name, staticmethod(lambda value: f"{value}.{name}(no_such_variable)"))
    with pytest.raises(Exception, match="no_such_variable"), compdbg.record(cold=True) as recording:
        torch.compile(chain)(torch.ones(64))

    finding = recording.findings[0]
    assert (finding.stage, finding.source.text, finding.op) == ("codegen", line, f"aten.{name}.default")


def test_area_upsample_reads_as_the_style_guide_has_it():
    recording, _ = record_program("area_upsample")

    assert str(recording).startswith(
        """\
error in lowering: aten._adaptive_avg_pool2d.default, in Enlarge.forward

  area_upsample.py:13    return self.resize(x)

Inductor needs a yes or no for `window_size > 25` (lowering.py:6006), but `window_size` depends on
symbolic sizes. dynamic=True left `x.size(2)` and `x.size(3)` symbolic.

  window_size = ((2*a + 13) // a) * ((2*b + 17) // b)    = 4
            a = int(2.0 * x.size(2))                     = 30
            b = int(2.0 * x.size(3))                     = 38
  derived under x.size(2) == 15 and x.size(3) == 19
"""
    )
    assert recording.findings[0].sizes == {"x.size(2)": 15, "x.size(3)": 19}


def test_an_expression_no_longer_holds_where_its_guards_fail():
    recording, _ = record_program("area_upsample")
    same, other = recording.whatif({"x.size(1)": 5}), recording.whatif({"x.size(2)": 3})

    assert (same.verdict, same.values, same.values_hold) == ("error", {"window_size": 4}, True)
    assert (other.verdict, other.values, other.values_hold) == ("recompile", {"window_size": 8}, False)
    assert "no longer holds: it was derived under x.size(2) == 15" in str(other)


@pytest.mark.parametrize(
    ("name", "stage", "line", "quoted", "values"),
    [
        ("reflect_pad_planted", "lowering", 40, "x.size(3) + k - 1", {"width + left + right": 14}),
        ("dense_guard_planted", "guard", 16, "takes 2 positional arguments but 8 were given", {"guard": True}),
    ],
)
@only_on("2.13", because="the defects are planted in its tables")
def test_a_defect_planted_in_torch_is_explained(name, stage, line, quoted, values):
    """They change torch's tables, so each has a process of its own."""
    finding = json.loads(cli("report", PROGRAMS / f"{name}.py", "--json").stdout)["findings"][0]

    assert (finding["kind"], finding["stage"], finding["source"]["line"]) == ("error", stage, line)
    assert quoted in finding["message"]
    assert finding["values"] == values


@only_on("2.8", because="the guard raises only there")
def test_the_dense_guard_of_torch_2_8_is_explained_with_nothing_planted():
    finding = json.loads(cli("report", PROGRAMS / "dense_guard.py", "--json").stdout)["findings"][0]

    assert (finding["kind"], finding["stage"], finding["source"]["line"]) == ("error", "guard", 12)
    assert "takes 2 positional arguments but 8 were given" in finding["message"]
