"""Finds the expression of the user's that called a compiled function."""

import itertools
from types import FrameType

from compdbg.compilers.pytorch import stacks

_MODULE_CALLS = ("__call__", "_wrapped_call_impl", "_call_impl")
"""The frames by which torch's modules hand their arguments on as they are."""


def direct_caller(wrapper: FrameType | None) -> tuple[int, ...] | None:
    """The line and the column at which the call's expression ends; empty where Python does not keep columns.

    None if other code, such as a `Sequential`, stands between the user's line and the frame of torch's wrapper.
    """
    frame = wrapper.f_back if wrapper else None
    while frame is not None and stacks.in_torch(frame.f_code.co_filename) and frame.f_code.co_name in _MODULE_CALLS:
        frame = frame.f_back
    if frame is None or not stacks.is_users(frame.f_code.co_filename):
        return None
    if not hasattr(frame.f_code, "co_positions"):
        return ()
    _, line, _, column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return () if line is None or column is None else (line, column)
