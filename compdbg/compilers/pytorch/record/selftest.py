"""Tries the hooks on the installed torch."""

import torch

from compdbg.compilers.pytorch.record.recorder import Recorder
from compdbg.model import Run


def try_hooks() -> tuple[dict[str, bool], list[str], Run]:
    """For each view, whether torch has its hooks; our own faults; and a recording that needs no C++ compiler."""
    recorder = Recorder()
    recorder.start()
    assert recorder.observer is not None
    hooks = recorder.observer.hooks
    try:
        compiled = torch.compile(lambda x: x * 2 if x.size(0) > 2 else x, backend="aot_eager")
        for length in (3, 4, 5):
            compiled(torch.ones(length))
    finally:
        run = recorder.stop()
    return hooks.views, hooks.faults + recorder.hooks.faults, run
