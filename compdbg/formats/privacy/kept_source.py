"""What a file holds of the user's source: an excerpt of each file and cell, and of each line that is quoted alone."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from compdbg.formats.privacy import lone_lines
from compdbg.formats.privacy.excerpts import code_of, excerpt
from compdbg.formats.privacy.frames import frames_in, is_installed
from compdbg.formats.privacy.literals import Literals, is_unremarkable
from compdbg.formats.privacy.outline import Outline, outline_of
from compdbg.formats.privacy.selection import Need, Selection
from compdbg.formats.privacy.vocabulary import Spelled, read_text
from compdbg.model import Failure, Finding, Run, Source
from compdbg.model.holdings import Holdings, Plain, Reach, Spot

_COMPLAINS = re.compile(r"\s*raise\b|.*\btorch\._(?:check|assert)")
_NAMING = ("id", "attr", "arg", "name", "asname")


class Choice:
    """The source that is kept. What its untraced literals become depends on the evidence, which depends on this."""

    def __init__(self, run: Run, holdings: Holdings, parts: list[object]) -> None:
        """`parts` are all those of the run."""
        self.sources = {part for part in parts if type(part) is Source}
        installed = {source.file for source in self.sources if source.package}
        texts = {**run.files, **holdings.texts}
        self.published = {file: text for file, text in texts.items() if file in installed or is_installed(file)}
        """Installed packages are not the user's, and stay whole."""
        self.texts = {file: text for file, text in texts.items() if file not in self.published}
        self.outlines = {file: outline for file, text in self.texts.items() if (outline := outline_of(text))}
        self.reach = _reach(run, holdings.reach, self.sources, parts)
        self.selection = Selection(self.outlines, self.reach)
        self._traced_lines = {spot[:2] for spot in self.reach.traced}
        self._complaints = {spot[:2] for spot in self.reach.complaints}
        self._traced_functions = {
            (spot.file, spot.function) for spot in self.reach.traced if spot.function.isidentifier()
        }

    def was_traced(self, spot: Spot, line: str) -> bool:
        """For a line that comes without its file. A `def` has defaults on its line, and a lambda has its caller."""
        is_within = spot[:2] in self._traced_lines or (spot.file, spot.function) in self._traced_functions
        if spot[:2] in self._complaints and not line.lstrip().startswith("assert"):
            return True
        return is_within and not re.match(r"\s*(?:@|(?:async )?def )", line) and spot.function != "<lambda>"

    def need_of_code(self, spot: Spot) -> Need:
        """That of the code object which starts there. Without its text there is no telling that it never runs."""
        need = self.selection.need_at(spot)
        return need if need is not None else Need.TRACED if spot in self.reach.traced else Need.RUNS

    @cached_property
    def spelled(self) -> Spelled:
        spelled = Spelled()
        for outline in self.outlines.values():
            for statement in outline.statements:
                self._read(outline, statement, spelled)
        for text in self.published.values():
            spelled.take(read_text(text))
        for source in (each for each in self.sources if each.text and each.file not in self.outlines):
            line = lone_lines.without_comment(source.text or "")
            if source.package or self.was_traced(spot_of(source), line):
                spelled.take(read_text(line))
                spelled.read.update(read_text(line).strings if source.file not in self.published else ())
            else:
                spelled.strings.update(lone_lines.names_in(line))
        for source in (each for each in self.sources if each.file in self.published):
            around = [each for each in read_text(self.published[source.file]).functions if source.line in each.lines]
            spelled.read.update(min(around, key=lambda function: len(function.lines)).reads if around else ())
        spelled.stored.update(*(read_text(text).stored for text in self.texts.values()))
        return spelled

    def _read(self, outline: Outline, statement: ast.stmt, spelled: Spelled) -> None:
        is_kept = self.selection.needs[statement] > Need.NONE
        for node in (statement, *outline.parts[statement]):
            if isinstance(node, ast.Constant):
                value = node.value.decode("latin-1") if isinstance(node.value, bytes) else node.value
                need = self.selection.need_of(outline, node) if is_kept else Need.NONE
                if isinstance(value, str):
                    group = spelled.strings if need is Need.TRACED else spelled.untraced if need else spelled.left_out
                    group.add(value)
                    spelled.read.update([value] if need >= Need.RUNS else [])
                elif isinstance(value, int | float) and need and (need is Need.TRACED or is_unremarkable(value, need)):
                    (spelled.numbers if need >= Need.RUNS else spelled.other_numbers).add(value)
            elif is_kept:
                names = [name for field in _NAMING if type(name := vars(node).get(field)) is str]
                spelled.strings.update(names)
                is_read = isinstance(getattr(node, "ctx", None), ast.Load)
                spelled.read.update(names if is_read and self.selection.need_of(outline, node) >= Need.RUNS else ())


class KeptSource:
    def __init__(self, choice: Choice, literals: Literals, is_cut: bool) -> None:
        """With `is_cut`, the texts are excerpts already."""
        self._choice, self._literals = choice, literals
        self.texts = {**choice.published, **(choice.texts if is_cut else dict(self._excerpts()))}
        """A file that this Python cannot read is not among them."""
        self.lines: dict[str, str] = {}
        """For the text of each line that is kept at all, what is kept of it."""
        for file in choice.texts.keys() & self.texts.keys():
            for line, kept in zip(choice.texts[file].split("\n"), self.texts[file].split("\n"), strict=True):
                if (shown := code_of(kept).strip()) not in ("", "...") and not self.is_verbatim(line):
                    self.lines[line.strip()] = shown
        for source in sorted((each for each in choice.sources if each.text), key=repr):
            self.lines.setdefault((source.text or "").strip(), self.line(spot_of(source), source.text or ""))

    def is_verbatim(self, line: str) -> bool:
        return not line.strip() or self.lines.get(line.strip()) == line.strip()

    def line(self, spot: Spot, text: str) -> str:
        """What is kept of a line that a `Source`, a traceback or a message quotes."""
        if spot.file in self._choice.published or is_installed(spot.file):
            return text
        if text.strip() in self.lines:
            return self.lines[text.strip()]
        line = lone_lines.without_comment(text).strip()
        if self._choice.was_traced(spot, line):
            return line
        if spot.file in self._choice.outlines and _is_within_a_string(self._choice.outlines[spot.file], spot.line):
            return "..."
        return lone_lines.with_literals(line, self.untraced(Need.SHOWN))

    def untraced(self, need: Need) -> Callable[[Plain], Plain]:
        return lambda value: self._literals.shown(value, need)

    def _excerpts(self) -> Iterator[tuple[str, str]]:
        outlines, selection = self._choice.outlines, self._choice.selection
        kept = {statement for statement, need in selection.needs.items() if need}
        imports = (statement for statement in kept if isinstance(statement, ast.ImportFrom))
        imported = {alias.name for statement in imports for alias in statement.names}
        for file, outline in outlines.items():

            def judge(node: ast.AST, value: Plain, outline: Outline = outline) -> Plain:
                return self._literals.shown(value, selection.need_of(outline, node))

            exported = imported if file in self._choice.reach.imported else ()
            yield file, excerpt(self._choice.texts[file], outline, kept, judge, exported)


def spot_of(source: Source) -> Spot:
    return Spot(source.file, source.line, (source.function or "").rpartition(".")[2])


def _is_within_a_string(outline: Outline, line: int) -> bool:
    statement = outline.statement_at(line)
    strings = (part for part in outline.parts[statement] if type(part) is ast.Constant) if statement else ()
    return any(string.lineno < line <= (string.end_lineno or 0) for string in strings)


def _reach(run: Run, known: Reach, sources: set[Source], parts: list[object]) -> Reach:
    """Adds what the run itself shows, which is all that is known of a log or of an earlier compile."""
    sites = [caller.site.source for caller in run.callers if caller.site]
    calls = {spot_of(source) for source in (*sites, *(call.source for call in run.calls)) if source}
    outer = {spot[:2] for spot in calls} | {spot_of(each)[:2] for compile in run.compiles for each in compile.stack}
    traced = {spot_of(compile.source) for compile in run.compiles if compile.source}
    traced.update(spot for spot in map(spot_of, _traced_lines(run)) if spot[:2] not in outer or spot[2] == "<lambda>")
    errors = (part for part in parts if isinstance(part, Failure | Finding))
    complaints = {spot for error in errors for spot in _complaints(error.traceback or "", outer)}
    return replace(
        known,
        traced=known.traced | traced,
        calls=frozenset(calls),
        shown=frozenset(map(spot_of, sources)),
        complaints=frozenset(complaints),
    )


def _traced_lines(run: Run) -> set[Source]:
    lines = {failure.source for failure in run.failures if failure.stage == "trace"}
    for compile in run.compiles:
        graphs = (stage.graph for stage in compile.stages if stage.graph and not stage.is_pass)
        lines.update(node.source for graph in graphs for node in graph.all_nodes() if node.kind == "op")
        lines.update((guard.source for guard in compile.guards), (found.source for found in compile.breaks))
        if compile.failure and compile.failure.stage == "trace":
            lines.add(compile.failure.source)
    return {line for line in lines if line}


def _complaints(traceback: str, outer: set[tuple[str, int]]) -> Iterator[Spot]:
    """The lines that wrote an error's message. An `assert` may also be a caller's, as in a test."""
    frames = frames_in(traceback)
    for frame in frames:
        asserts = frame is frames[-1] and frame.code.lstrip().startswith("assert ")
        if (asserts or _COMPLAINS.match(frame.code)) and frame.spot[:2] not in outer:
            yield frame.spot
