"""Sets a recompile limit that is too low for its four modes."""

import torch

torch._dynamo.config.recompile_limit = 2


@torch.compile(backend="eager")
def weigh(x, mode):
    return x * len(mode)


for mode in ("a", "bb", "ccc", "dddd"):
    print(weigh(torch.ones(2), mode).sum().item())
