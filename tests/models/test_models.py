"""Records, explains, predicts, probes and saves real models."""

import functools

import pytest
import torch

import compdbg

pytest.importorskip("transformers")
from tests.models.zoo import SCENARIOS

QUICK = ("gpt2", "bert", "experts")


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, "eager") for name in QUICK),
        *(pytest.param(name, "eager", marks=pytest.mark.slow) for name in SCENARIOS if name not in QUICK),
        *(pytest.param(name, "inductor", marks=pytest.mark.slow) for name in SCENARIOS),
    ],
)
def test_a_real_model_is_explained_predicted_probed_and_saved(name, backend, tmp_path):
    scenario = SCENARIOS[name]
    torch.manual_seed(0)
    with compdbg.record() as recording:
        scenario.run(functools.partial(torch.compile, backend=backend))

    assert not [note for note in recording.run.notes if "compdbg failed" in note]
    assert recording.findings[0].kind == "recompile"
    assert scenario.changed in recording.findings[0].sizes
    assert [recording.whatif(sizes).verdict for sizes in (scenario.same, scenario.other)] == [
        scenario.verdict,
        "recompile",
    ]
    outcome = recording.probe(scenario.same)
    assert (outcome.outcome, outcome.verified) == ("ok", True), str(outcome)

    recording.save(tmp_path / "model.compdbg")
    loaded = compdbg.load(tmp_path / "model.compdbg")
    assert [finding.title for finding in loaded.findings] == [finding.title for finding in recording.findings]
    assert loaded.whatif(scenario.other).verdict == "recompile"
