"""Reads text that someone copied: a traceback, a test run, `TORCH_LOGS` output, or a bug report with those in it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from compdbg.analysis.alarms import Alarm, alarms_in, with_alarms
from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.blame.failures import stage_in_words
from compdbg.compilers.pytorch.facts.causes import cause_of
from compdbg.compilers.pytorch.facts.messages import MAX_MESSAGE
from compdbg.compilers.pytorch.logs import errors, fragments, frames, origins, paths
from compdbg.compilers.pytorch.logs.assembly import Assembly
from compdbg.compilers.pytorch.logs.console import ConsoleReader, split_header
from compdbg.compilers.pytorch.logs.draft import Created, Draft, ProcessLog
from compdbg.compilers.pytorch.logs.tracebacks import MAX_LINE, Raised
from compdbg.compilers.pytorch.logs.wrapping import SYMBOL, unwrapped
from compdbg.formats.prefixes import GLOG, clean
from compdbg.model import Failure, Run, Source
from compdbg.model.kinds import Kind
from compdbg.shapes import variables

MAX_ERRORS = 200
_ANCHOR = re.compile(
    rf"{GLOG.pattern}|(?:\[\d{{4}}-[\d :,-]{{18}}\] )?(?:\[[\d/_]+\] )?torch\.[\w.]{{1,200}}: \[[A-Z]+\]"
    r'|Traceback \(most recent call last\)|  File "[^"]*", line \d'
)
_TIGHT_RANK = re.compile(r"\[rank\d+\]:(?![VDIWECF]\d{4} )[A-Za-z]")
_VERSIONS = {
    "torch": re.compile(
        r"^\W{0,8}(?:pip3?\] )?(?:PyTorch version|(?:py)?torch)(?:: ?| |==)v?(\d\.\d[\w.+]{0,60})\s*$", re.IGNORECASE
    ),
    "python": re.compile(r"^\W{0,8}Python(?: version)?:? (3\.\d[\d.]{0,10})", re.IGNORECASE),
}
_NOTE = (
    "A log has no tensors and no code to run. It shows only the calls that compiled, and only what was printed of "
    "them. `compdbg run SCRIPT` records the rest."
)
_NO_LINE = "The text does not show which of your lines is to blame."
_FINDS_THE_LINE = "`compdbg run SCRIPT` looks for the line, and so may a trace, which `TORCH_TRACE=FOLDER` writes."
_QUOTE = re.compile(r"[> ]{1,8}")
_BOLD = re.compile(r"(?<!\S)\*\*(\S.{0,2000}\S)\*\*\s*$")


@paths.one_log()
def read_pasted(lines: Sequence[str], notes: Sequence[str] = ()) -> Run | None:
    """None if the text holds nothing from torch.compile."""
    assembly = Assembly("log")
    failures: list[Failure] = []
    versions: dict[str, str] = {}
    alarms: list[Alarm] = []
    callers: list[Source] = []
    understood = False
    for rank, own in _by_rank(list(fragments.out_of_json(lines))).items():
        console, rest = ConsoleReader(), []
        whole = unwrapped(_single_spaced(list(map(_without_markdown, own))))
        for line in whole:
            paths.learn(line)
        for header, line in fragments.with_headers(whole):
            if header:
                console.feed(header, line)
            else:
                rest.append(line)
                versions.update((name, m[1]) for name, pattern in _VERSIONS.items() if (m := pattern.match(line)))
        console.flush()
        process = console.process
        process.rank = rank
        chains = fragments.errors_in(rest) or (
            [] if any(it.has_facts for it in process.drafts) else console.lone_errors or fragments.cut_off_in(rest)
        )
        callers += filter(None, (frames.users_frame(errors.stack_of(chain)) for chain in chains))
        failures += _take_errors(console, chains[:MAX_ERRORS], "\n".join(_warnings(rest)))
        aborts, rest = _kernel_aborts(rest) if not chains else ([], rest)
        failures += aborts
        if not (chains or aborts or any(it.has_facts for it in process.drafts)) and (
            placed := [*origins.recognized(rest)]
        ):
            failures, rest = [*failures, *placed], []
        console.finish()
        understood = understood or any(draft.has_facts for draft in process.drafts)
        alarms += [*console.unread(), *_alarms_beside(chains, rest)]
        assembly.add(process)
    if not (assembly and understood) and not failures:
        return None
    run = assembly.run([*notes, _NOTE], failures)
    if run.findings and run.findings[0].source is None and run.findings[0].cause != "setup":
        shown = f"The text shows the call, at {callers[0]}, and no line within it." if callers else _NO_LINE
        run = run.with_notes([f"{shown} {_FINDS_THE_LINE}"])
    return with_alarms(replace(run, versions=run.versions | versions), alarms)


def _by_rank(lines: Sequence[str]) -> dict[int | None, list[str]]:
    """The lines without their prefixes. One that names no rank goes with the line before it."""
    # torch puts a space after the rank of a traceback's line. Where a tool did not, the space is the line's own.
    if any(_TIGHT_RANK.search(line, 0, 200) for line in lines):
        lines = [re.sub(r"\[rank\d+\]:", r"\g<0> ", line, count=1) for line in lines]
    cleaned = [clean(line[:MAX_LINE].replace("\xa0", " ")) for line in lines]
    texts = _unquoted(_without_common_prefix([text for text, _ in cleaned]))
    named = list(dict.fromkeys(rank for _, rank in cleaned if rank is not None))
    if len(named) < 2:
        return {None: texts}
    ranks: dict[int | None, list[str]] = {}
    current = named[0]
    for text, (_, rank) in zip(texts, cleaned, strict=True):
        current = current if rank is None else rank
        ranks.setdefault(current, []).append(text)
    return ranks


def _unquoted(lines: Sequence[str]) -> list[str]:
    """A Markdown quote marks several lines in a row, while pytest's `>` marks one."""
    marked = [False, *(line.startswith("> ") or line == ">" for line in lines), False]
    return [line[2:] if marked[at + 1] and (marked[at] or marked[at + 2]) else line for at, line in enumerate(lines)]


def _without_markdown(line: str) -> str:
    """People quote and embolden single lines of torch's log, and not always all of them alike."""
    start = quote.end() if (quote := _QUOTE.match(line)) else 0
    return _BOLD.sub(r"\1", line[start:]) if split_header(line[start:]) else line


def _kernel_aborts(lines: Sequence[str]) -> tuple[list[Failure], list[str]]:
    """A generated kernel that fails a check prints one line, with no traceback. Also returns the other lines."""
    said = next((line for line in lines if stage_in_words([line]) == "runtime"), None)
    if said is None:
        return [], list(lines)
    ending = [line for line in lines if line.startswith("terminate called") or re.search(r"\bAborted\b", line)]
    kind: Kind = "crash" if ending else "error"
    message = said.strip().removeprefix("what():").strip()[:MAX_MESSAGE]
    failure = Failure(message, kind, "SIGABRT" if ending else None, "runtime", cause=cause_of(said))
    return [failure], [line for line in lines if line not in ending and cause_of(line) != failure.cause]


def _without_common_prefix(lines: list[str]) -> list[str]:
    """Any other prefix, such as a container's name or a quote's `>`, shows in front of torch's first line."""
    anchor = next((m for line in lines if (m := _ANCHOR.search(line, 0, 1500))), None)
    prefix = anchor.string[: anchor.start()] if anchor else ""
    if not prefix or len(prefix) > 200 or prefix.strip() == "E" or "Error " in prefix:
        return lines
    shape = re.sub(r"\d+", r"\\d+", re.escape(prefix.rstrip()))
    pattern = re.compile(f"{shape}(?:{re.escape(prefix[len(prefix.rstrip()) :])}|\\s*$)")
    if sum(bool(pattern.match(line)) for line in lines if line.strip()) < 3:
        return lines
    return [clean(line[m.end() :])[0] if (m := pattern.match(line)) else line for line in lines]


def _single_spaced(lines: list[str]) -> list[str]:
    """Undoes a copy that put a blank line after every line."""
    filled = [index for index, line in enumerate(lines) if line.strip()]
    gaps = [after - before for before, after in pairwise(filled)]
    if len(gaps) < 3 or sum(gap == 1 for gap in gaps) > len(gaps) / 10:
        return lines
    return [line for index, line in enumerate(lines) if line.strip() or (index and not lines[index - 1].strip())]


def _alarms_beside(chains: Sequence[list[Raised]], lines: Sequence[str]) -> list[Alarm]:
    """What follows an error counts as its text, up to the next error."""
    raised = [each for chain in chains for each in chain]
    taken = {line.strip() for each in raised for line in (*each.printed, *each.lines)}
    openings = tuple({f"{each.name}: {each.lines[0]}".strip(": ") for each in raised})
    # pytest marks the lines of an error, and repeats its start in the summary.
    left = ((alarm, re.sub(r"^E +|^FAILED \S+ - |\.\.\.$", "", alarm.text)) for alarm in alarms_in(lines))
    return [
        alarm
        for alarm, text in left
        if not (chains and text.startswith("Traceback ("))
        if text not in taken and not any(it.startswith(text.strip(": ")) or it in text for it in openings if it)
    ]


def _take_errors(console: ConsoleReader, chains: Sequence[list[Raised]], warnings: str) -> Iterator[Failure]:
    """Gives each error of the compiler's to its compile, and yields those that happened in none."""
    seen: set[tuple[object, ...]] = set()
    # A report often quotes its error twice, and only once with the frames.
    found = sorted(
        ((errors.failure_of(chain, exact=False), chain) for chain in chains), key=lambda each: not each[1][-1].frames
    )
    for failure, chain in found:
        words = "".join(failure.message.split())[:120]
        if (words, failure.source, failure.op) in seen or (not chain[-1].frames and (words,) in seen):
            continue
        seen.update([(words,), (words, failure.source, failure.op)])
        if errors.is_limit(chain) and not any(draft.skipped == "recompile_limit" for draft in console.process.drafts):
            yield _as_limit(failure, chain)
            continue
        if errors.is_at_start(chain):
            detail = failure.detail or "The call of `torch.compile` itself failed, so nothing was compiled."
            yield replace(failure, stage=None, source=frames.users_frame(errors.stack_of(chain)), detail=detail)
            continue
        compiled = failure.stage != "runtime" and (failure.stage or errors.is_wrapped(chain))
        if not compiled:
            yield _outside_a_compile(failure, chain)
            continue
        draft = _draft_for(failure, chain, console)
        draft.outcome, draft.error, draft.exact, draft.warnings = "error", chain, False, warnings
        draft.strict = (
            draft.strict or errors.kind_of(chain) in ("Unsupported", "UserError", "FailOnRecompileLimitHit") or None
        )
        stack = errors.stack_of(chain)
        inner = next(
            (index for index, each in enumerate(stack) if each.file.endswith(("/convert_frame.py", "/compile_fx.py"))),
            len(stack),
        )
        draft.callers = draft.callers or tuple(each for each in stack[:inner] if chain[-1].frames)
        if draft.start is None and failure.source is not None:
            draft.function = failure.source.function or ""
        _add_symbols(draft, failure)


def _outside_a_compile(failure: Failure, chain: Sequence[Raised]) -> Failure:
    stack = errors.stack_of(chain)
    # A backward graph that refuses to run objects to how it was asked to, and so does a wrapper.
    is_callers = failure.backward or failure.cause == "not_forwarded"
    if is_callers and failure.source is None and not any(stacks.is_generated(it.file) for it in stack):
        failure = replace(failure, source=frames.users_frame(stack))
    if failure.stage or failure.detail:
        return failure
    if chain[-1].frames and errors.passes_compiler(chain):
        return replace(failure, stage="runtime")
    detail = "This error has to do with compiling, but the text does not show that a compile raised it."
    return replace(failure, detail=detail, compiler_source=None)


def _as_limit(failure: Failure, chain: Sequence[Raised]) -> Failure:
    """The error alone does not say which guard failed. torch warns of that just before it."""
    limit = re.search(r"currently set to (\d{1,9})", "\n".join(each.text for each in chain))
    return replace(
        failure,
        kind="recompile_limit",
        stage=None,
        source=failure.source or frames.users_frame(errors.stack_of(chain)),
        detail=f"A function reached the recompile limit{f' of {limit[1]}' if limit else ''}, which is an error with "
        "`fullgraph=True` or `fail_on_recompile_limit_hit`. The text does not show what kept changing.",
        hints=("Include the warning that torch prints before this error, or run with `TORCH_LOGS=recompiles`.",),
    )


def _warnings(lines: Sequence[str]) -> Iterable[str]:
    starts = [index for index, line in enumerate(lines) if "Error detected in " in line][-1:]
    return (line for start in starts for line in lines[start : start + 200])


def _draft_for(failure: Failure, chain: Sequence[Raised], console: ConsoleReader) -> Draft:
    """The compile that the log was at, where something ties the error to it; else one of its own."""
    process: ProcessLog = console.process
    for draft, logged in reversed(console.logged_errors[-MAX_ERRORS:]):
        if errors.failure_of(logged, exact=True).message[:80] == failure.message[:80]:
            return draft
    last = process.drafts[-1] if process.drafts else None
    if last is not None and last.error is None and (last.raw_guards is None or failure.stage == "guard"):
        used = {name for expr in failure.expressions.values() for name in variables(expr)}
        same_function = failure.source and (own := frames.shown(last.start)) and own.function == failure.source.function
        if last.skipped == "recompile_limit":
            if errors.kind_of(chain).startswith("FailOn"):
                return last
        elif same_function or (used and used <= set(last.attempt.symbols)) or last.attempt.printed:
            return last
    named = re.search(r"(?:Guard check failed|Guard fail reason): (\d{1,9}/\d{1,9}):", failure.message)
    return process.draft(named[1] if named else f"?{len(process.drafts) + 1}")


def _add_symbols(draft: Draft, failure: Failure) -> None:
    """The symbols that only the error mentions."""
    used = [name for expr in failure.expressions.values() for name in variables(expr) if SYMBOL.fullmatch(name)]
    for name in sorted(set(used) - set(draft.attempt.symbols), key=lambda name: (len(name), name)):
        draft.attempt.symbols[name] = Created(None)
