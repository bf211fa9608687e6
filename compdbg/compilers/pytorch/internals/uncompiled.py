"""Keeps Dynamo out of our own functions."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo import eval_frame as native

F = TypeVar("F", bound=Callable[..., Any])


def never_compiled(function: F, callees: bool = True) -> F:
    """Dynamo would otherwise compile our own function, and by default what it calls, within a compiled call."""
    actions = native._FrameAction
    strategy = native._FrameExecStrategy(actions.SKIP, actions.SKIP if callees else actions.DEFAULT)
    native.set_code_exec_strategy(function.__code__, strategy)
    return function
