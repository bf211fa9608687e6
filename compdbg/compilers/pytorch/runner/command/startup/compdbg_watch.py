"""Waits for a process to compile something, starts its recording then, and hands itself on to its child processes.

It runs before the user's program, so it imports nothing that Python has not loaded already, and no compdbg.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import CodeType, FrameType, ModuleType
    from typing import Any

    from compdbg.compilers.pytorch.runner.command.process_recording import ProcessRecording
    from compdbg.compilers.pytorch.runner.command.startup.compdbg_served import Served

    Wrapping = Callable[[Any], Callable[..., Any]]

VARIABLE = "COMPDBG_WATCH"
UNRECORDED = ".unrecorded"
"""The suffix of a file that says why a process could not be recorded."""
HEARD, SENT = ".heard", ".sent"
"""After a process's id: a file with the signal that asked it to stop, and one that says the program itself sent one."""

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_CODE = sys._getframe().f_code
_DYNAMO = "torch._dynamo.eval_frame"
_COMPILE_ENTRIES = {
    _DYNAMO: "_optimize_catch_errors",
    "torch.export._trace": "_export",
    "torch._inductor.compile_fx": "compile_fx_aot",
    "torch.export.pt2_archive._package": "load_pt2",
}
_CWD, _ENV = 6, 7
"""The places of `cwd` and `env` among the arguments of `Popen._execute_child`."""
_STARTERS = ("sh", "bash", "dash", "zsh", "source", "&&")
"""A word that follows one of these may name a shell script."""
_TOOLS = ("compdbg.", "torch._inductor.")
"""The processes that these start compile on their behalf, and are no part of the program."""


def stop_signals() -> list[int]:
    """Those by which a terminal or a job scheduler asks a program to stop."""
    return [getattr(_signal, f"SIG{name}") for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "XCPU")]


class Watch:
    """Each process that compiles keeps a journal in `folder`, or saves it in `spare` if there is no room.

    With `notes_stops`, each process also leaves word of a signal that asks it to stop.
    """

    def __init__(
        self, folder: str, spare: str, cold: bool = False, check: bool = False, notes_stops: bool = False
    ) -> None:
        self.folder, self.spare, self.cold, self.check, self.notes_stops = folder, spare, cold, check, notes_stops
        self._recording: ProcessRecording | None = None
        self._start_here: Callable[[], None] | None = None
        self._active = self._waiting = self._is_rerun = False
        self._lock = _thread.RLock()
        self._on_import: dict[str, Callable[[ModuleType], object]] = {}
        self._wrapped: list[tuple[Any, str, Any, Any]] = []
        self._putenv, self._unsetenv = os.putenv, os.unsetenv

    def environment(self, given: Mapping[Any, Any]) -> dict[str, str]:
        """`given`, with what makes a new Python set this watch."""
        plain = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        # An empty entry would stand for the current folder.
        path = [_FOLDER, plain["PYTHONPATH"] or _FOLDER] if "PYTHONPATH" in plain else [_FOLDER]
        settings = "\n".join(
            (self.folder, self.spare, *(str(int(on)) for on in (self.cold, self.check, self.notes_stops)))
        )
        return {**plain, "PYTHONPATH": os.pathsep.join(path), VARIABLE: settings}

    def set(
        self, children_only: bool = False, start_here: Callable[[], None] | None = None, served: Served | None = None
    ) -> None:
        """`children_only` is for a process that has a recording of its own going on, and `start_here` for one that
        wants to start its own when it first compiles. One that is `served` its files takes part in a rerun."""
        self._active, self._waiting, self._start_here = True, not children_only, start_here
        if not children_only:
            sys.meta_path.insert(0, self)
            for module in _COMPILE_ENTRIES:
                self._when_imported(module, self._await_compile)
            if served is None:
                self._when_imported("torch.nn.modules.module", self._await_checkpoint)
        else:
            _hide_from_dynamo(_CODE)
        self._when_imported("subprocess", lambda module: self._wrap(module.Popen, "_execute_child", self._popen))
        self._wrap(os, "execve", self._execve)
        self._wrap(os, "system", self._system)
        self._wrap(os, "putenv", self._changing_environment)
        self._wrap(os, "unsetenv", self._changing_environment)
        if self.notes_stops:
            self._listen_for_stops()
        self._export()
        os.register_at_fork(after_in_child=self._forked)
        if served is not None:
            self._is_rerun = True
            served.install(self._when_imported)
            self._when_imported("torch", lambda torch: self._start())

    def end(self) -> None:
        """Saves this process's recording, and leaves no trace in it."""
        recording, self._recording = self._recording, None
        self._active = self._waiting = False
        self._unwrap()
        self._export()
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if recording is not None:
            recording.finish()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """As a finder of modules, it has the others find them, and learns when one has been run."""
        if name not in self._on_import:
            return None
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            loader = _HurryingLoader if self._is_rerun and name == "torch" else _TellingLoader
            spec.loader = loader(spec.loader, self._on_import[name])  # type: ignore[assignment]
        return spec

    def _when_imported(self, name: str, then: Callable[[ModuleType], object]) -> None:
        if name in sys.modules:
            then(sys.modules[name])
        else:
            self._on_import[name] = then

    def _wrap(self, owner: Any, name: str, wrapping: Wrapping) -> None:
        original = getattr(owner, name, None)
        if original is None or not self._active:
            return
        run = wrapping(original)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                return run(*args, **kwargs)
            except BaseException as error:
                _drop_our_frames(error)
                raise

        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(wrapper, attribute, getattr(original, attribute, name))
        # Dynamo breaks its graph at the original, and must not trace into us instead.
        vars(wrapper).update(__wrapped__=original, _torchdynamo_disable=True)
        setattr(owner, name, wrapper)
        self._wrapped.append((owner, name, original, wrapper))

    def _unwrap(self) -> None:
        """A wrapper that someone has since wrapped has to stay."""
        for owner, name, original, wrapper in reversed(self._wrapped):
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)

    def _await_compile(self, module: ModuleType) -> None:
        """torch reads the environment as each of its parts is imported, so none may be imported ahead of its time."""
        _hide_from_dynamo(_CODE)
        self._start_at(module, _COMPILE_ENTRIES[module.__name__], lambda *args, **kwargs: True)

    def _await_checkpoint(self, module: ModuleType) -> None:
        """One that was saved from a compiled module may be loaded before anything is compiled."""

        def has_wrappers_keys(module: Any, state_dict: Any = None, *args: Any, **kwargs: Any) -> bool:
            keys = dict.keys(state_dict) if isinstance(state_dict, dict) else ()
            return any(type(key) is str and "_orig_mod." in key for key in keys)

        self._start_at(module.Module, "load_state_dict", has_wrappers_keys)

    def _start_at(self, owner: Any, name: str, is_due: Callable[..., bool]) -> None:
        def wrapping(original: Any) -> Callable[..., Any]:
            def entry(*args: Any, **kwargs: Any) -> Any:
                outermost = getattr(owner, name)
                started = self._waiting and is_due(*args, **kwargs) and self._start()
                # The recorder may just have put a hook round this very function.
                hooked = started and getattr(owner, name) is not outermost
                return (getattr(owner, name) if hooked else original)(*args, **kwargs)

            return entry

        self._wrap(owner, name, wrapping)

    def _start(self, inherited: ProcessRecording | None = None) -> bool:
        with self._lock:
            if not self._waiting:
                return False
            self._waiting = False
            try:
                if self._start_here is not None:
                    self._start_here()
                    return True
                options = () if self._is_rerun else (self.spare, self.cold, self.check)
                self._recording = _recording_class(self._is_rerun)(self.folder, self.end, *options, inherited)
            except Exception as error:
                self._say_why_not(f"A process that compiles was not recorded, in {sys.executable}: {error}")
            except BaseException:
                self._waiting = True
                raise
            # multiprocessing ends its forks in this way.
            self._wrap(os, "_exit", self._exit)
            return True

    def _say_why_not(self, why: str) -> None:
        self._leave_word(f"{os.getpid()}{UNRECORDED}", why)

    def _leave_word(self, name: str, text: str = "") -> None:
        """It calls no function that is written in Python, which Dynamo would try to compile."""
        try:
            with open(f"{self.folder}/{name}", "wb") as file:
                file.write(text.encode(errors="replace"))
        except OSError:
            pass

    def _listen_for_stops(self) -> None:
        """A program that handles a signal ends as if it had finished, and only its handler knows better.

        The wakeup socket would tell too, but an event loop takes that for itself.
        """

        def setting(original: Any) -> Callable[..., Any]:
            def set_handler(number: int, handler: Any) -> Any:
                is_stop = callable(handler) and number in stop_signals()
                return _own_handler(original(number, _TellingHandler(handler, self._heard) if is_stop else handler))

            return set_handler

        self._wrap(_signal, "signal", setting)
        self._wrap(_signal, "getsignal", lambda original: lambda number: _own_handler(original(number)))
        self._wrap(os, "kill", self._sending)
        self._wrap(os, "killpg", self._sending_to_group)
        if callable(interrupt := _signal.getsignal(_signal.SIGINT)):
            _signal.signal(_signal.SIGINT, interrupt)

    def _heard(self, number: int) -> None:
        if self._active:
            self._leave_word(f"{os.getpid()}{HEARD}", str(number))

    def _sending(self, original: Any) -> Callable[..., Any]:
        def kill(pid: int, number: int) -> None:
            if number and pid != os.getpid():
                self._leave_word(f"{pid}{SENT}")
            original(pid, number)

        return kill

    def _sending_to_group(self, original: Any) -> Callable[..., Any]:
        def killpg(group: int, number: int) -> None:
            # The group of a process that starts one has that process's id. The others' ids are only in /proc.
            others = os.listdir("/proc") if os.path.isdir("/proc") else []
            for pid in {group, *map(int, filter(str.isdecimal, others))} if number else ():
                try:
                    if os.getpgid(pid) == group and pid != os.getpid():
                        self._leave_word(f"{pid}{SENT}")
                except OSError:
                    continue
            original(group, number)

        return killpg

    def _forked(self) -> None:
        inherited, self._recording, self._lock = self._recording, None, _thread.RLock()
        self._start_here = None
        if self._active:
            self._waiting = not _is_for_a_tool(sys._getframe())
            if not self._waiting:
                self.end()
            elif inherited is not None or "compdbg.compilers.pytorch.record.recorder" in sys.modules:
                # It may call a function that its parent has compiled.
                self._start(inherited)

    def _exit(self, original: Any) -> Callable[..., Any]:
        def leave(status: int) -> None:
            try:
                self.end()
            finally:
                original(status)

        return leave

    def _export(self) -> None:
        """Children inherit the C library's environment, while the program reads `os.environ`, a copy of it."""
        wanted = self.environment(os.environ) if self._active else os.environ
        for name in ("PYTHONPATH", VARIABLE):
            if name in wanted:
                self._putenv(name, wanted[name])
            else:
                self._unsetenv(name)

    def _changing_environment(self, original: Any) -> Callable[..., Any]:
        def change(name: Any, *value: Any) -> None:
            original(name, *value)
            if self._active and name == (b"PYTHONPATH" if isinstance(name, bytes) else "PYTHONPATH"):
                self._putenv(name, self.environment({name: value[0]} if value else {})["PYTHONPATH"])
            elif self._active and name == VARIABLE and not value:
                # A watch within this one has ended.
                self._export()

        return change

    def _for_child(self, command: Any, given: Mapping[Any, Any] | None, folder: Any = None) -> Mapping[Any, Any] | None:
        """The environment to start a command with."""
        if not self._active or VARIABLE in (given or ()):
            return given
        if _is_for_a_tool(sys._getframe()):
            return os.environ if given is None else given
        if why := why_unwatched(command, folder):
            self._say_why_not(why)
        return None if given is None else self.environment(given)

    def _popen(self, original: Any) -> Callable[..., Any]:
        return lambda *args: original(*args[:_ENV], self._for_child(args[1], args[_ENV], args[_CWD]), *args[_ENV + 1 :])

    def _execve(self, original: Any) -> Callable[..., Any]:
        return lambda path, argv, env: original(path, argv, self._for_child(argv, env))

    def _system(self, original: Any) -> Callable[..., Any]:
        def system(command: Any) -> Any:
            self._for_child(command, None)
            return original(command)

        return system


class _TellingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, then: Callable[[ModuleType], object]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


class _HurryingLoader(_TellingLoader):
    """The collector would take a third of the time to import torch and its compiler."""

    def exec_module(self, module: Any) -> None:
        import gc

        was_on = gc.isenabled()
        gc.disable()
        try:
            super().exec_module(module)
        finally:
            gc.freeze()
            gc.enable() if was_on else None


class _TellingHandler:
    """Stands in for a signal's handler, which the program gets back whenever it asks."""

    def __init__(self, handler: Callable[[int, FrameType | None], Any], tell: Callable[[int], None]) -> None:
        self.handler, self._tell = handler, tell

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self._tell(number)
            self.handler(number, frame)
        except BaseException as error:
            _drop_our_frames(error)
            raise


def _hide_from_dynamo(code: CodeType) -> None:
    """A wrapper or a signal's handler may run within a compiled call, where Dynamo would compile it."""
    if skip := getattr(sys.modules.get(_DYNAMO), "skip_code", None):
        skip(code)
        for inner in code.co_consts:
            if isinstance(inner, type(code)):
                _hide_from_dynamo(inner)


def _own_handler(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _TellingHandler) else handler


def _drop_our_frames(error: BaseException) -> None:
    while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
        error.__traceback__ = error.__traceback__.tb_next


def watch_from_start() -> None:
    """Sets the watch that the environment describes, and leaves `os.environ` as it was given."""
    settings, served = os.environ.get(VARIABLE, "").split("\n"), None
    is_described = len(settings) == 5 and os.path.isdir(settings[0])
    if is_described and os.path.exists(os.path.join(settings[0], "served.marshal")):
        served = __import__("compdbg_served").Served(settings[0])
        served.take_over_script()
    path = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each != _FOLDER]
    if os.environ.get("PYTHONPATH", _FOLDER) == _FOLDER:
        os.environ.pop("PYTHONPATH", None)
    else:
        os.environ["PYTHONPATH"] = os.pathsep.join(path)
    os.environ.pop(VARIABLE, None)
    if is_described:
        watch = Watch(settings[0], settings[1], *(flag == "1" for flag in settings[2:]))
        watch.set(served=served)
        # The first to be registered runs last, after the program's threads and its own exit handlers.
        atexit.register(watch.end)


def why_unwatched(command: Any, folder: Any = None) -> str | None:
    if (obstacle := _hiding_in(_words_run_by(command, folder))) is None:
        return None
    remedy = " Add to it, as in `PYTHONPATH=src:$PYTHONPATH`." if "PYTHONPATH" in obstacle else ""
    return f"A child process was started with {obstacle}, so whatever it compiled was not recorded.{remedy}"


def _words_run_by(command: Any, folder: Any) -> list[str]:
    """Those of a command, and of the shell scripts that it starts."""
    parts = command if isinstance(command, (list, tuple)) else [command]
    words = [
        word for part in parts if isinstance(part, (str, bytes, os.PathLike)) for word in os.fsdecode(part).split()
    ]
    started = (
        word for before, word in zip(["sh", *words], words, strict=False) if os.path.basename(before) in _STARTERS
    )
    paths = (os.path.join(os.fsdecode(folder or ""), word) for word in started)
    return [*words, *(word for path in paths for word in _words_of_script(path))]


def _words_of_script(path: str) -> list[str]:
    """Empty unless it is a shell script. One that names compdbg has seen to its own recording."""
    if not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            text = file.read(1 << 16).decode(errors="replace")
    except OSError:
        return []
    lines = text.splitlines() or [""]
    interpreter = lines[0].split() if lines[0].startswith("#!") else []
    is_shells = path.endswith(".sh") or any(word.endswith("sh") for word in interpreter)
    words = [word for line in lines if is_shells and not line.lstrip().startswith("#") for word in line.split()]
    return [] if "compdbg" in words else words


def _hiding_in(words: list[str]) -> str | None:
    """What in a command keeps the Python that it starts from setting a watch."""
    is_pythons = False
    for word in words:
        if word.startswith("PYTHONPATH=") and word.count("PYTHONPATH") == 1:
            return "a PYTHONPATH that its command replaces"
        if is_pythons and word[0] == "-" and word[1:2] not in "-WXcm" and not set(word).isdisjoint("IES"):
            return f"`python {word}`"
        is_pythons = os.path.basename(word).startswith("python") or (
            is_pythons and word[0] == "-" and word[-1] not in "cm"
        )
    return None


def _is_for_a_tool(frame: FrameType | None) -> bool:
    """Whose code asks for a new process, through however much of the standard library."""
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        if frame.f_globals is not globals() and name.partition(".")[0] not in sys.stdlib_module_names:
            return name.startswith(_TOOLS)
        frame = frame.f_back
    return False


def _recording_class(is_rerun: bool) -> Any:
    """From this copy of compdbg, which the program's `sys.path` need not lead to."""
    if "compdbg" not in sys.modules:
        import importlib.util

        file = os.path.normpath(os.path.join(_FOLDER, *[".."] * 5, "__init__.py"))
        spec = importlib.util.spec_from_file_location("compdbg", file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules["compdbg"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["compdbg"])
    from compdbg.compilers.pytorch.record.support import require_torch

    require_torch()
    if is_rerun:
        from compdbg.compilers.pytorch.runner.command.participant import Participant

        return Participant
    from compdbg.compilers.pytorch.runner.command.process_recording import ProcessRecording

    return ProcessRecording
