"""The copy of the user's program that probes run. Here it is only bytes: nothing but a worker unpickles it."""

from __future__ import annotations

import json
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from compdbg.compilers.pytorch.runner.launch import MAIN_PROCESS, Launch, ProcessName, own_launch
from compdbg.errors import CompdbgError
from compdbg.formats.privacy.homes import without_home
from compdbg.model import Run
from compdbg.model.codec import from_json, to_json
from compdbg.model.holdings import Datum, Holdings, Plain, Reach, Redactor, Spot, read_data, write_data
from compdbg.model.tie import Tie
from compdbg.process import confinement

if TYPE_CHECKING:
    from compdbg.process.workers import Process

PYTHON = "{}.{}".format(*sys.version_info)
_FOLDER, _ABOUT, _DATA, _VALUES = "program/", "about.json", ".data", ".values"


class Arrival(NamedTuple):
    """Values that are on their way from a device."""

    start: int
    fetch: Callable[[bool], bytes | None]
    """Told whether to wait for them. It gives None if they have not come."""


@dataclass(frozen=True)
class About:
    python: str = ""
    check: bool = False
    """The recording compared its calls with eager mode."""
    path: tuple[str, ...] = ()
    modules: dict[str, tuple[str, bool]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    private: tuple[tuple[str, bool], ...] = ()
    """Only in files of the first release, whose pickles hold all other strings themselves: those with a home folder."""
    libraries: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """Both are as in `Holdings`."""
    backward: tuple[int, ...] = ()
    """The calls that a backward pass followed."""
    retained: tuple[int, ...] = ()
    """The calls whose backward pass kept the graph for another."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why a function could not be copied."""
    traced: tuple[str, ...] = ()
    held: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    """These four are as in `Reach`."""
    lazy: tuple[str, ...] = ()
    """Local packages whose text does not tell what they need. Without their whole text, they have to be installed."""
    source: Literal["pickled", "whole", "cut"] = "pickled"
    """`cut` leaves out what no call needs. That cannot be done to format version 2, whose pickles hold the bytecode."""


class Program:
    def __init__(self, about: About, parts: Mapping[str, bytes] | None = None) -> None:
        self.about = about
        self.identity = uuid.uuid4().hex
        self.script: Launch | None = None
        """The command that ran it, where compdbg started that."""
        self.folder = ""
        """Where that ran."""
        self.position = 0
        """Which of its process's recordings it belongs to, counted from 1; 0 if it was kept after the fact."""
        self.is_own_scripts = False
        """The user's own code began its recording, with no library in between."""
        self.process: ProcessName = MAIN_PROCESS
        """The one of the command's processes that it was kept in."""
        self.elsewhere: set[str] = set()
        """The functions that the others called."""
        self.cells: set[int] = set()
        """The numbers of the notebook's cells that made its calls."""
        self.awaits_rerun = False
        """It has fallen short of a question, which the notebook's cells could answer if the user let them run."""
        self.ties: list[Tie] = []
        """Those that workers have learned from eager mode."""
        self.home: Process | int | None = None
        """Where it ran, so where its patches to torch hold: a script's worker, or the id of this process."""
        self._parts = dict(parts or {})
        self._arriving: dict[str, tuple[bytes, list[Arrival]]] = {}

    @classmethod
    def new(cls, check: bool = False) -> Program:
        program = cls(About(PYTHON, check, source="whole"))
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
        if not parts:
            return None
        program = cls.from_parts(parts)
        # A file has no say in which files are read here.
        program.about = replace(program.about, libraries=())
        return program

    def __getstate__(self) -> dict[str, Any]:
        self.receive(wait=True)
        return {**vars(self), "home": None, "_parts": dict(self._parts), "_arriving": {}}

    def add(self, name: str, content: bytes, data: bytes, values: bytes, arriving: Iterable[Arrival] = ()) -> None:
        self._parts.update({name + _DATA: data, name: content})
        if waiting := list(arriving):
            self._parts.pop(name + _VALUES, None)
            self._arriving[name] = values, waiting
        else:
            self._parts[name + _VALUES] = values

    def receive(self, wait: bool) -> None:
        """A part has no values until all of them have come from their device. One that has failed sends no more."""
        for name, (room, waiting) in list(self._arriving.items()):
            values = bytearray(room)
            for start, fetch in waiting:
                if (content := fetch(wait)) is None:
                    break
                values[start : start + len(content)] = content
            else:
                self._parts[name + _VALUES] = bytes(values)
            if wait or name + _VALUES in self._parts:
                self._arriving.pop(name, None)

    def describe(
        self,
        modules: Mapping[str, tuple[str, bool]],
        texts: Mapping[str, str],
        libraries: Iterable[str],
        names: Iterable[str],
        reach: Reach,
        lazy: Iterable[str],
    ) -> None:
        self.about = replace(
            self.about,
            path=self.about.path or tuple(os.path.abspath(folder) for folder in sys.path),
            modules=dict(modules),
            texts=dict(texts),
            libraries=tuple(sorted(libraries)),
            names=tuple(sorted(names)),
            traced=tuple(sorted(map(str, reach.traced))),
            held=tuple(sorted(map(str, reach.held))),
            lazy=tuple(sorted(lazy)),
            classes=tuple(sorted(reach.classes)),
            overrides=tuple(sorted(reach.overrides)),
        )

    def note_backward(self, calls: Iterable[int]) -> None:
        if new := set(calls).difference(self.about.backward):
            self.about = replace(self.about, backward=(*self.about.backward, *sorted(new)))

    def note_retained(self, calls: Iterable[int]) -> None:
        if new := set(calls).difference(self.about.retained):
            self.about = replace(self.about, retained=(*self.about.retained, *sorted(new)))

    def note_problem(self, function: str, problem: str) -> None:
        self.about = replace(self.about, problems={**self.about.problems, function: problem})

    def has_call(self, number: int) -> bool:
        return f"call/{number}" in self._parts

    def has_values_of(self, number: int) -> bool:
        """Or will have them."""
        return f"call/{number}{_VALUES}" in self._parts or f"call/{number}" in self._arriving

    @property
    def runs_again(self) -> bool:
        """Whether the real program may stand in for this copy unasked.

        A notebook's cells may take hours, and a program that is not confined would write its files again.
        """
        if confinement.wanted() == ("none",):
            return False
        if self.script is not None:
            return True
        return self.home == os.getpid() and self.is_own_scripts and not self.cells and own_launch() is not None

    def asking_for_rerun(self, why: str) -> str:
        """Adds to the reason why this copy fell short that the cells can stand in, if they can."""
        if not (self.cells and self.home == os.getpid()):
            return why
        self.awaits_rerun = True
        return f"{why.rstrip('.')}; with `rerun=True`, your cells run again and are asked in its place"

    def has_calls_of(self, run: Run, function: str) -> bool:
        return any(self.has_call(call.number) for call in run.calls if call.function == function)

    def part(self, name: str) -> tuple[bytes, list[Plain], bytes | None]:
        """A pickle, its strings and numbers, and the values of its tensors if they were kept."""
        if name + _DATA in self._parts:
            data = [each.value for each in read_data(self._parts[name + _DATA])]
        else:
            data = [text for text, _ in self.about.private]
        return self._parts[name], data, self._parts.get(name + _VALUES)

    def parts(self) -> dict[str, bytes]:
        self.receive(wait=False)
        return {**self._parts, _ABOUT: json.dumps(to_json(self.about)).encode()}

    def holdings(self) -> Holdings:
        data = [datum for each in (self._data() or {}).values() for datum in each]
        about = self._without_lazy()
        reach = Reach(
            frozenset(map(Spot.named, about.traced)),
            frozenset(map(Spot.named, about.held)),
            frozenset(about.classes),
            frozenset(about.overrides),
            frozenset(file for file, _ in about.modules.values()),
        )
        problems = [*about.problems.values()]
        names = (*about.names, *about.modules)
        return Holdings(data, about.texts, about.libraries, names, problems, reach, about.source == "cut")

    def attachments(self, redaction: Redactor) -> dict[str, bytes] | None:
        """For a bundle. None if values are to stay out, and the pickles cannot be parted from theirs."""
        self.receive(wait=True)
        data = self._data()
        if (data is None or self.about.source == "pickled") and not redaction.keeps_values:
            return None
        own = self.about if redaction.keeps_values else self._without_lazy()
        texts = own.texts.items()
        about = replace(
            own,
            path=(),
            modules={name: (without_home(file), package) for name, (file, package) in own.modules.items()},
            texts={without_home(file): without_home(redaction.source(file, text)) for file, text in texts},
            traced=tuple(map(without_home, self.about.traced)),
            held=tuple(map(without_home, self.about.held)),
            source=self.about.source if redaction.keeps_values else "cut",
            libraries=(),
            names=redaction.words_in_use(),
            problems={function: redaction.text(problem) for function, problem in self.about.problems.items()},
        )
        kept = {name: write_data(map(redaction.datum, each)) for name, each in (data or {}).items()}
        parts = Program(about, self._parts | kept).parts() if self._parts else {}
        return {_FOLDER + name: content for name, content in parts.items()}

    def _without_lazy(self) -> About:
        about = self.about
        modules = {name: module for name, module in about.modules.items() if name.partition(".")[0] not in about.lazy}
        files = {about.modules[name][0] for name in about.modules.keys() - modules.keys()}
        return replace(about, modules=modules, texts={k: text for k, text in about.texts.items() if k not in files})

    def _data(self) -> dict[str, list[Datum]] | None:
        parts = dict(self._parts)
        pickles = (name for name in parts if re.fullmatch(r"(?:call|state)/\d+", name))
        try:
            return {name + _DATA: read_data(parts[name + _DATA]) for name in pickles}
        except (KeyError, ValueError):
            return None


def why_not_here(program: Program) -> str | None:
    if os.name != "posix":
        return "probes need Linux or macOS"
    if not re.fullmatch(r"\d+\.\d+", program.about.python):
        return "the code in this bundle is damaged"
    if program.about.python != PYTHON:
        return f"this recording's code was saved by Python {program.about.python}, and cannot run on Python {PYTHON}"
    return None
