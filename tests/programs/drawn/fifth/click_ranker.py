"""Score items for a recommender inside a slim build container."""

import os
import tempfile

with tempfile.TemporaryDirectory() as container:
    os.environ.update(PATH=container, TORCHINDUCTOR_CACHE_DIR=container)
    os.environ.pop("CXX", None)

    import torch

    def affinity(user, items):
        return (user * items).sum(-1).sigmoid()

    rank = torch.compile(affinity)
    print(rank(torch.randn(16), torch.randn(10, 16)).shape)
