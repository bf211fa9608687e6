"""Follows a module into its exported program, and from there into files, runnable modules and packages."""

import itertools
import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After, Before, Hooks
from compdbg.compilers.pytorch.internals.tensors import version_of

_VIEW = "the originals of exported models"


class Remembered(NamedTuple):
    module: weakref.ref[Any]
    state: list[object]

    @classmethod
    def of(cls, module: Any) -> "Remembered":
        tensors = itertools.chain(torch.nn.Module.parameters(module), torch.nn.Module.buffers(module))
        code = module.code if isinstance(module, torch.fx.GraphModule) else None
        return cls(weakref.ref(module), [module.training, code, *((id(it), version_of(it)) for it in tensors)])

    def unchanged(self) -> Any:
        """The module, unless it has since been trained, transformed, or put into the other mode."""
        module = self.module()
        return module if module is not None and self.of(module).state == self.state else None


class Originals:
    def __init__(self, hooks: Hooks, on_module: Callable[[], None]) -> None:
        """`on_module` is called when a program with a known original gives its first runnable module."""
        self._on_module = on_module
        self._objects: weakref.WeakKeyDictionary[Any, list[Remembered]] = weakref.WeakKeyDictionary()
        self._files: dict[tuple[str, int], list[Remembered]] = {}
        """Each list has the original, and then the modules that stand between it and the key."""
        self._has_module = False
        steps: dict[str, Before] = {
            targets.DECOMPOSING: self._derives,
            targets.PROGRAM_AS_MODULE: self._derives,
            targets.SAVING_PROGRAM: self._saves,
            targets.LOADING_PROGRAM: self._loads,
            targets.PACKAGING: self._packages,
            targets.LOADING_PACKAGE: self._loads_package,
        }
        for target, before in steps.items():
            hooks.observe(target, _VIEW, before)

    def add(self, program: Any, module: Any) -> None:
        self._objects[program] = [Remembered.of(module), Remembered.of(program.graph_module)]

    def of(self, model: Any) -> Any:
        """The module that a model was exported from. None unless both still have to give the same results."""
        modules = [each.unchanged() for each in self._objects.get(model, ())]
        return modules[0] if modules and all(module is not None for module in modules) else None

    def _line_of(self, program: Any) -> list[Remembered]:
        """What a thing that is made from a program now inherits."""
        return self._objects[program][:1] if self.of(program) is not None else []

    def _take(self, made: Any, line: list[Remembered]) -> None:
        module = getattr(made, "graph_module", made)
        if made is not None and line:
            self._objects[made] = [*line, Remembered.of(module)] if isinstance(module, torch.nn.Module) else line
            if isinstance(made, torch.nn.Module) and not self._has_module:
                self._has_module = True
                self._on_module()

    def _derives(self, program: Any, *args: Any, **kwargs: Any) -> After:
        line = self._line_of(program)
        return lambda made, error: self._take(made, line)

    def _saves(self, ep: Any, f: Any, **options: Any) -> After:
        line = self._line_of(ep)
        return lambda _, error: self._files.update(dict.fromkeys(_version_of(f), line))

    def _packages(self, exported_program: Any, *args: Any, **kwargs: Any) -> After:
        line = self._line_of(exported_program)
        return lambda path, error: self._files.update(dict.fromkeys(_version_of(path), line))

    def _loads(self, f: Any, **options: Any) -> After:
        line = next((self._files.get(each, []) for each in _version_of(f)), [])
        return lambda made, error: self._take(made, line)

    def _loads_package(self, file: str, *args: Any, **kwargs: Any) -> After:
        return self._loads(file)


def _version_of(file: Any) -> list[tuple[str, int]]:
    """Empty for a buffer."""
    is_file = isinstance(file, str | os.PathLike) and os.path.isfile(file)
    return [(os.path.realpath(file), os.stat(file).st_mtime_ns)] if is_file else []
