"""Splits a `TORCH_TRACE` log into records: a line of JSON, then a payload whose lines start with a tab."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from compdbg.errors import CompdbgError
from compdbg.formats.prefixes import GLOG, clean

MAX_PAYLOAD_CHARACTERS = 2**28
_MAX_PREFIX = 1000


class Record(NamedTuple):
    kind: str
    """The event, or for an artifact its name."""
    body: Any
    context: dict[str, Any]
    """The whole line, which says what compile and rank the event belongs to."""
    pid: int
    payload: str
    intact: bool
    """The payload is what torch wrote, as far as its checksum shows."""


class _Header(NamedTuple):
    pid: int
    text: str
    prefixed: bool


def _header(line: str) -> _Header | None:
    match = GLOG.search(line, 0, _MAX_PREFIX)
    if match is None or not line.startswith(' {"', match.end()):
        return None
    return _Header(int(match["pid"]), line[match.end() + 1 :], match.start() > 0)


def starts_record(line: str) -> bool:
    header = _header(clean(line)[0]) if '{"' in line else None
    return header is not None and any(key in header.text for key in ('{"str": [', '"has_payload"', '"frame_id"'))


def records(lines: Iterable[str], label: str) -> Iterator[Record | None]:
    """Each record in turn, and None for each stretch of lines that is not one."""
    header: _Header | None = None
    payload: list[str] = []
    size, stray = 0, False
    for raw in lines:
        line = raw if raw[:1] == "\t" and "\x1b" not in raw else clean(raw)[0]
        if line[:1] != "\t":
            if found := _header(line):
                yield from _finished(header, payload, stray)
                header, payload, size, stray = found, [], 0, False
                continue
            if header is not None and header.prefixed and "\t" in line[:_MAX_PREFIX]:
                line = line[line.index("\t") :]
            elif line.strip() and line[0] != " ":
                stray = stray or not (header is not None and header.prefixed and len(line) < 80)
                continue
        payload.append(line)
        size += len(line) + 1
        if size > MAX_PAYLOAD_CHARACTERS:
            raise CompdbgError(f"{label} has a record of over {MAX_PAYLOAD_CHARACTERS >> 20} million characters")
    yield from _finished(header, payload, stray)


def _finished(header: _Header | None, lines: list[str], stray: bool) -> Iterator[Record | None]:
    if header is None:
        return
    try:
        context = json.loads(header.text)
        kind, body = next(iter(context.items()))
        kind = str(body["name"]) if kind == "artifact" else kind
    except (ValueError, RecursionError, StopIteration, KeyError, TypeError):
        yield None
        return
    checksum, padding = context.get("has_payload"), header.text[len(header.text.rstrip(" ")) :]
    payload, intact = _payload(lines, checksum, padding) if checksum else ("", True)
    yield Record(kind, body, context, header.pid, payload, intact)
    # A payload without a header is all that is left of another record.
    if intact and (stray or (not checksum and any(map(str.strip, lines)))):
        yield None


def _payload(lines: list[str], checksum: object, padding: str) -> tuple[str, bool]:
    """`padding` is what a terminal or an editor added to the end of the header, and so perhaps to every line."""
    text = "\n".join([line[1:] for line in lines if line[:1] == "\t"])
    if _digest(text) == checksum:
        return text, True
    # An editor or a web page may have changed the spaces, turned each leading tab into spaces, and trimmed the lines.
    lines = [line.replace("\xa0", " ").removesuffix(padding) for line in lines]
    indent = min((len(line) - len(line.lstrip(" ")) for line in lines if line.strip()), default=0)
    restored = "\n".join(line[1:] if line[:1] == "\t" else line[indent:] for line in lines)
    # White space that is gone cannot be put back, so then the checksum says nothing either way.
    trimmed = "\t" not in lines and "" in lines and all(line == line.rstrip() for line in lines)
    return restored, trimmed or _digest(restored) == checksum


def _digest(text: str) -> str:
    return hashlib.md5(text.encode("utf-8", "replace"), usedforsecurity=False).hexdigest()
