"""Finds the stage and the node at which a compiled graph parts from eager mode, by compiling pieces of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from compdbg.analysis.diagnose.wording import CLEAR_CACHE, OUTDATED_OP
from compdbg.compilers.pytorch.check.graph_runs import GraphSpot, subjects, walk
from compdbg.compilers.pytorch.check.private_compiles import Piece, prefix, without
from compdbg.compilers.pytorch.check.promises.custom_ops import broken_promise
from compdbg.compilers.pytorch.check.tolerance import Difference
from compdbg.compilers.pytorch.internals.backend import rounding_as_eager_mode
from compdbg.compilers.pytorch.internals.dispatcher import TorchDispatchMode, is_custom
from compdbg.compilers.pytorch.internals.dynamo import lookup_backend
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.record.compiles.compile_log import backend_name
from compdbg.compilers.pytorch.record.compiles.graphs import op_name
from compdbg.model.kinds import FailureCause
from compdbg.search.minimizing import bisect

SEARCH_SECONDS = 180
KEEP_ROUNDING = "Keep the rounding with `torch._inductor.config.emulate_precision_casts = True`."
_UNROUNDED = (
    "Eager mode rounds to {} after each op, and a fused kernel keeps float32. This line depends on that rounding: with "
    "it, the results agree."
)
_STAGES = {"inductor": "lowering", "aot_eager": "aot", "aot_eager_decomp_partition": "aot"}
_BOOKKEEPING = frozenset({"_unsafe_view", "clone", "_to_copy", "empty", "empty_like", "zeros", "ones_like", "copy_"})


@dataclass(frozen=True)
class Location:
    stage: str | None
    node: GraphSpot | None = None
    op: str | None = None
    sure: bool = False
    related: tuple[GraphSpot, ...] = ()
    fresh_compile_agrees: bool = False
    cause: str | None = None
    """Where more is known than the stage."""
    hint: str | None = None
    known_cause: FailureCause | None = None
    correction: str | None = None


Fault = tuple[list[Difference], Location]


def first_guess(piece: Piece, backend: Any, difference: Difference) -> Location:
    """Without compiling, all that is known is which node made the wrong value."""
    node = subjects(piece.module).get(difference.subject)
    if node is not None and node.op == "placeholder":
        node = next(reversed(node.users), None)
    return Location(_STAGES.get(backend_name(backend)), GraphSpot.of(node))


def blame_custom_op(piece: Piece, wrong: Iterable[str]) -> Location | None:
    """One that breaks a promise on the way to the results with these names. A gradient may depend on any op."""
    nodes = [subjects(piece.module).get(name) for name in wrong]
    if (broken := broken_promise(piece, nodes if nodes and all(nodes) else list(piece.module.graph.nodes))) is None:
        return None
    node, (op, cause, says, hint, correction) = broken
    return Location(
        "aot", GraphSpot.of(node), op, True, cause=says, hint=hint, known_cause=cause, correction=correction
    )


def blame_cached_op(piece: Piece) -> Location | None:
    """For a graph that is right when it is compiled afresh, and wrong from AOTAutograd's cache."""
    if not (nodes := [node for node in piece.module.graph.nodes if is_custom(node.target)]):
        return None
    op, is_sure = str(nodes[0].target), len({node.target for node in nodes}) == 1
    says = f"A fresh compile of the same graph is right. {OUTDATED_OP}"
    spot, others = GraphSpot.of(nodes[0]), _spots(nodes[1:])
    return Location("aot", spot, op, is_sure, others, cause=says, hint=CLEAR_CACHE, known_cause="stale_cache")


def locate(whole: Piece, backend: Any, difference: Difference) -> Location:
    guess, backward = first_guess(whole, backend, difference), difference.backward
    if promised := blame_custom_op(whole, [difference.subject]):
        return promised
    piece = without(whole, [node.name for node in walk(whole.module, whole.inputs).random])

    def differs(part: Piece, compiler: Any) -> bool | None:
        try:
            return any(each.backward == backward for each in part.compared(compiler, backward).settled())
        except Exception:
            return None

    stage = guess.stage
    # AOTAutograd with Inductor's decompositions, but without Inductor, is far quicker to search.
    earlier = lookup_backend("aot_eager_decomp_partition")
    is_wrong_earlier = differs(piece, earlier) if stage == "lowering" else False
    if is_wrong_earlier is None:
        stage = None
    if is_wrong_earlier:
        stage, backend = "aot", earlier
    elif not (again := differs(piece, backend)):
        if piece.tangled and guess.stage is not None:
            # AOTAutograd builds the way in which its inputs overlap into the graph.
            writer = next((node for node in piece.computing() if op_name(node).endswith("_")), None)
            return Location("aot", GraphSpot.of(writer) or guess.node, fresh_compile_agrees=again is False)
        return Location(stage, guess.node, fresh_compile_agrees=again is False)
    nodes = piece.computing()
    right, wrong = bisect(
        -1, len(nodes) - 1, lambda at: differs(prefix(piece, nodes[at].name), backend), SEARCH_SECONDS
    )
    node = nodes[wrong]
    if wrong - right > 1:
        return Location(stage, GraphSpot.of(node), related=_spots(nodes[right + 1 : wrong]))
    fused = stage == "lowering" and wrong > 0 and differs(_alone(piece, node), backend) is False
    related = _spots(node.all_input_nodes) if fused else ()
    found = Location("codegen" if fused else stage, GraphSpot.of(node), _aten_op(piece, node, backward), True, related)
    if stage == "lowering" and (narrow := _narrow_dtype(nodes[: wrong + 1])):
        with rounding_as_eager_mode():
            if differs(piece, backend) is False:
                return replace(found, cause=_UNROUNDED.format(narrow), hint=KEEP_ROUNDING, known_cause="dropped_casts")
    return found


def _narrow_dtype(nodes: Iterable[Any]) -> str | None:
    dtypes = (each.dtype for node in nodes for each in tensors_in(node.meta.get("example_value")))
    return next((str(it).removeprefix("torch.") for it in dtypes if it in (torch.bfloat16, torch.float16)), None)


def _spots(nodes: Iterable[Any]) -> tuple[GraphSpot, ...]:
    return tuple(spot for node in nodes if node.op != "placeholder" and (spot := GraphSpot.of(node)))


def _alone(piece: Piece, node: Any) -> Piece:
    """The graph up to a node, which is given its inputs from memory and so cannot be fused with what made them."""
    made = [each for each in node.all_input_nodes if isinstance(each.meta.get("example_value"), torch.Tensor)]
    return without(prefix(piece, node.name), [each.name for each in made if each.op != "placeholder"])


class _Ops(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[str, None] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not getattr(op, "is_view", False) and op.__name__.partition(".")[0] not in _BOOKKEEPING:
            self.seen[str(op)] = None
        return op(*args, **(kwargs or {}))


def _aten_op(piece: Piece, node: Any, backward: bool) -> str:
    """The one operator that does a node's work, or the node's own name if there are several."""
    forward, derivative = _Ops(), _Ops()

    def visit(current: Any, known: Any, compute: Callable[[], Any]) -> Any:
        if current is not node:
            return compute()
        sources = [each for each in tensors_in([known[n] for n in node.all_input_nodes]) if each.requires_grad]
        with forward:
            value = compute()
        roots = [each for each in tensors_in(value) if each.requires_grad]
        if backward and roots and sources:
            cotangents = [torch.ones_like(each) for each in roots]
            with derivative:
                torch.autograd.grad(roots, sources, cotangents, retain_graph=True, allow_unused=True)
        return value

    walk(piece.module, piece.inputs, visit)
    dedicated = [op for op in derivative.seen if "backward" in op]
    return next((ops[0] for ops in (dedicated, [*forward.seen]) if len(ops) == 1), op_name(node))
