"""The parts of Dynamo that compdbg reads."""

from contextlib import AbstractContextManager
from types import FunctionType
from typing import Any

import torch
from torch._C._dynamo import eval_frame as native
from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list as all_cache_entries
from torch._dynamo import cache_size, config, convert_frame, eval_frame, exc, external_utils, guards, trace_rules
from torch._dynamo.backends.registry import lookup_backend
from torch._dynamo.source import ConstantSource
from torch._dynamo.utils import counters, guard_failures, orig_code_map
from torch._guards import CompileContext, TracingContext
from torch._subclasses import FakeTensorMode

__all__ = [
    "CompileContext",
    "ConstantSource",
    "FakeTensorMode",
    "TracingContext",
    "all_cache_entries",
    "cache_size",
    "config",
    "convert_frame",
    "counters",
    "eval_frame",
    "exc",
    "external_utils",
    "guard_failures",
    "guards",
    "lookup_backend",
    "native",
    "orig_code_map",
    "trace_rules",
]

PACKAGE = torch._dynamo
"""It has the functions that mark sizes, and those that saved programs refer to."""
MODULE_CALL = torch.nn.Module._call_impl.__code__
"""Every eager call of a module runs this."""
WRAPPED_KEY = "_orig_mod."
"""The wrapper of a compiled module puts this into the keys of a `state_dict`."""


def compiled_by(wrapper: Any) -> Any:
    """What `torch.compile` was given, if this is a function that it returned."""
    is_wrapper = type(wrapper) is FunctionType and wrapper.__code__.co_name == "compile_wrapper"
    return vars(wrapper).get("_torchdynamo_orig_callable") if is_wrapper else None


def tracing_under(mode: Any) -> AbstractContextManager[object]:
    """Lets a backend be called as Dynamo calls it, with the fake tensors of `mode`."""
    return torch._guards.tracing(TracingContext(mode))  # type: ignore[no-any-return]


def wrap_step_of(optimizer: Any) -> None:
    """An optimizer's constructor wraps its class's `step`, and Dynamo traces that wrapper."""
    torch.optim.Optimizer._patch_step_function(optimizer)


def reduced_graph_module(module: Any) -> Any:
    """What its `__reduce__` gives. That also makes its `forward` anew, which Dynamo would then have to compile."""
    code = module.graph.python_code(root_module="self")
    own = {"_code": code.src} | {name: each for name, each in vars(module).items() if name != "_graph"}
    imports = torch.fx.graph_module._format_import_block(code.globals, torch.package.sys_importer)
    return torch.fx.graph_module.reduce_graph_module, (own, imports)
