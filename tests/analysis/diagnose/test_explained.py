"""Programs that were rebuilt from public reports: the finding is the right one, and its text tells the cure."""

import json

import pytest

from tests.analysis.diagnose.causes import UNREADABLE
from tests.support import PROGRAMS, record_program, some_in_ci

SAID = {
    "explained/blocks_index_cache": "Look the item of `store.slots` up outside",
    "explained/export_from_one_example": "is 2 or more",
    "explained/force_matching": "second backward pass",
    "explained/fresh_grad_each_step": "has been freed",
    "explained/history_appended": "add it outside the compiled function",
    "explained/hook_added_later": "the hook `silence`",
    "explained/one_cycle_momentum": "cycle_momentum=False",
    "explained/running_floor_of_nothing": "dim = -",
    "explained/scale_heads_in_place": "hidden.relu()",
    "explained/snapshot_then_clear": "differs",
    "explained/spread_until_done": "runs eagerly",
    "explained/thumbnail_then_normalise": "overwrites a tensor in place",
    "explained/warm_up_other_mode": "all under `inference_mode`",
    "explained/weights_of_many_shapes": "force_parameter_static_shapes = False",
    "unseen/batch_reused_before_backward": "Change `batch` only after `backward`",
    "unseen/buffer_starts_to_need_grad": "self.load.requires_grad changed",
    "unseen/gain_by_frequency": "Look the item of `GAINS` up outside",
    "unseen/half_into_linear": "Eager mode refuses this line",
    "unseen/in_place_on_exp": "overwrites a tensor in place",
    "unseen/blocks_mix_differently": "graph break: a call of print",
    "unseen/branches_return_unlike": "the same number from each",
    "unseen/photos_of_every_size": "or pad to a few sizes",
    "unseen/record_gains_a_field": "It is longer in each call",
    "unseen/row_added_then_scaled": "Clone the result",
    "unseen/scores_by_user": "the keys of scores changed",
    "around/array_in_inference_mode": "or use `torch.no_grad()`",
    "around/export_returns_own_cache": "Return its tensors",
    "around/own_generator_gain": "goes on with another number",
    "drawn/first/export_with_one_example": "is 2 or more",
    "drawn/first/forecaster_loads_itself": "is not kept",
    "drawn/first/smoke_test_tokens": "An index in your data",
    "drawn/first/vendor_layers_opt_out": "is marked to run eagerly",
    "drawn/second/one_forward_for_all_linears": "self.weight has another size",
    "drawn/second/optional_model_tested": "a test of its truth",
    "drawn/second/sampler_uses_the_average": "Another one did",
    "drawn/second/tangent_rule_dropped": "Dynamo dropped that rule",
    "drawn/third/export_batch_of_one": "is 2 or more",
    "drawn/third/offload_hook_late": "ran without it",
    "drawn/third/rank_chunk_is_view": "return a `clone()`",
    "around/scan_over_every_step": "Move the loop's body",
}


@pytest.mark.parametrize("name", some_in_ci(SAID, 2))
def test_the_first_finding_is_right_and_says_what_to_do(name, no_disk_cache):
    folder, case = name.rsplit("/", 1)
    expected = json.loads((PROGRAMS / folder / "expected.json").read_text())[case]
    recording, _ = record_program(name, check=expected["kind"] == "wrong_result")
    finding = recording.findings[0]

    assert (finding.kind, finding.call) == (expected["kind"], expected.get("call", finding.call))
    assert finding.backward == expected.get("backward", finding.backward)
    assert finding.stage in (expected["stage"], *expected.get("also", ()))
    assert (finding.source and finding.source.text) in (expected["lines"] or [None])
    assert SAID[name] in " ".join(str(recording).split())
    assert not [each.title for each in recording.findings if UNREADABLE.search(each.title)]
