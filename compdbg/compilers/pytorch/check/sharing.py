"""Runs graphs in the program's own process, which cannot be cloned, as far as that writes nothing.

A graph gets copies of its inputs. What is left for it to change are the random generators, torch's process-wide
settings, and whatever the user's own code touches. So a graph that may do any of these is refused.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.sandbox import no_clone
from compdbg.compilers.pytorch.internals.dispatcher import TorchDispatchMode
from compdbg.compilers.pytorch.internals.modes import Modes, current_modes
from compdbg.compilers.pytorch.internals.trees import tree_leaves

TORCHS_BACKENDS = ("inductor", "aot_eager", "aot_eager_decomp_partition")
_PURE_MODULES = frozenset({"torch", "operator", "_operator", "math", "builtins"})
_TORCHS_OPS = frozenset({"aten", "prims", "prim", "inductor", "mkl", "mkldnn", "onednn", "profiler", "higher_order"})
_CALLS_USERS_CODE = re.compile(r"trampoline|flat_apply|^apply$|call_hook")
_SETS_GLOBALS = re.compile(r"sdpa_kernel|seed|rng_state|set_state|^_set_(?!grad_enabled|fwd_grad)")
"""Dynamo leaves calls of these in a graph. Grad mode and autocast belong to one thread."""


def refusal(what: str) -> Uncomparable:
    return Uncomparable(f"{what}, which takes a copy of the process, and {no_clone()}; a probe compares it in a worker")


def check_shareable(module: Any, backend: str | None) -> None:
    if backend not in TORCHS_BACKENDS:
        raise refusal(f"it runs what the {backend} backend returned")
    for graph in (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)):
        for node in graph.nodes:
            name = str(getattr(node.target, "__name__", node.target))
            package = (getattr(node.target, "__module__", None) or "torch").partition(".")[0]
            if node.op == "call_function" and (package not in _PURE_MODULES or _CALLS_USERS_CODE.search(name)):
                raise refusal(f"it calls `{name}`, code that may change your objects")
            if node.op.startswith("call") and _SETS_GLOBALS.search(name):
                raise refusal(f"its `{name}` changes a setting of the whole process")


@contextlib.contextmanager
def shared(modes: Modes) -> Iterator[None]:
    """Enters the modes that belong to one thread, in a thread of ours. The others have to be as they were."""
    now = current_modes()
    own = ("grad_enabled", "inference", "autocast", "default_device", "cuda_device", "threads")
    if replace(modes, **{name: getattr(now, name) for name in own}) != now:
        raise refusal("it ran under other settings of torch than those of now")
    with contextlib.ExitStack() as stack:
        if modes.cuda_device is not None:
            stack.enter_context(torch.cuda.device(modes.cuda_device))
        stack.enter_context(torch.inference_mode(modes.inference))
        stack.enter_context(torch.set_grad_enabled(modes.grad_enabled))
        for device, dtype in modes.autocast.items():
            stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(_OnlyPureOps())
        yield


class _OnlyPureOps(TorchDispatchMode):  # type: ignore[misc]
    """Stops the run before an op can draw from one of the program's generators, or run code that is not torch's."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace not in _TORCHS_OPS:
            raise refusal(f"it calls `{op}`, code that may change your objects")
        if not hasattr(op, "_schema"):
            # No mode sees the ops within a subgraph.
            if any(map(callable, tree_leaves((args, kwargs)))):
                raise refusal(f"it may draw random numbers within `{op.name()}`")
        elif torch.Tag.nondeterministic_seeded in op.tags and _draws(op, args, kwargs):
            raise refusal("it draws random numbers")
        return op(*args, **kwargs)


def _draws(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Attention and recurrent layers count as random ops, even with their dropout off."""
    parameters = op._schema.arguments
    given = {parameter.name: parameter.default_value for parameter in parameters}
    given |= dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return not any(given.get(name) in (0, False) for name in ("dropout_p", "dropout", "train", "training"))
