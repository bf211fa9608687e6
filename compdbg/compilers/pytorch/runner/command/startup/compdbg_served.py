"""Gives each Python of a rerun the program's files as one side of a patch has them. No file is edited.

Like the watch, it runs before the program does, and imports nothing that Python has not loaded already.
"""

from __future__ import annotations

import _frozen_importlib_external as loading
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import CodeType, ModuleType
    from typing import Any

SERVED, USED = "served.marshal", "used"
"""In the rerun's folder: the files with their code, and a list of those that some process has read."""
_OTHER_DEVICE = 18


class Served:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        with open(os.path.join(folder, SERVED), "rb") as file:
            is_readable = marshal.load(file) == sys.version
            loaded: Any = marshal.load(file) if is_readable else ({}, (), None)
        self._files, self._data, self._mirror = loaded
        self._names = set(map(os.path.basename, self._files))

    def take_over_script(self) -> None:
        """Python reads its script without a loader, so one of ours is started in its place."""
        if sys.argv and os.path.isfile(sys.argv[0]) and self._is_ours(sys.argv[0]):
            options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
            os.execv(sys.executable, [sys.executable, *options, __file__, *sys.argv])

    def install(self, when_imported: Callable[[str, Callable[[ModuleType], None]], None]) -> None:
        loader: Any = loading.SourceFileLoader
        from_disk = loader.get_code
        loader.get_code = lambda it, name: self._code(it.get_filename(name)) or from_disk(it, name)
        sys.meta_path.append(self)
        when_imported("linecache", self._show)
        when_imported("runpy", self._serve_paths)
        os.rename, os.replace = _moving_folders(os.rename), _moving_folders(os.replace)
        if self._mirror:
            os.utime = _noticing_absence(os.utime)
        if self._data:
            sys.addaudithook(self._note_opened)

    def find_spec(self, module: str, folders: Sequence[str] | None = None, target: Any = None) -> Any:
        """Finds the modules that only one side of the patch has."""
        stems = (os.path.join(folder, module.rpartition(".")[2]) for folder in folders or sys.path)
        paths = (path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py")))
        path = next((path for path in paths if self._files.get(self._real(path), ("", ""))[1]), None)
        return path and loading.spec_from_file_location(module, path)

    def _real(self, path: str) -> str:
        """Where the program runs in a mirror of its folder, its files still go by their own names."""
        real = os.path.realpath(path)
        if self._mirror and real.startswith(self._mirror[0] + os.sep):
            return str(self._mirror[1] + real[len(self._mirror[0]) :])
        return real

    def _is_ours(self, path: str) -> bool:
        """It is asked for each module that is imported, and to resolve a path takes a call for each of its folders."""
        if not (self._mirror or os.path.basename(path) in self._names or os.path.islink(path)):
            return False
        return (real := self._real(path)) in self._files or real != os.path.realpath(path)

    def _code(self, path: str) -> CodeType | None:
        if not self._is_ours(path):
            return None
        if (real := self._real(path)) in self._files:
            self._note(real)
            return self._files[real][2]  # type: ignore[no-any-return]
        with open(path, "rb") as file:
            return compile(file.read(), real, "exec", dont_inherit=True)

    def _note(self, path: str) -> None:
        with open(os.path.join(self._folder, USED), "ab") as file:
            file.write(os.fsencode(path) + b"\0")

    def _note_opened(self, event: str, given: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(given[0], str | os.PathLike) and self._real(given[0]) in self._data:  # type: ignore[arg-type]
            self._note(self._real(given[0]))  # type: ignore[arg-type]

    def _show(self, linecache: Any) -> None:
        """Tracebacks and torch read a file through it, and it never drops an entry that has no date."""
        for name, text, _ in self._files.values():
            linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)

    def _serve_paths(self, runpy: Any) -> None:
        """`run_path`, by which multiprocessing runs the script in a new process, uses no loader either."""
        original = runpy._get_code_from_file

        def get_code(*given: Any) -> Any:
            found = original(*given)
            code = self._code(given[-1])
            return found if code is None else (code, found[1]) if isinstance(found, tuple) else code

        runpy._get_code_from_file = get_code


def _noticing_absence(utime: Any) -> Any:
    """Under Landlock it succeeds without effect, also where there is no file, and then `Path.touch` makes none."""

    def checked(path: Any, *times: Any, **options: Any) -> None:
        os.stat(path, **{name: options[name] for name in ("dir_fd", "follow_symlinks") if name in options})
        utime(path, *times, **options)

    return checked


def _moving_folders(rename: Any) -> Any:
    """An overlay cannot rename a folder that was there before it. It can rename a copy."""

    def moved(source: Any, destination: Any, **places: Any) -> None:
        try:
            rename(source, destination, **places)
        except OSError as error:
            if error.errno != _OTHER_DEVICE or places or not os.path.isdir(source):
                raise
            import shutil

            copy = shutil.copytree(source, f"{os.path.abspath(source)}.moving", symlinks=True)
            try:
                rename(copy, destination)
            except OSError:
                shutil.rmtree(copy)
                raise
            shutil.rmtree(source)

    return moved


if __name__ == "__main__":
    del sys.argv[0]
    _path, _script = os.path.join(os.getcwd(), sys.argv[0]), type(sys)("__main__")
    _loader = loading.SourceFileLoader("__main__", _path)
    sys.path[0] = os.path.dirname(os.path.realpath(_path))
    vars(_script).update(__file__=_path, __loader__=_loader, __builtins__=__builtins__, __cached__=None)
    _own, sys.modules["__main__"] = sys.modules["__main__"], _script
    exec(_loader.get_code("__main__") or "", vars(_script))
