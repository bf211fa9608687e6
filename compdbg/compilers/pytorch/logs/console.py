"""Follows what `TORCH_LOGS` and torch's warnings print, and fills in a draft for each compile that they mention."""

import re
from typing import NamedTuple

from compdbg.analysis.alarms import Alarm
from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.stage_log import BACKWARD, JOINT, LOWERED
from compdbg.compilers.pytorch.logs import errors, fields, frames, guard_tree
from compdbg.compilers.pytorch.logs.draft import Created, Decision, Draft, Printed, ProcessLog, printed_graph
from compdbg.compilers.pytorch.logs.metrics import take_skip
from compdbg.compilers.pytorch.logs.partitions import take_partitions
from compdbg.compilers.pytorch.logs.reasons import line_in, take_break, warned_break
from compdbg.compilers.pytorch.logs.tracebacks import Raised, chains_in
from compdbg.formats.prefixes import GLOG
from compdbg.model import GraphBreak, Source
from compdbg.model.kinds import TorchStage

_ID = r"(?:\[(?P<id>!?\d{1,9}(?:/\d{1,9}){0,2})(?:_(?P<attempt>\d{1,4}))?\] ?)?"
_NEW = re.compile(rf"{GLOG.pattern} ?{_ID}(?:\[__(?P<artifact>\w+)\] ?)?")
_OLD = re.compile(rf"{_ID}(?P<place>torch\.[\w.]{{1,200}}?)(?:\.__(?P<artifact>\w+))?: \[(?P<level>[A-Z]{{4,8}})\] ?")
"""Before 2.3. The time in front of it has been taken off with the other prefixes."""

_UNNAMED = "unnamed"
_FIRST_WORDS = (
    "Graph break",
    "TRACED GRAPH",
    "('Recompiling",
    "Recompiling f",
    "skipping cudagraph",
    "Dynamo does not",
)
"""Of messages that may follow another with the same header."""
_PLACE = r"(?P<file>[^\n\"]{1,1000}?):(?P<line>\d{1,9})"
_FUNCTION = r"(?P<function><resume in \w+>|\S{1,200})"
_STARTS = re.compile(rf"torchdynamo start (?:tracing|compiling) {_FUNCTION} {_PLACE}")
_RECOMPILES = re.compile(rf"Recompiling function {_FUNCTION} in {_PLACE}")
_LIMIT = re.compile(rf"hit config\.\w+ \((?P<limit>\d{{1,9}})\)\s+function: '(?P<function>[^']+)' \({_PLACE}\)")
_REFUSED = re.compile(rf"WON'T CONVERT {_FUNCTION} (?P<file>[^\n]{{1,1000}}?) line (?P<line>\d{{1,9}})")
_SYMBOL = re.compile(
    r"create_symbol (\w{1,20}) = (\S{1,400}) for (.{1,1000}?) (\[[^\[\]]{1,400}, [^\[\]]{1,400}\])(?= |$)"
)
_UNBACKED = re.compile(r"create_unbacked_sym\w+ (\w{1,20}) (\[[^\]]{1,400}\])(.*)")
_DECISION = re.compile(r"^eval (?:\(forcing_spec\) )?(.{1,5000}?) \[guard added\](.*)", re.MULTILINE)
_REPLACEMENT = re.compile(r"set_replacement (\w{1,20}) = (.{1,5000}?) \([a-z_]+\)")
_ASKED = re.compile(r"\((\S{1,500}):(\d{1,9}) in (\S{1,200})\)")
_TRACEBACK = re.compile(r'Traceback \(most recent call last\)|^ *File "|^torch\.[\w.]+Error: ', re.MULTILINE)
_GRAPHS: tuple[tuple[str, TorchStage, str], ...] = (
    ("Forward graph", "aot", "Forward graph"),
    ("Backward graph", "aot", BACKWARD),
    ("Joint graph", "aot", JOINT),
    ("AFTER POST GRAD", "lowering", LOWERED),
    ("__compiled_fn", "trace", "Dynamo graph"),
)


class Header(NamedTuple):
    """What the lines of one message share."""

    place: str
    id: str | None
    attempt: int
    artifact: str | None
    level: str
    """The first letter of its name."""


def split_header(line: str) -> tuple[Header, str] | None:
    match = _NEW.match(line) or _OLD.match(line)
    if match is None:
        return None
    level = line[0] if match.re is _NEW else match["level"][0]
    header = Header(match["place"], match["id"], int(match["attempt"] or 0), match["artifact"], level)
    return header, line[match.end() :]


class ConsoleReader:
    """Reads the messages of one process."""

    def __init__(self) -> None:
        self.process = ProcessLog(whole=False)
        self.logged_errors: list[tuple[Draft, list[Raised]]] = []
        """Tracebacks that torch logged on its way to raising them, which ties them to a compile."""
        self.lone_errors: list[list[Raised]] = []
        """Those that it logged as errors or suppressed, and of which the text does not show that it raised them."""
        self._unread: list[tuple[Draft | None, Alarm]] = []
        self._header: Header | None = None
        self._lines: list[str] = []
        self._pending: tuple[Source, list[str]] | None = None
        self._frames: dict[Source, list[Draft]] = {}
        self._warned: list[tuple[Draft | None, GraphBreak]] = []
        """They count only where the log has no account of its breaks, which would have them too."""
        self._partitions: dict[int, list[str]] = {}
        """By the identity of a draft. torch logs each line of them by itself."""

    def feed(self, header: Header, line: str) -> None:
        goes_on = line.startswith("Graph break: from user code at:") and warned_break("\n".join(self._lines[:6]))
        if header != self._header or (line.startswith(_FIRST_WORDS) and not goes_on):
            self.flush()
        self._header = header
        self._lines.append(line)

    def flush(self) -> None:
        header, text = self._header, "\n".join(self._lines)
        self._header, self._lines = None, []
        if header is None:
            return
        if warned := warned_break(text):
            self._warned.append((self.process.draft(header.id) if header.id else None, warned))
            return
        if header.id is None:
            if not self._take_unnamed(text):
                self._leave(header, None, text)
            return
        draft = self.process.draft(
            header.id, starting=header.attempt == 0 and _opens(text) and self._is_over(header.id)
        )
        draft.restart(header.attempt)
        if (
            self._pending is not None
            and not draft.reasons
            and draft is self.process.drafts[-1]
            and not header.id.endswith("/0")
        ):
            (draft.start, draft.reasons), self._pending = self._pending, None
        if not self._take(draft, header.artifact, text):
            self._leave(header, draft, text)

    def unread(self) -> list[Alarm]:
        """The warnings and errors that were not understood. Those of a compile that failed belong to its error."""
        return [alarm for draft, alarm in self._unread if draft is None or not draft.error]

    def _leave(self, header: Header, draft: Draft | None, text: str) -> None:
        if header.level in "WEFC" and text.strip():
            chains = chains_in(text.split("\n"))
            self.lone_errors += filter(errors.is_wrapped if header.level == "W" else errors.is_compilers, chains)
            line = (str(chains[0][-1]) if chains else text).strip().partition("\n")[0]
            self._unread.append((draft, Alarm(header.level != "W", line)))

    def finish(self) -> None:
        """Says how each compile ended. Its guards come last; where none are logged, only an error would show."""
        self.flush()
        self._take_pending()
        for at, (draft, found) in enumerate([] if any(it.breaks for it in self.process.drafts) else self._warned):
            (draft or self.process.draft(f"{_UNNAMED}_break{at}/0")).add_break(found)
        # At the limit, the compile that some warning happens to name would make the next one pass for a recompile.
        full = {draft.frame for draft in self.process.drafts if draft.limit}
        drafts = self.process.drafts = [it for it in self.process.drafts if it.has_facts or it.frame not in full]
        guarded = any(draft.raw_guards is not None for draft in drafts)
        for draft in drafts:
            take_partitions(draft, "\n".join(self._partitions.get(id(draft), ())))
            if draft.outcome == "unfinished" and (
                draft.raw_guards is not None or not guarded or draft is not drafts[-1]
            ):
                draft.outcome = "ok"
                if (
                    guarded
                    and draft.raw_guards is None
                    and not (draft.attempt.printed or draft.skipped or draft.reasons)
                ):
                    draft.skipped = "graph_break" if draft.breaks else "empty"
        self._add_first_compiles()

    def _is_over(self, torch_id: str) -> bool:
        draft = self.process.draft(torch_id)
        draft.started = draft.raw_guards is not None or draft is not self.process.drafts[-1]
        return draft.started

    def _take_unnamed(self, text: str) -> bool:
        """Before 2.3, some messages name their frame in place of a compile id. Those of CUDA graphs name neither."""
        if match := _RECOMPILES.search(text):
            self._take_pending()
            self._pending = (_source(match), _reasons(text))
        elif match := _LIMIT.search(text) or _REFUSED.search(text):
            source = _source(match)
            pending, self._pending = self._pending, None
            known = [draft for draft in self.process.drafts[-1:] if draft.start == source and match.re is _REFUSED]
            draft = known[0] if known else self._invented(source)
            draft.reasons = pending[1] if pending else draft.reasons
            self._take(draft, None, text)
        elif "skipping cudagraph" in text or "CUDAGraph supports dynamic" in text:
            # These come as the code runs, and by default nothing else is logged.
            named = [draft for draft in self.process.drafts if not draft.torch_id.startswith(_UNNAMED)]
            self._take(
                named[-1] if named else self.process.draft(f"{_UNNAMED}{len(self.process.drafts)}/0"), None, text
            )
        else:
            return False
        return True

    def _take_pending(self) -> None:
        if self._pending is not None:
            (source, reasons), self._pending = self._pending, None
            self._invented(source).reasons = reasons

    def _invented(self, source: Source) -> Draft:
        """A compile whose id the log does not give."""
        earlier = self._frames.setdefault(source, [])
        draft = self.process.draft(f"{source.function}:{source.line}/{len(earlier) + 1}")
        draft.start = source
        earlier.append(draft)
        return draft

    def _add_first_compiles(self) -> None:
        """`TORCH_LOGS=recompiles` is silent about a frame's first compile, but its reasons show that there was one."""
        known = {(draft.frame, draft.torch_id) for draft in self.process.drafts}
        drafts = []
        for draft in self.process.drafts:
            frame = draft.torch_id.rpartition("/")[0]
            rivals = [reason.partition(": ")[0] for reason in reversed(draft.reasons)]
            # At the limit torch names only the last rival, which would then pass for a recompile without a cause.
            first = [] if draft.limit and any(each.startswith(f"{frame}/") for each in rivals) else [f"{frame}/0"]
            for id in [*first, *rivals] if draft.reasons else ():
                if re.fullmatch(rf"{re.escape(frame)}/\d{{1,9}}", id) and (draft.frame, id) not in known:
                    known.add((draft.frame, id))
                    drafts.append(Draft(id, draft.frame, start=draft.start, outcome="ok"))
            drafts.append(draft)
        self.process.drafts = drafts

    def _take(self, draft: Draft, artifact: str | None, text: str) -> bool:
        """Whether it was more than a line about sizes, or an error that may yet be caught."""
        opening = text[:3000]
        if (
            match := _STARTS.search(opening)
            or _RECOMPILES.search(opening)
            or _LIMIT.search(opening)
            or _REFUSED.search(opening)
        ):
            draft.start = _source(match)
            draft.add_files((draft.start,))
        if artifact in ("recompiles", "recompiles_verbose"):
            draft.reasons = _reasons(text)
        elif artifact in ("guards", "verbose_guards"):
            _take_guards(draft, text)
        elif artifact == "graph_breaks":
            take_break(draft, text[: fields.MAX_TEXT])
        elif artifact == "output_code":
            _take_code(draft, text)
        elif opening.lstrip().startswith("TRACED GRAPH"):
            _take_graph(draft, text)
        elif match and match.re is _LIMIT:
            draft.outcome, draft.skipped, draft.limit = "ok", "recompile_limit", int(match["limit"])
            draft.reasons = draft.reasons or re.findall(r"(?:last reason|reasons): +(.*)", text)
        elif chains := _TRACEBACK.search(text) and chains_in(text.split("\n")):
            return self._take_traceback(draft, text, chains[0], refused=match is not None)
        elif skipped := re.search(r"skipping cudagraphs? .{0,1500}", opening, re.DOTALL):
            take_skip(draft, skipped[0])
        elif recorded := re.search(r"CUDAGraph supports dynamic shapes .{0,200}observed (\d{1,9}) distinct", opening):
            draft.extras["cudagraphs_recorded"] = int(recorded[1])
        elif artifact == "cudagraphs":
            self._partitions.setdefault(id(draft), []).append(text)
            return False
        else:
            self._take_shapes(draft, text)
            return False
        return True

    def _take_traceback(self, draft: Draft, text: str, chain: list[Raised], refused: bool) -> bool:
        self.logged_errors.append((draft, chain))
        if refused:
            draft.outcome, draft.error, draft.suppressed = "error", chain, True
        elif "failed to eagerly compile backwards" in text[:200]:
            draft.held_back = chain
        elif errors.failure_of(chain, exact=True).stage == "guard":
            # torch may recover from another error that it logs, but this one it always raises.
            draft.outcome, draft.error = "error", chain
        else:
            return False
        return True

    def _take_shapes(self, draft: Draft, text: str) -> None:
        attempt = draft.attempt
        if backend := re.search(r"calling compiler function (\w{1,100})", text):
            draft.backend = backend[1]
        for symbol, value, source, bounds in _SYMBOL.findall(text):
            attempt.symbols.setdefault(symbol, Created(source, fields.number(value), bounds))
        for symbol, bounds, comment in _UNBACKED.findall(text):
            attempt.symbols.setdefault(symbol, Created(None, None, bounds, line_in(comment.strip())))
        attempt.replacements.update(_REPLACEMENT.findall(text))
        for expr, comment in _DECISION.findall(text):
            line, place = line_in(comment.strip()), _ASKED.search(comment[:3000])
            asked = frames.frame(f"torch/{place[1]}", int(place[2]), place[3]) if place else None
            stage: TorchStage | None = "trace" if line else stacks.stage_of(frames.places([asked])) if asked else None
            attempt.decisions.append(Decision(expr, stage, False, line, asked))


def _opens(text: str) -> bool:
    return bool(_RECOMPILES.match(text) or "torchdynamo start" in text[:100] or text.startswith("create_env"))


def _source(match: re.Match[str]) -> Source:
    return frames.frame(match["file"], int(match["line"]), match["function"])


def _reasons(text: str) -> list[str]:
    if old := re.search(r"triggered by the following guard failure: (.*?)['\"]?\)?$", text[:20_000], re.MULTILINE):
        return [old[1].replace("\\'", "'")]
    return re.findall(r"^ +- (.*)", text, re.MULTILINE)


def _take_guards(draft: Draft, text: str) -> None:
    if guard_tree.TREE in text or (draft.raw_guards is None and "GUARDS:" in text[:10] and "\n" in text.strip()):
        guard_tree.take_guards(draft, text)
        # A tree that is followed by its blank line was not cut short. A flat list has no such end.
        draft.guards_intact = text.endswith("\n") or guard_tree.TREE not in text
    elif draft.raw_guards is not None and text.startswith("Guard eval latency"):
        draft.guards_intact = True
    elif draft.raw_guards is None and "  # " in text and "Python shape guard" not in text and "+- " not in text:
        guard_tree.take_flat_guards(draft, text.split("\n"))


def _take_graph(draft: Draft, text: str) -> None:
    for marker, stage, title in _GRAPHS:
        if f"===== {marker}" in text[:300]:
            draft.attempt.printed.append(printed_graph(stage, title, text))


def _take_code(draft: Draft, text: str) -> None:
    if text.startswith("Output code:"):
        code = text.partition("\n")[2].partition("\nOutput code written to")[0]
        draft.backend = "inductor"
        draft.attempt.printed.append(
            Printed("codegen", "Generated code", code, "_backward'" in code[:100], language="python")
        )
