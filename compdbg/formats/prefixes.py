"""Takes off what terminals, launchers and CI systems add to each line of a log."""

import re

_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)|\([A-Z])|\ufeff")
_DATE = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|(?:[A-Z][a-z]{2} ){1,2} ?\d{1,2} )"
_TIME = rf"{_DATE}?\d\d:\d\d:\d\d(?:[.,]\d{{1,9}})?(?:Z| UTC| ?[+-]\d\d:?\d\d)?(?: \d{{4}}(?=\]))?"
_PREFIX = re.compile(
    r"\[(?:rank|default|trainer|worker)(?P<rank>\d{1,7})\]:? ?"
    r"|\[\d+,(?P<process>\d{1,7})\]<std(?:err|out)>: ?"
    r"|\([\w.:-]{1,80} pid=\d+[^)]{0,80}\) ?"
    rf"|(?:\[{_TIME}\]:?|{_TIME}(?::| -| \|| std(?:err|out) [FP])?)(?:[ \t]|$)"
)

GLOG = re.compile(r"[VDIWECF]\d{4} \d\d:\d\d:\d\d\.\d{1,9} +(?P<pid>\d{1,20}) (?P<place>[^\]\t]{1,500}:\d{1,9})\]")
"""The header that torch puts on its lines from 2.3 on."""


def without_escapes(line: str) -> str:
    return _ESCAPE.sub("", line) if "\x1b" in line or "\ufeff" in line else line


def clean(line: str) -> tuple[str, int | None]:
    """The line as torch wrote it, and the rank that a prefix named."""
    line, rank, start = without_escapes(line), None, 0
    while (match := _PREFIX.match(line, start)) and start < 400:
        start = match.end()
        if number := match["rank"] or match["process"]:
            rank = int(number)
    return line[start:], rank
