"""Tries the hooks on the installed torch."""

import torch

from compdbg.compilers.pytorch.record.recorder import Recorder
from compdbg.model import Run


def try_hooks() -> tuple[dict[str, bool], Run]:
    """For each view, whether torch has its hooks; and a recording of two small calls, which needs no C++ compiler."""
    recorder = Recorder()
    recorder.start()
    views = recorder.views
    try:
        compiled = torch.compile(lambda x: x * 2 if x.size(0) > 2 else x, backend="aot_eager")
        for length in (3, 4, 5):
            compiled(torch.ones(length))
    finally:
        run = recorder.stop()
    return views, run
