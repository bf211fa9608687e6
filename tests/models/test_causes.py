"""On stock architectures, the cause of each recompile is one that torch logs."""

import pytest
import torch

from tests.analysis.diagnose.causes import false_causes, recording_and_log
from tests.models.architectures import batch, build

ARCHITECTURES = (
    *("t5", "bart", "mt5", "marian", "pegasus", "bert", "roberta", "distilbert", "albert", "electra", "deberta-v2"),
    *("gpt2", "gptj", "opt", "bloom", "llama", "qwen2", "gemma2", "phi", "mixtral", "jetmoe", "longformer", "rwkv"),
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ARCHITECTURES)
@torch.no_grad()
def test_each_cause_is_one_that_torch_gave(kind):
    model = build(kind)
    compiled = torch.compile(model, backend="eager")
    with recording_and_log() as (recording, log):
        for rows, length in ((3, 11), (3, 19), (3, 26), (1, 26)):
            compiled(**batch(model, rows, length))

    recompiles = [each for each in recording.findings if each.kind in ("recompile", "recompile_limit")]
    # torch also logs a frame that it then skips, and a decorator's code when that wraps a second function.
    assert 0 < sum(len(each.compiles) for each in recompiles) <= len(log)
    assert false_causes(recording, log) == []
