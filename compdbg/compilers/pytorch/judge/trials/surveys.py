"""What a look at one eager call tells the cures."""

import contextlib
import functools
import inspect
import itertools
import keyword
import sys
import traceback
from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.internals import inductor
from compdbg.compilers.pytorch.internals.dynamo import eval_frame
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.judge.patch import Lines
from compdbg.compilers.pytorch.judge.tracing import tracing
from compdbg.compilers.pytorch.judge.trials.eager_run import EACH, EagerRun, Held, ModulePart, Variable, Variables
from compdbg.compilers.pytorch.judge.trials.names import held, is_module, is_plain, paths_by_line, value_of
from compdbg.compilers.pytorch.runner.copy.saved_call import weights_in

_MAX_LOOKS = 16
"""At one line in one call."""


def plain_options(options: Mapping[str, Any]) -> dict[str, object]:
    backend = options["backend"] if isinstance(options["backend"], str) else None
    # Any other backend may compile an assertion away.
    is_lowered = backend == "inductor" and inductor.lowers_assertions()
    plain = {"backend": backend, "dynamic": options.get("dynamic"), "fullgraph": options.get("fullgraph")}
    return plain | {"keeps_assertions": is_lowered or backend in ("eager", "aot_eager")}


def _module_of(target: Any) -> Any:
    owner = target.__self__ if inspect.ismethod(target) else target
    return owner if isinstance(owner, torch.nn.Module) else None


def _part(module: Any, path: str = "") -> ModulePart:
    """It calls none of the module's methods, which may be the user's."""
    children = [(name, child) for name, child in vars(module)["_modules"].items() if is_module(child)]
    weights = len(list(weights_in([module])))
    is_list = isinstance(module, torch.nn.ModuleList | torch.nn.Sequential)
    if is_list and EACH not in path and len(children) > 1 == len({type(child) for _, child in children}):
        inner = [_part(children[0][1], path + EACH)._replace(weights=weights)]
    else:
        inner = [_part(child, path + _step_to(name, module)) for name, child in children]
    part = ModulePart(path, weights, children=tuple(inner))
    code = _code_of(inspect.getattr_static(type(module), "forward"))
    if code is None or code is _code_of(torch.nn.Module.forward):
        return part
    lines = range(code.co_firstlineno, max(line or 0 for _, _, line in code.co_lines()) + 1)
    return part._replace(is_torchs=bool(stacks.in_torch(code.co_filename)), file=code.co_filename, lines=lines)


def _step_to(name: str, owner: Any) -> str:
    if name.isidentifier() and not keyword.iskeyword(name):
        return f".{name}"
    is_item = name.isdecimal() and isinstance(owner, torch.nn.ModuleList | torch.nn.Sequential)
    return f"[{name}]" if is_item else f".get_submodule({name!r})"


def known_as(target: Any, files: Collection[str]) -> Variable | None:
    """The outermost variable of the user's running functions that holds a module, or else has it as an attribute."""
    module, found = _module_of(target), []
    for frame, line in traceback.walk_stack(sys._getframe()) if module is not None else ():
        for name, value in dict(frame.f_locals).items() if frame.f_code.co_filename in files else ():
            within = ((f"{name}.{key}", inner) for key, inner in attributes(value).items())
            paths = (path for path, held in ((name, value), *within) if _unwrapped(held) is module)
            found += [Variable(path, frame.f_code.co_filename, line) for path in itertools.islice(paths, 1)]
    return min(reversed(found), key=lambda variable: variable.name.count("."), default=None)


def _unwrapped(value: Any) -> Any:
    return value._orig_mod if issubclass(type(value), eval_frame.OptimizedModule) else value


def _code_of(target: Any) -> CodeType | None:
    return getattr(inspect.unwrap(target.forward if isinstance(target, torch.nn.Module) else target), "__code__", None)


def defined_at(target: Any) -> tuple[str, int] | None:
    return (code.co_filename, code.co_firstlineno) if (code := _code_of(target)) else None


def of_target(target: Any, options: Mapping[str, Any], variables: Variables) -> EagerRun:
    """What does not depend on the calls."""
    found = EagerRun(options=plain_options(options), variables=variables, defined_at=defined_at(target))
    if (module := _module_of(target)) is None:
        return found
    return replace(found, module=_part(module), method=target.__name__ if inspect.ismethod(target) else found.method)


def first_call_only(ran: Sequence[Lines]) -> frozenset[tuple[str, int]]:
    """`ran` has the lines of a function's first calls."""
    return frozenset(ran[0]).difference(ran[1]) if len(ran) > 1 else frozenset()


def decomposable(ops: Iterable[str | None]) -> frozenset[str]:
    return frozenset(map(str, inductor.decomposition_table)).intersection(filter(None, ops))


class _WithLibraries:
    def __init__(self, files: Collection[str]) -> None:
        self._has = functools.cache(lambda file: file in files or (stacks.is_installed(file) and stacks.is_users(file)))

    def __contains__(self, file: object) -> bool:
        return self._has(file)


@contextlib.contextmanager
def variables_seen(files: Collection[str], found: Variables) -> Iterator[Lines]:
    """Fills `found` for these files, and for libraries, which a later finding may blame. No code of theirs is run.

    What it gives comes to hold the lines that ran.
    """
    looks: Counter[tuple[str, int]] = Counter()
    parts: dict[tuple[int, str], ModulePart] = {}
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
                seen = held(value := value_of(path, scope))
                if is_module(value) and not stacks.is_installed(code.co_filename):
                    if (key := (id(value), path)) not in parts:
                        parts[key] = _part(value, path)
                    seen = seen._replace(part=parts[key])
                names.setdefault(path, set()).add(seen)

    with tracing(_WithLibraries(files), look):
        yield looks
    for names, versions in last.values():
        note_writes(names, versions)
