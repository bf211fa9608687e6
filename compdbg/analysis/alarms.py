"""The lines of a log that tell of trouble. One that no reader took up keeps the log from passing as clean."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from compdbg.analysis.diagnose import diagnose
from compdbg.model import Failure, Run

MAX_QUOTED = 3
_MAX_LENGTH = 300
_PLACE = r"(?:\S[^:]{0,300}:(?:\d+:){0,2} ){0,2}"
"""As in `train.py:3: `, `kernel.cpp:4:9: ` and `ld: `."""
_ERROR = re.compile(
    rf"[EFC]\d{{4}} \d\d:|\[[EF]\d* |(?:E +)?(?:\w+\.){{0,12}}(?:[A-Z]\w*)?(?:Error|Exception)(?::|\s*$)"
    rf"|{_PLACE}(?i:(?:fatal |llvm |cuda |internal |fatal python )?error|fatal)(?::| -)"
    r"|\W{0,3}(?:ERROR|FATAL|FAILED)\b|terminate called|Traceback \(most recent call last\)"
    r"|.{0,200}\bAssertion .* failed"
    r"|(?:\S.{0,200}\d +)?(?:Segmentation fault|Aborted|Killed|Bus error|Illegal instruction|Floating point exc)"
)
_WARNING = re.compile(rf"W\d{{4}} \d\d:|\[W\d* |{_PLACE}(?:\w*Warning|warning):|\W{{0,3}}(?:WARNING\b|Warning:)")
_AFTERMATH = re.compile(r"ChildFailedError|\(exitcode: \d+\) local_rank|process \d+ closing signal|TorchExportError: ")
"""What a launcher or an exporter says after any error."""


class Alarm(NamedTuple):
    is_error: bool
    """Otherwise it is a warning."""
    text: str


def alarm_in(line: str) -> Alarm | None:
    start = line[:1000]
    is_error = bool(_ERROR.match(start))
    return Alarm(is_error, start.strip()) if is_error or _WARNING.match(start) else None


def alarms_in(lines: Iterable[str]) -> list[Alarm]:
    found = list(dict.fromkeys(filter(None, map(alarm_in, lines))))
    # The start of a traceback says nothing that its last line does not.
    telling = [each for each in found if not each.text.startswith("Traceback (")]
    return telling if any(each.is_error for each in telling) else found


def unexplained(run: Run, lines: Iterable[str]) -> list[Alarm]:
    """Those that no finding quotes."""
    said = [f"{each.message}\n{each.traceback or ''}" for each in run.findings]
    openings = [opening for each in run.findings if (opening := each.message.partition("\n")[0][:100])]
    return [
        alarm
        for alarm in alarms_in(lines)
        if not any(alarm.text[:200] in text for text in said) and not any(each in alarm.text for each in openings)
    ]


def quoted(alarms: Sequence[Alarm]) -> str:
    """Errors come first."""
    texts = list(dict.fromkeys(each.text for each in sorted(alarms, key=lambda each: not each.is_error)))
    shown = [f"`{text[:_MAX_LENGTH].replace('`', chr(39))}`" for text in texts[:MAX_QUOTED]]
    return "; ".join(shown) + (f"; and {len(texts) - MAX_QUOTED} more" if len(texts) > MAX_QUOTED else "")


def with_alarms(run: Run, alarms: Sequence[Alarm]) -> Run:
    """The diagnosed run with a finding for them, or with a note where it has a finding that is as grave."""
    if any(each.kind == "error" for each in run.findings):
        alarms = [each for each in alarms if not _AFTERMATH.search(each.text)]
    if not alarms:
        return run
    is_error = any(each.is_error for each in alarms)
    if any(each.kind in ("error", "crash") or not is_error for each in run.findings):
        return run.with_notes([f"compdbg does not understand this text, which may matter too: {quoted(alarms)}."])
    detail = f"compdbg does not understand all of this log, so it cannot say that all went well: {quoted(alarms)}."
    failure = Failure(quoted(alarms), kind="unread_text", detail=detail, hints=())
    found = diagnose(Run(run.origin, failures=(failure,))).findings
    return replace(run, failures=(*run.failures, failure), findings=(*run.findings, *found))
