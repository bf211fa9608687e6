"""Runs the custom ops of a graph on their real inputs, and finds one that does not do what it declares."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from compdbg.compilers.pytorch.check.graph_runs import descendants, walk
from compdbg.compilers.pytorch.check.private_compiles import Piece
from compdbg.compilers.pytorch.internals.dispatcher import TorchDispatchMode, custom_op_named, is_custom, schema_of
from compdbg.compilers.pytorch.internals.dynamo import FakeTensorMode
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.tensors import is_strided, storage_id
from compdbg.compilers.pytorch.internals.trees import tree_map
from compdbg.model.kinds import FailureCause
from compdbg.model.text import listed


class BrokenPromise(NamedTuple):
    op: str
    cause: FailureCause
    says: str
    hint: str
    correction: str | None = None


def has_custom_op(piece: Piece) -> bool:
    return any(is_custom(node.target) for node in piece.module.graph.nodes)


def broken_promise(piece: Piece, wrong: Sequence[Any]) -> tuple[Any, BrokenPromise] | None:
    """Of the first op that one of the `wrong` nodes may depend on, with its node."""
    if not has_custom_op(piece):
        return None
    found: list[tuple[Any, BrokenPromise]] = []

    def visit(node: Any, known: Any, compute: Callable[[], Any]) -> Any:
        if found or not is_custom(node.target) or _touched_by(node).isdisjoint(wrong):
            return compute()
        with _Audit() as audit:
            value = compute()
        found.extend((node, each) for each in audit.broken)
        return value

    walk(piece.module, piece.inputs, visit)
    return next(iter(found), None)


def _touched_by(node: Any) -> set[Any]:
    """An op that breaks its promises may change whatever shares memory with its inputs."""
    given = {each for source in node.all_input_nodes for each in _memories(source)}
    sharing = [each for each in node.graph.nodes if each is node or given & _memories(each)]
    return {*sharing, *(later for each in sharing for later in descendants(each))}


def _memories(node: Any) -> set[int]:
    return {storage_id(each) for each in tensors_in(node.meta.get("example_value")) if is_strided(each)}


class _Audit(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.broken: list[BrokenPromise] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_custom(op):
            return op(*args, **kwargs)
        declared = schema_of(op).arguments
        given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
        # What the schema marks with a letter may be written to or handed back.
        plain = {it.name: _strided(given.get(it.name)) for it in declared if it.alias_info is None}
        before = {name: [each.clone() for each in tensors] for name, tensors in plain.items()}
        predicted = _predicted(op, args, kwargs)
        result = op(*args, **kwargs)
        written = [name for name in plain if not all(map(_is_same, plain[name], before[name]))]
        made = {storage_id(each) for each in _strided(result) if each.numel()}
        shared = [name for name in plain if made.intersection(map(storage_id, plain[name]))]
        self.broken += [*_write(op, written), *_alias(op, shared), *_fake_kernel(op, predicted, tensors_in(result))]
        return result


class WithFakeKernels(TorchDispatchMode):  # type: ignore[misc]
    """Runs each custom op's fake kernel before its real one. Eager mode never would."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_custom(op):
            _predicted(op, args, kwargs or {})
        return op(*args, **(kwargs or {}))


def _strided(value: Any) -> list[Any]:
    return [each for each in tensors_in(value) if is_strided(each)]


def _is_same(now: Any, before: Any) -> bool:
    return bool(now.shape == before.shape and ((now == before) | (now.isnan() & before.isnan())).all())


def _predicted(op: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """What its fake kernel gives. One for sizes that depend on data raises here."""
    with contextlib.suppress(Exception), FakeTensorMode() as mode:
        fake_args, fake_kwargs = tree_map(lambda x: mode.from_tensor(x) if torch.is_tensor(x) else x, (args, kwargs))
        return tensors_in(op(*fake_args, **fake_kwargs))
    return None


def _write(op: Any, written: Sequence[str]) -> Iterator[BrokenPromise]:
    if not written:
        return
    schema = schema_of(op)
    if custom_op_named(schema.name) is not None:
        names = tuple(it.name for it in schema.arguments if it.name in written or it.alias_info is not None)
        text = f"mutates_args={names!r}"
        hint = f"Declare the write, with `{text}`."
    else:
        text = str(schema).partition("::")[2]
        letters = (each for each in "abcdefghijklmnopqrstuvwxyz" if f"({each}" not in text.partition("(")[2])
        for name, letter in zip(written, letters, strict=False):
            text = re.sub(rf"\bTensor([?\[\]]*) {name}\b", rf"Tensor({letter}!)\1 {name}", text, count=1)
        hint = f"Declare the write, with the schema `{text}`."
    says = (
        f"The op writes to {listed(written)}, and does not declare that. The compiler trusts the declaration, so it "
        "may drop the call, move it, or go on with the old values."
    )
    yield BrokenPromise(str(op), "undeclared_write", says, hint, text)


def _alias(op: Any, shared: Sequence[str]) -> Iterator[BrokenPromise]:
    if shared:
        says = (
            f"The op returns memory of {listed(shared)}, and declares a new tensor. The compiler trusts the "
            "declaration, so it may reuse the memory of one while the other is still needed, or miss a write to both."
        )
        yield BrokenPromise(str(op), "undeclared_alias", says, "Have the op return a `clone()`.")


def _fake_kernel(op: Any, predicted: Sequence[Any] | None, real: Sequence[Any]) -> Iterator[BrokenPromise]:
    for fake, made in zip(predicted or (), real, strict=False):
        facts = {"the sizes": (list(fake.shape), list(made.shape)), "the dtype": (fake.dtype, made.dtype)}
        if is_strided(made):
            facts["the strides"] = (_telling_strides(fake), _telling_strides(made))
        if what := next((name for name, (told, seen) in facts.items() if told != seen), None):
            told, seen = (list(fake.stride()), list(made.stride())) if what == "the strides" else facts[what]
            says = f"The op's fake kernel predicts {what} {told}, but its real result has {seen}."
            hint = f"Have the function that you gave to `register_fake` return {what} of the real result."
            yield BrokenPromise(str(op), "wrong_fake_kernel", says, hint, str(seen) if what == "the dtype" else None)


def _telling_strides(tensor: Any) -> list[int]:
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
