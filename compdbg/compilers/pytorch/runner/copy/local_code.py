"""The user's own modules travel as text, so that a worker imports them as they were, on any machine."""

import ast
import importlib.abc
import importlib.machinery
import linecache
import os
import re
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import Sources, plain_name
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.runner.copy.left_out import forgiving
from compdbg.formats.privacy.excerpts import is_excerpt
from compdbg.model.holdings import Reach, Spot

_MAX_MODULES = 300


class LocalCode:
    """Collects the modules that are not installed, and the text of the scripts and cells."""

    def __init__(self) -> None:
        self.modules: dict[str, tuple[str, bool]] = {}
        """Each one's file, and whether it is a package."""
        self.libraries: set[str] = set()
        """The installed files that were met. The strings in them are the program's own words."""
        self.lazy: set[str] = set()
        """The packages that find their modules as they run, as a checkout of `transformers` does."""
        self._sources = Sources()
        self._met: set[str] = set()
        self._traced: set[Spot] = set()
        self._held: set[Spot] = set()
        self._classes: set[str] = set()
        self._overrides: set[str] = set()
        self._kinds: set[tuple[int, str]] = set()

    @property
    def reach(self) -> Reach:
        return Reach(*map(frozenset, (self._traced, self._held, self._classes, self._overrides)))  # type: ignore[arg-type]

    def spot_of(self, code: types.CodeType) -> Spot | None:
        """Where it starts; None unless it is the user's."""
        file = code.co_filename
        return Spot(self.label(file), code.co_firstlineno, code.co_name) if _is_local(file) else None

    def note_traced(self, codes: Iterable[types.CodeType]) -> None:
        for code in codes:
            if spot := self.spot_of(code):
                self._traced.add(spot._replace(function=plain_name(spot.function)))
            elif stacks.is_users(code.co_filename) and os.path.isfile(code.co_filename):
                self.libraries.add(code.co_filename)

    def hold(self, value: Any, is_bound: bool = False) -> None:
        """Notes a function or a class that the program holds. Every class holds its methods, so those count bound."""
        if type(value) is types.FunctionType:
            is_method = re.search(r"(?<!<locals>)\.\w+$", value.__qualname__)
            if (is_bound or not is_method) and (spot := self.spot_of(value.__code__)):
                self._held.add(spot)
                self.hold(attributes(value).get("__wrapped__"), is_bound)
        elif issubclass(type(value), type) and (id(value), value.__name__) not in self._kinds:
            self._kinds.add((id(value), value.__name__))
            own = [base for base in value.__mro__ if _is_local_class(base)]
            inherited = {name for base in value.__mro__ if own and not _is_local_class(base) for name in vars(base)}
            self._classes.update(base.__name__ for base in own)
            self._overrides.update(inherited.intersection(name for base in own for name in vars(base)))

    @property
    def texts(self) -> dict[str, str]:
        return self._sources.files

    def label(self, file: str) -> str:
        """The name that the recording has for a file. Keeps its text, unless it is installed."""
        source = self._sources.at(Place(file, 1, "")) if _is_local(file) else None
        return source.file if source else file

    def instance_of(self, kind: type) -> tuple[str, str] | None:
        """For a library's class: an installed module that was met, and the global of it that has exactly this class."""
        self.meet(kind.__module__)
        if attributes(sys.modules.get(kind.__module__)).get("__file__") not in self.libraries:
            return None
        for module in sorted(self._met.difference(self.modules)):
            for name, value in list(attributes(sys.modules.get(module)).items()):
                if type(value) is kind:
                    return module, name
        return None

    def meet(self, name: object) -> None:
        """Takes a module, its packages, and the modules that it has imported from."""
        if not isinstance(name, str) or name in self._met or name == "__main__" or name.split(".")[0] == "compdbg":
            return
        self._met.add(name)
        own = attributes(sys.modules.get(name))
        file = own.get("__file__")
        if not isinstance(file, str) or not file.endswith(".py"):
            return
        if not _is_local(file):
            self.libraries.add(file)
            return
        if type(sys.modules[name]) is not types.ModuleType or len(self.modules) >= _MAX_MODULES:
            self.lazy.add(name.partition(".")[0])
        if len(self.modules) < _MAX_MODULES and (self.label(file) in self.texts or "__path__" in own):
            self.modules[name] = (file, "__path__" in own)
            self.meet(name.rpartition(".")[0])
            for value in list(own.values()):
                if type(value) is types.ModuleType:
                    self.meet(vars(value).get("__name__"))
                else:
                    self.meet((value if issubclass(type(value), type | types.FunctionType) else type(value)).__module__)


def _is_local(file: str) -> bool:
    return stacks.is_users(file) and "-packages" not in file


def _is_local_class(kind: type) -> bool:
    file = attributes(sys.modules.get(kind.__module__)).get("__file__")
    return _is_local(file) if isinstance(file, str) else kind.__module__ not in sys.builtin_module_names


def show_as(file: str, text: str) -> None:
    """Tracebacks and torch read a file through `linecache`, which never drops an entry that has no date."""
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)


def install(modules: Mapping[str, tuple[str, bool]], texts: Mapping[str, str]) -> None:
    for file, text in texts.items():
        show_as(file, text)
    sys.meta_path.insert(0, _Importer(modules, texts))


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, modules: Mapping[str, tuple[str, bool]], texts: Mapping[str, str]) -> None:
        self._modules, self._texts = modules, texts

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self._modules:
            below = any(each.startswith(f"{name}.") for each in self._modules)
            # A folder without an `__init__.py` is a package too.
            missing = below and importlib.machinery.PathFinder.find_spec(name, path) is None
            return importlib.machinery.ModuleSpec(name, None, is_package=True) if missing else None
        file, is_package = self._modules[name]
        spec = importlib.machinery.ModuleSpec(name, self, origin=file)
        spec.has_location = True
        spec.submodule_search_locations = [os.path.dirname(file)] if is_package else None
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        file = self._modules[module.__name__][0]
        text = self._texts.get(file, "")
        tree = forgiving(ast.parse(text, file), vars(module)) if is_excerpt(text) else ast.parse(text, file)
        exec(compile(tree, file, "exec", dont_inherit=True), vars(module))  # Trusted code only.
