"""Stand-ins for errors that people pasted into bug reports. What each should say is model-labelled."""

import json

import pytest

import compdbg
from tests.support import PROGRAMS

DRAWN = PROGRAMS / "drawn"
SAID = {
    "first/cache_entry_cannot_be_decoded": ("cannot be read", None),
    "first/export_branches_on_length": ("torch.cond", "positions.py:41"),
    "first/linear_call_cut_short": ("`linear` refused", None),
    "first/linker_lacks_driver_library": ("`libcuda.so`", None),
    "first/power_of_symbolic_integer": ("libdevice.pow(2.0, ks0)", None),
    "first/recomputation_saves_other_tensors": ("saved other tensors", "finetune.py:212"),
    "first/replayed_output_in_backward": ("after the next run", "fused.py:18"),
    "second/item_warning_without_head": ("read into Python", "metrics.py:63"),
    "second/meta_weight_one_line": ("`linear` refused", "attention.py:208"),
    "second/nan_comparison_tail": ("symbolic sizes", None),
    "second/notebook_batch_of_one": ("it is 1 in the example", None),
    "second/overwritten_in_table_cell": ("after the next run", "losses.py:38"),
    "second/rank_misses_cache_file": ("missing from the cache", None),
    "second/rotary_table_mismatch": ("`mul` refused", "rotary.py:44"),
    "second/windows_kernel_path": ("260 characters", None),
    "third/compile_in_loader_worker": ("`DataLoader`'s worker", None),
    "third/export_without_user_name": ("a user without a name", None),
    "third/python_headers_missing": ("the header `Python.h`", None),
    "third/second_run_truth_test": ("a test of its truth", "model_store.py:58"),
}


@pytest.mark.parametrize("name", SAID)
def test_the_cause_and_the_line_are_told(name):
    (draw, case), (words, line) = name.split("/"), SAID[name]
    recording = compdbg.load(DRAWN / draw / "pasted" / f"{case}.txt")
    finding = recording.findings[0]

    assert finding.kind == json.loads((DRAWN / draw / "pasted" / "expected.json").read_text())[case]["kind"]
    assert words in " ".join(str(recording).split())
    assert (finding.source and str(finding.source)) == line
    assert "__init__.py" not in " ".join(recording.run.notes)
