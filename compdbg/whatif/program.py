"""The copy of the user's program that probes run. Here it is only bytes: nothing but a worker unpickles it."""

from __future__ import annotations

import json
import os
import re
import sys
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from compdbg.errors import CompdbgError
from compdbg.model.codec import from_json, to_json

if TYPE_CHECKING:
    from compdbg.whatif.processes import Process

PYTHON = "{}.{}".format(*sys.version_info)
_FOLDER, _ABOUT, _VALUES = "program/", "about.json", ".values"


@dataclass(frozen=True)
class Script:
    target: str
    """A path, or the name of a module."""
    arguments: tuple[str, ...] = ()
    is_module: bool = False


@dataclass(frozen=True)
class About:
    python: str = ""
    check: bool = False
    """The recording compared its calls with eager mode."""
    path: tuple[str, ...] = ()
    modules: dict[str, tuple[str, bool]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    private: tuple[tuple[str, bool], ...] = ()
    """The program's strings that hold a home folder or, where marked, the value of a secret environment variable."""
    backward: tuple[int, ...] = ()
    """The calls that a backward pass followed."""
    retained: tuple[int, ...] = ()
    """The calls whose backward pass kept the graph for another."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why a function could not be copied."""
    raw_values: bool = False
    """A pickle holds values of a tensor that cannot be taken out of it."""


class Program:
    def __init__(self, about: About, parts: Mapping[str, bytes] | None = None) -> None:
        self.about = about
        self.identity = uuid.uuid4().hex
        self.script: Script | None = None
        self.home: Process | int | None = None
        """Where it ran, so where its patches to torch hold: a script's worker, or the id of this process."""
        self._parts = dict(parts or {})

    @classmethod
    def new(cls, check: bool = False) -> Program:
        program = cls(About(PYTHON, check))
        program.home = os.getpid()
        return program

    @classmethod
    def from_parts(cls, parts: Mapping[str, bytes]) -> Program:
        try:
            about = from_json(json.loads(parts[_ABOUT]), About)
        except (KeyError, ValueError, RecursionError, CompdbgError):
            # The rest of the bundle is still worth reading.
            about = About()
        return cls(about, {name: content for name, content in parts.items() if name != _ABOUT})

    @classmethod
    def from_attachments(cls, attachments: Mapping[str, bytes]) -> Program | None:
        parts = {name.removeprefix(_FOLDER): each for name, each in attachments.items() if name.startswith(_FOLDER)}
        return cls.from_parts(parts) if parts else None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "home": None, "_parts": dict(self._parts)}

    def add(self, name: str, content: bytes, values: bytes) -> None:
        self._parts.update({name: content, name + _VALUES: values})

    def describe(
        self, modules: Mapping[str, tuple[str, bool]], texts: Mapping[str, str], private: Iterable[tuple[str, bool]]
    ) -> None:
        path = self.about.path or tuple(os.path.abspath(folder) for folder in sys.path)
        self.about = replace(self.about, path=path, modules=dict(modules), texts=dict(texts), private=tuple(private))

    def note_backward(self, calls: Iterable[int]) -> None:
        if new := set(calls).difference(self.about.backward):
            self.about = replace(self.about, backward=(*self.about.backward, *sorted(new)))

    def note_retained(self, calls: Iterable[int]) -> None:
        if new := set(calls).difference(self.about.retained):
            self.about = replace(self.about, retained=(*self.about.retained, *sorted(new)))

    def note_problem(self, function: str, problem: str) -> None:
        self.about = replace(self.about, problems={**self.about.problems, function: problem})

    def note_raw_values(self) -> None:
        self.about = replace(self.about, raw_values=True)

    def has_call(self, number: int) -> bool:
        return f"call/{number}" in self._parts

    def part(self, name: str) -> tuple[bytes, bytes | None]:
        """A pickle, and the values of its tensors if they were kept."""
        return self._parts[name], self._parts.get(name + _VALUES)

    def parts(self) -> dict[str, bytes]:
        return {**self._parts, _ABOUT: json.dumps(to_json(self.about)).encode()}

    def attachments(self, values: bool = False) -> dict[str, bytes]:
        """For a bundle. Folders and secrets stay out, and so do the values of tensors unless they are asked for."""
        if not self._parts or (self.about.raw_values and not values):
            return {}
        from compdbg.bundle.privacy import without_home

        about = replace(
            self.about,
            path=(),
            modules={name: (without_home(file), package) for name, (file, package) in self.about.modules.items()},
            texts={without_home(file): without_home(text) for file, text in self.about.texts.items()},
            private=tuple(("" if secret else without_home(text), secret) for text, secret in self.about.private),
            problems={function: without_home(problem) for function, problem in self.about.problems.items()},
        )
        parts = Program(about, self._parts).parts()
        return {_FOLDER + name: content for name, content in parts.items() if values or not name.endswith(_VALUES)}


def why_not_here(program: Program) -> str | None:
    if os.name != "posix":
        return "probes need Linux or macOS"
    if not re.fullmatch(r"\d+\.\d+", program.about.python):
        return "the code in this bundle is damaged"
    if program.about.python != PYTHON:
        return f"this recording's code was saved by Python {program.about.python}, and cannot run on Python {PYTHON}"
    return None
