"""Keeps what a program writes to its files and to standard error, which is as much a result as what it prints."""

import builtins
import functools
import io
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, BinaryIO

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.judge.printed import Said, WrittenFile
from compdbg.compilers.pytorch.judge.trials.saved import bytes_as_text, values_as_text
from compdbg.model import Source

MAX_CHARACTERS = 1 << 20
MAX_BINARY_FILES, MAX_BYTES = 64, 64 << 20


class WrittenFiles:
    """It is for a worker's run in eager mode, and lasts as long as the worker. Dynamo would trace into it."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[str, io.StringIO]] = {}
        self._binary: dict[str, BinaryIO] = {}
        """Each is read at the end, since C code writes past a file's `write`. By then it may have another name."""
        self._has_ended = False
        self._open = io.open
        builtins.open = io.open = self._opened
        torch.save, pickle.dump = self._saving(torch.save), self._saving(pickle.dump)
        self._logged, self._log = io.StringIO(), sys.stderr.write
        vars(sys.stderr)["write"] = self._logging

    def end(self) -> Said:
        """A call that is made again afterwards prints what it writes, even to a closed file."""
        self._has_ended = True
        for path, reader in self._binary.items():
            with reader:
                self._text_of(path).write(bytes_as_text(reader.read(MAX_BYTES)))
        files = {path: WrittenFile(words, text.getvalue()) for path, (words, text) in self._files.items()}
        return Said(self._logged.getvalue(), files)

    def _logging(self, text: str) -> int:
        """Python's warnings and progress bars are about the code and the clock, and no results."""
        is_no_result = sys._getframe(1).f_globals.get("__name__") in ("warnings", "_py_warnings") or "\r" in text
        if not (is_no_result or self._has_ended) and self._logged.tell() < MAX_CHARACTERS:
            self._logged.write(text)
        return self._log(text)

    def _opened(self, *args: Any, **kwargs: Any) -> Any:
        file: Any = self._open(*args, **kwargs)
        if not (file.writable() and (path := _path_of(file))) or _is_aside(sys._getframe(1)):
            return file
        if not isinstance(file, io.TextIOWrapper):
            if not (self._has_ended or path in self._files) and len(self._binary) < MAX_BINARY_FILES:
                self._keep_binary(path)
            return file
        copy = self._text_of(path)

        def write(text: str) -> int:
            if self._has_ended:
                return sys.stdout.write(text)
            count = io.TextIOWrapper.write(file, text)
            # This function keeps the file alive, so one that the program never closes would keep its last lines back.
            file.flush()
            if copy.tell() < MAX_CHARACTERS:
                copy.write(text)
            return count

        vars(file)["write"] = write
        return file

    def _keep_binary(self, path: str) -> None:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            self._text_of(path)
            self._binary[path] = self._open(path, "rb")

    def _saving(self, save: Callable[..., None]) -> Callable[..., None]:
        """These files are compared by their values, as their bytes differ by rounding and by addresses."""

        @functools.wraps(save)
        def saving(*args: Any, **kwargs: Any) -> None:
            save(*args, **kwargs)
            value, target = (*args, *(kwargs[name] for name in ("obj", "f", "file") if name in kwargs))[:2]
            if not self._has_ended and (path := _path_of(target)):
                if reader := self._binary.pop(path, None):
                    reader.close()
                if (copy := self._text_of(path)).tell() < MAX_CHARACTERS:
                    copy.write(values_as_text(value))

        return saving

    def _text_of(self, path: str) -> io.StringIO:
        return self._files.setdefault(path, (_where_opened(), io.StringIO()))[1]


def _path_of(target: Any) -> str | None:
    name = target if isinstance(target, str | os.PathLike) else getattr(target, "name", None)
    return os.path.abspath(name) if isinstance(name, str | os.PathLike) else None


def _is_aside(opener: FrameType) -> bool:
    """Whether a file is compdbg's own, Inductor's, or one that a library writes as it is imported."""
    for frame, _ in traceback.walk_stack(opener):
        if _is_own(frame.f_code.co_filename):
            return False
        if (stacks.in_torch(frame.f_code.co_filename) or "").startswith("_inductor/"):
            return True
        if str(frame.f_globals.get("__name__")).startswith(("compdbg.", "importlib.")):
            return True
    return False


def _is_own(file: str) -> bool:
    return stacks.is_users(file) and not stacks.is_installed(file)


def _where_opened() -> str:
    for frame, line in traceback.walk_stack(None):
        if _is_own(name := frame.f_code.co_filename):
            return f"the file that {Source(name, line)} opens"
    return "a file"
