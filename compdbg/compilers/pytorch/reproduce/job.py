"""Runs one candidate in a fork of a warm worker."""

import sys
import traceback
from typing import Any

from compdbg.compilers.pytorch.facts.sources import frames_above
from compdbg.compilers.pytorch.internals.backend import InductorWrapper
from compdbg.compilers.pytorch.internals.lowering import GraphLowering
from compdbg.compilers.pytorch.runner.copy.local_code import show_as
from compdbg.process.children import Ended

_FILE = "reproducer.py"


def run_candidate(text: str, eager_before: int, skip_codegen: bool) -> Ended:
    """The exit status and the traceback that a process of its own would give.

    Most of a compile's time goes into building C++. So calls above the line `eager_before` stop after Dynamo, and
    `skip_codegen` ends the run where code would be generated.
    """
    inductor = InductorWrapper.__call__

    def backend(wrapper: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        line = next(frame.f_lineno for frame in frames_above(sys._getframe()) if frame.f_code.co_filename == _FILE)
        return graph.forward if line < eager_before else inductor(wrapper, graph, *args, **kwargs)

    InductorWrapper.__call__ = backend
    if skip_codegen:
        GraphLowering.compile_to_module = lambda graph: sys.exit()
    show_as(_FILE, text)
    try:
        exec(compile(text, _FILE, "exec"), vars(sys.modules.setdefault("reproducer", type(sys)("reproducer"))))
    except SystemExit:
        pass
    except Exception:
        return Ended(1, stderr=traceback.format_exc())
    return Ended(0)
