"""Tells an error of the program's from one that only a worker meets, or that its machine causes."""

import re

import torch

from compdbg.compilers.pytorch.check import images
from compdbg.compilers.pytorch.facts.error_chains import chain_of
from compdbg.compilers.pytorch.internals import devices
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.runner.copy.left_out import LeftOutError, refused_stand_in
from compdbg.process import confinement

NO_MEMORY = re.compile(r"MemoryError|can't allocate memory|out of memory|bad_alloc|size calculation overflow")


def obstacle_in(error: BaseException) -> str | None:
    errors = chain_of(error).errors
    if any(isinstance(each, torch.OutOfMemoryError) for each in errors):
        return "the device ran out of memory, of which a worker gets half of what your own process leaves free"
    if images.are_in_use() and any(map(images.is_about_resizing, errors)):
        return "the call resizes a large weight or buffer, whose memory a worker shares"
    if left_out := next((error for error in errors if isinstance(error, LeftOutError)), None):
        return str(left_out)
    return confinement.obstacle(errors) or refused_stand_in(error)


def is_out_of_memory(error: BaseException) -> bool:
    return bool(NO_MEMORY.search(describe(error)))


def device_error() -> Exception | None:
    """A device reports an error only when it is next waited for."""
    try:
        devices.synchronize()
    except RuntimeError as error:
        return error
    return None
