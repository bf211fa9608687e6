"""What a look at one eager call tells the cures."""

import contextlib
import functools
import inspect
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.internals import inductor
from compdbg.compilers.pytorch.judge.tracing import tracing
from compdbg.compilers.pytorch.judge.trials.eager_run import Core, EagerRun, Held, Variables
from compdbg.compilers.pytorch.judge.trials.names import held, held_by, is_plain, paths_by_line

_MAX_LOOKS = 16
"""At one line in one call."""


def plain_options(options: Mapping[str, Any]) -> dict[str, object]:
    backend = options["backend"] if isinstance(options["backend"], str) else None
    # Any other backend may compile an assertion away.
    is_lowered = backend == "inductor" and inductor.lowers_assertions()
    plain = {"backend": backend, "dynamic": options.get("dynamic"), "fullgraph": options.get("fullgraph")}
    return plain | {"keeps_assertions": is_lowered or backend in ("eager", "aot_eager")}


def blocks_in(target: Any) -> str | None:
    """The path of the list of like layers that holds most of a module's weights."""
    lists = {
        path: _weight_of(each)
        for path, each in (target.named_modules() if isinstance(target, torch.nn.Module) else ())
        if isinstance(each, torch.nn.ModuleList | torch.nn.Sequential) and len(each) > 1 == len(set(map(type, each)))
    }
    return max(lists, key=lists.__getitem__, default=None)


def cores_of(target: Any) -> Iterator[Core]:
    """Without torch's own modules, whose `compile` method compiles nothing."""
    path, total = "", _weight_of(target) if isinstance(target, torch.nn.Module) else 0
    while total and (heavy := [item for item in target.named_children() if 2 * _weight_of(item[1]) > total]):
        name, target = heavy[0]
        path += f"[{name}]" if name.isdecimal() else f".{name}"
        if (code := _code_of(target)) and not stacks.in_torch(code.co_filename):
            last = max(line or 0 for _, _, line in code.co_lines())
            yield Core(path, code.co_filename, range(code.co_firstlineno, last + 1))


def _weight_of(module: Any) -> int:
    return sum(weight.numel() for weight in module.parameters() if not torch.nn.parameter.is_lazy(weight))


def _code_of(target: Any) -> CodeType | None:
    return getattr(inspect.unwrap(target.forward if isinstance(target, torch.nn.Module) else target), "__code__", None)


def defined_at(target: Any) -> tuple[str, int] | None:
    return (code.co_filename, code.co_firstlineno) if (code := _code_of(target)) else None


def of_target(target: Any, options: Mapping[str, Any], variables: Variables) -> EagerRun:
    """What does not depend on the calls."""
    found = EagerRun(options=plain_options(options), variables=variables, defined_at=defined_at(target))
    return replace(found, blocks=blocks_in(target), cores=tuple(cores_of(target)))


def decomposable(ops: Iterable[str | None]) -> frozenset[str]:
    return frozenset(map(str, inductor.decomposition_table)).intersection(filter(None, ops))


class _WithLibraries:
    def __init__(self, files: Collection[str]) -> None:
        self._has = functools.cache(lambda file: file in files or (stacks.is_installed(file) and stacks.is_users(file)))

    def __contains__(self, file: object) -> bool:
        return self._has(file)


@contextlib.contextmanager
def variables_seen(files: Collection[str], found: Variables) -> Iterator[None]:
    """Fills `found` for these files, and for libraries, which a later finding may blame. No code of theirs is run."""
    looks: Counter[tuple[str, int]] = Counter()
    last: dict[CodeType, tuple[dict[str, set[Held]], list[tuple[str, torch.Tensor, int]]]] = {}

    def note_writes(names: dict[str, set[Held]], versions: list[tuple[str, torch.Tensor, int]]) -> None:
        for name, tensor, version in versions:
            if tensor._version != version:
                names.setdefault(name, set()).add(held(tensor)._replace(is_written=True))

    def look(frame: FrameType) -> None:
        code, local = frame.f_code, frame.f_locals
        place = (code.co_filename, frame.f_lineno)
        names = found.setdefault(place, {})
        if code in last:
            note_writes(*last[code])
        tensors = [(name, value) for name, value in local.items() if is_plain(value) and not value.is_inference()]
        last[code] = names, [(name, tensor, tensor._version) for name, tensor in tensors]
        looks[place] += 1
        if looks[place] <= _MAX_LOOKS:
            scope = ChainMap(local, frame.f_globals, frame.f_builtins)
            for path in paths_by_line(code).get(frame.f_lineno, ()):
                names.setdefault(path, set()).add(held_by(path, scope))

    with tracing(_WithLibraries(files), look):
        yield
    for names, versions in last.values():
        note_writes(names, versions)
