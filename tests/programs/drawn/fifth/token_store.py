"""Run two releases of a decoding service on one host, one after the other."""

import os
import subprocess
import sys
import tempfile

import torch


def serve(release):
    written = ["slots"] if release == "2" else []

    @torch.library.custom_op("decoder::remember", mutates_args=written)
    def remember(slots: torch.Tensor, keys: torch.Tensor) -> None:
        slots.copy_(keys)

    @remember.register_fake
    def _(slots, keys):
        return None

    def step(slots, keys):
        torch.ops.decoder.remember(slots, keys)
        return keys @ slots.T

    keys = torch.ones(2, 4)
    expected = step(torch.zeros(2, 4), keys)
    actual = torch.compile(step)(torch.zeros(2, 4), keys)
    print(release, expected.sum(), actual.sum())


if len(sys.argv) > 1:
    serve(sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as folder:
        host = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": folder}
        for release in ("1", "2"):
            subprocess.run([sys.executable, __file__, release], env=host, check=True)
