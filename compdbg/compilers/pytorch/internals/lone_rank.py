"""Lets one rank of a job make its calls again after the others have gone."""

import os

import torch


def go_on_alone() -> None:
    """DDP only averages the gradients of the module within it. In torch's fake group, no collective waits."""
    if not torch.distributed.is_available():
        return
    torch.nn.parallel.DistributedDataParallel.forward = lambda self, *args, **kwargs: self.module(*args, **kwargs)
    if "WORLD_SIZE" in os.environ and not torch.distributed.is_initialized():
        from torch.testing._internal.distributed.fake_pg import FakeStore

        rank, size = int(os.environ.get("RANK", "0")), int(os.environ["WORLD_SIZE"])
        torch.distributed.init_process_group("fake", rank=rank, world_size=size, store=FakeStore())
