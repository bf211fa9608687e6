"""Records, explains, predicts, probes and saves real models."""

import functools

import pytest
import torch

import compdbg

pytest.importorskip("transformers")
import transformers

from tests.models import architectures
from tests.models.zoo import SCENARIOS

QUICK = ("gpt2", "experts")


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, "eager") for name in QUICK),
        *(pytest.param(name, "eager", marks=pytest.mark.slow) for name in SCENARIOS if name not in QUICK),
        *(pytest.param(name, "inductor", marks=pytest.mark.slow) for name in SCENARIOS),
    ],
)
@pytest.mark.slow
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


@pytest.mark.slow
def test_a_saved_llama_with_a_cache_is_predicted_and_probed_from_one_size(tmp_path):
    """Its guards read the cache's classes, and its layers hold objects of classes that a decorator has made."""
    compiled = torch.compile(architectures.build("llama", num_hidden_layers=1), backend="eager")

    def decode(length):
        cache = transformers.DynamicCache()
        cache.update(torch.randn(3, 2, length, 16), torch.randn(3, 2, length, 16), 0)
        ids, mask = torch.ones(3, 1).long(), torch.ones(3, length + 1).long()
        compiled(input_ids=ids, attention_mask=mask, past_key_values=cache)

    with compdbg.record() as recording, torch.no_grad():
        decode(6)
        decode(7)
    recording.save(tmp_path / "llama.compdbg")
    loaded, sizes = compdbg.load(tmp_path / "llama.compdbg", trust=True), {"past_key_values.layers[0].keys.size(2)": 20}
    outcome = loaded.probe(sizes)
    assert (loaded.whatif(sizes).verdict, outcome.outcome, outcome.compiles, outcome.verified) == (
        "reuse",
        "ok",
        0,
        True,
    )
    with torch.compiler.set_stance("fail_on_recompile"), torch.no_grad():
        decode(20)
