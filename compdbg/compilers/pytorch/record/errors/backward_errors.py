"""Explains the errors that a compiled backward graph raises before any of its own code runs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from compdbg.analysis.diagnose.rules import Rule, words_for
from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.causes import cause_of
from compdbg.compilers.pytorch.facts.error_chains import Chain
from compdbg.compilers.pytorch.facts.sources import Sources
from compdbg.compilers.pytorch.record.errors.writes import with_carried_history, with_write
from compdbg.model import Failure, Graph, Node

_WRAPPERS = "_functorch/_aot_autograd/runtime_wrappers.py"
_REFUSED_RESULT = re.compile(r"Function '?CompiledFunctionBackward'? returned")
_OVERWRITTEN = re.compile(
    r"modified by an inplace operation: \[[\w.]*?(\w+)(?:Tensor|Type) \[([\d, ]*)\]\](, which is)?"
)
_SECOND_PASS = "through the graph a second time"
_DTYPES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Byte": "uint8",
    "Bool": "bool",
}
_CHANGED = (
    "A tensor that the backward graph needs was changed in place after the call. A compiled backward graph "
    "computes some values again from the inputs, so it can need one that eager mode does not."
)
_UNLIKE = (
    "The gradient that came back for a result is {}, but the backward graph was compiled for one like the result "
    "itself."
)


class _Refusal(NamedTuple):
    message: str
    tangent: Mapping[str, Any]
    """The variables of torch's check of a gradient, if that is what raised."""
    input: str | None
    """The only input that can be the tensor that was changed."""


_RULES = (
    Rule(
        "an input changed in place",
        lambda it: it.input,
        says=_CHANGED + " Of the inputs, only `{it.input}` fits that type and size.",
        hint="Change `{it.input}` only after `backward`, or give the call a clone of it.",
    ),
    Rule(
        "a saved tensor changed in place",
        lambda it: _OVERWRITTEN.search(it.message),
        says=_CHANGED,
        hint="Change the tensor only after `backward`, or change a clone.",
    ),
    Rule(
        "a sparse gradient",
        lambda it: getattr(it.tangent.get("orig_x"), "layout", torch.strided) is not torch.strided,
        says=_UNLIKE.format("sparse"),
        hint="Make the gradient dense, as with `sparse=False`, or compute this result outside the compiled function.",
    ),
    Rule(
        "a gradient of another class",
        lambda it: it.tangent,
        says=_UNLIKE.format("of another tensor type"),
        hint="Convert the result to the other tensor type within the compiled function.",
    ),
    Rule(
        "a second backward pass",
        lambda it: _SECOND_PASS in it.message,
        says="A compiled graph is one step to autograd, so a backward pass through any of its results frees what all "
        "of them need.",
        hint="Add the losses up and call `backward` once, and detach what you carry over to the next step.",
    ),
    Rule(
        "a backward pass under a transform",
        lambda it: "compiled backward function within vmap" in it.message,
        says="This backward pass runs within `vmap` or another of `torch.func`'s transforms, which cannot look into a "
        "compiled backward graph.",
        hint="Compile the transform with the model inside it, as in `torch.compile(torch.func.jacrev(model))`.",
    ),
    Rule(
        "a double backward pass",
        lambda it: cause_of(it.message) == "double_backward",
        says="This is a second backward pass through a compiled graph: it differentiates a gradient that was made with "
        "`create_graph=True`. A compiled backward graph has no derivative of its own.",
        hint='Run what you differentiate twice outside the compiled function, or use `backend="eager"`.',
    ),
)


def in_compiled_backward(chain: Chain) -> bool:
    return bool(_REFUSED_RESULT.search(str(chain.root))) or any(
        place.function in ("backward", "_backward_impl") and stacks.in_torch(place.file) == _WRAPPERS
        for place in chain.places
    )


def backward_compile_id(chain: Chain) -> str | None:
    """torch's id of the compile whose backward graph raised."""
    for frame, place in zip(chain.frames, chain.places, strict=True):
        for value in frame.f_locals.values() if stacks.in_torch(place.file) == _WRAPPERS else ():
            if isinstance(value, torch.autograd.function.FunctionCtx):
                function = getattr(type(value), "_forward_cls", None)
                context = getattr(getattr(function, "_lazy_backward_info", None), "saved_compile_context", None)
                stated = getattr(getattr(function, "metadata", None), "compile_id_str", None)
                if stated or context is not None:
                    return str(stated or getattr(context, "compile_id", None))
    return None


def explain_refusal(failure: Failure, chain: Chain, graphs: Sequence[Graph], sources: Sources) -> Failure:
    """`failure` has the line that started the backward pass, and `graphs` are Dynamo's."""
    frame = chain.frame(_WRAPPERS, "process_runtime_tangent")
    tangent = frame.f_locals if frame else {}
    suspect = _overwritten(failure.message, graphs) if failure.source else None
    input = suspect[1].op if suspect and suspect[1].kind == "input" else None
    words = words_for(_Refusal(failure.message, tangent, input), _RULES)
    failure = replace(failure, detail=words.says or failure.detail, hints=words.hints or failure.hints)
    if _SECOND_PASS in failure.message:
        return with_carried_history(failure, graphs)
    source = _first_reader(*suspect).source if suspect else None
    if tangent:
        made = {node.source for graph in graphs for node in _results(graph)}
        # From the disk cache, torch has the line of whichever file first compiled this graph.
        said = sources.in_trace(tangent.get("tangent_stack_trace"))
        source = said if said in made or not made else made.pop() if len(made) == 1 else None
    if source is None or failure.source is None:
        return failure
    failure = replace(failure, source=source, related=(failure.source,), likely=failure.likely or bool(suspect))
    return with_write(failure, suspect[0], [suspect[1].name], source) if suspect else failure


def _overwritten(message: str, graphs: Sequence[Graph]) -> tuple[Graph, Node] | None:
    """torch gives only the type and the shape, and whether the tensor has a history, as every result does."""
    if (said := _OVERWRITTEN.search(message)) is None:
        return None
    dtype, shape = _DTYPES.get(said[1]), [int(size) for size in re.findall(r"\d+", said[2])]
    suspects = [
        (graph, node)
        for graph in graphs
        for node in (*(each for each in graph.nodes if each.kind == "input"), *(_results(graph) if said[3] else ()))
        if _could_be(node, dtype, shape)
    ]
    return suspects[0] if len(suspects) == 1 else None


def _first_reader(graph: Graph, node: Node) -> Node:
    """An input has no line of its own."""
    readers = (each for each in graph.nodes if node.kind == "input" and node.name in each.inputs and each.values)
    return next((each for each in readers if each.values[0].dtype and each.values[0].shape is not None), node)


def _results(graph: Graph) -> list[Node]:
    returned = {name for node in graph.nodes if node.kind == "output" for name in node.inputs}
    return [node for node in graph.nodes if node.name in returned and node.kind == "op"]


def _could_be(node: Node, dtype: str | None, shape: Sequence[int]) -> bool:
    """What is saved may be a transposed or flattened view, so only the number of elements has to fit."""
    for value in node.values:
        if value.shape is not None and (dtype is None or value.dtype == f"torch.{dtype}"):
            static = [size for size in value.shape if isinstance(size, int)]
            count, known = math.prod(shape), math.prod(static)
            if count == known or (len(static) < len(value.shape) and known and count % known == 0):
                return True
    return False
