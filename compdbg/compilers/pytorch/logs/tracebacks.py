"""Finds the errors in a text, as Python, pytest, IPython or Rich printed them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from compdbg.compilers.pytorch.facts.causes import cause_of
from compdbg.compilers.pytorch.logs.frames import frame
from compdbg.model import Source

MAX_LINE = 20_000
_MAX_MESSAGE_LINES = 5_000
_HEADER = "Traceback (most recent call last)"

_FRAME = re.compile(
    r'File\s+"([^"\n]{1,1000})",\s+line\s+(\d{1,9})(?:,\s+in\s+(<[^>\n]{1,200}>|\S+)|(?= *\n))'
    r"(?: *\n+ +(?!File\s)(.*))?"
)
_NAME = r"(?:\w+\.){0,12}[A-Z]\w{0,100}"
_TELLING_NAME = (
    r"(?:\w+\.){0,12}(?:[A-Z]\w{0,100})?(?:Error|Exception|Failed|Unsupported|SymNode|LimitHit|LimitExceeded)\b"
    r"|torch\.[\w.]{1,200}\.[A-Z]\w{0,100}"
)
EXCEPTION = re.compile(rf"({_TELLING_NAME})(?::\s?|\s*$)")
_ANY_EXCEPTION = re.compile(rf"({_NAME})(?::\s?|\s*$)")
_LINKS = {"The above exception was the direct cause": "cause", "During handling of the above exception": "context"}
_END = re.compile(r"```|~~~|={5,}|-{5,}|_{5,}|#{1,4} |\$ |</\w+>")

_PYTEST_PLACE = re.compile(r"((?:[A-Za-z]:)?[^\s:\"]{1,1000}\.py|<[^>]{1,100}>[\d.]*):(\d{1,9}):(?: in (.+)| ?(\w*))$")
_IPYTHON_PLACE = re.compile(
    r"File (?!\")(?P<file>.{1,1000}?):\d+, in (?:[\w<>]+\.)*(?P<function>[\w<>]+)"
    r"|(?:Cell|Input) In ?\[(?P<cell>\d+)\], (?:line \d+(?:, )?)?(?:in (?:\w+\.)*(?P<inner>\w+))?"
    r"|\[?(?P<old>[^\s\]]{1,1000}\.py|<ipython-input-[\w-]+>)(?:\]\(\S*\))? in (?P<old_function>\w+|<.*>)\("
)
_PLAIN_PLACE = re.compile(r"^\s*((?:[A-Za-z]:)?[^\s:\"]{1,1000}\.py):(\d{1,9}),? ?in ?(\w+|<\w+>)\s*$")
_AS_FRAME = r'  File "\1", line \2, in \3'
_IPYTHON_ARROW = re.compile(r"-+> *(\d{1,9}) (.*)")


@dataclass
class Raised:
    """One error of a chain."""

    name: str
    """Empty if the text is cut off there."""
    lines: list[str]
    """Its message, and whatever follows that up to the next error."""
    frames: list[Source] = field(default_factory=list)
    link: str | None = None
    """`cause` or `context`, if the error before it in the chain led to it."""
    printed: list[str] = field(default_factory=list)
    """The lines of its traceback."""

    def __str__(self) -> str:
        return f"{self.name}: {self.text}"

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip()


def frames_in(text: str) -> list[Source]:
    return [frame(match[1], int(match[2]), match[3], match[4]) for match in _FRAME.finditer(text)]


def chains_in(lines: Iterable[str]) -> list[list[Raised]]:
    """Each chain starts with the error that was raised first."""
    chains: list[list[Raised]] = []
    current: Raised | None = None
    stack: list[str] = []
    link: str | None = None
    for line in as_python(each[:MAX_LINE].rstrip("\r") for each in lines):
        bare = line.strip()
        if found := next((kind for start, kind in _LINKS.items() if bare.startswith(start)), None):
            current, link = None, found
        elif _HEADER in line:
            current, stack = None, [_HEADER + ":"]
        elif match := _opening(line, current, stack):
            current = Raised(match[1], [line[match.end() :]], frames_in("\n".join(stack)), link, stack)
            if link is None or not chains:
                chains.append([])
            chains[-1].append(current)
            stack, link = [], None
        elif current is not None:
            current.lines.append(line)
            if _END.match(line) or len(current.lines) > _MAX_MESSAGE_LINES:
                current.lines.pop()
                current = None
        elif bare and (stack or bare.startswith('File "')):
            stack.append(line)
    return chains


def _opening(line: str, current: Raised | None, stack: list[str]) -> re.Match[str] | None:
    """The start of an error, unless it is the inner one that the current error quotes."""
    if current is not None and len(current.lines) < 3 and current.text.endswith((":", current.name)):
        return None
    if current is not None and len(current.lines) == 1 and cause_of(line) == (cause_of(current.text) or ""):
        return None
    after_frames = current is None and len(stack) > 1 and stack[-1].startswith(" ")
    return (_ANY_EXCEPTION if after_frames else EXCEPTION).match(line)


def as_python(lines: Iterable[str]) -> Iterator[str]:
    """Rewrites the tracebacks of pytest, IPython and Rich as Python prints them, and a frame that is only a place."""
    return (_PLAIN_PLACE.sub(_AS_FRAME, line) for line in _from_ipython(_from_pytest(_from_rich(lines))))


def _from_rich(lines: Iterable[str]) -> Iterator[str]:
    """Rich draws a box, in which a long path goes on in the next line."""
    place = ""
    for line in lines:
        text = line.strip("│╭╮╰╯─ ")
        if not line.startswith(("│", "╭", "╰")) or _HEADER in line:
            yield line
        elif marked := re.match(r"❱ *\d+ (.*)", text):
            yield f"    {marked[1].strip('│ ')}"
        elif not text or not (place or re.match(r"\D", text)):
            place = ""
        elif found := _PLAIN_PLACE.match(place := place + text):
            yield found.expand(_AS_FRAME)
            place = ""


def _from_pytest(lines: Iterable[str]) -> Iterator[str]:
    """pytest's long form gives a function's code, then the error if it was raised there, and only then the place."""
    function = code = ""
    error: list[str] = []
    indent, inside = 0, False
    for line in lines:
        if line == "E" or line.startswith(("E  ", "E\t")):
            indent = indent if error else len(line) - len(line[1:].lstrip())
            error.append(line[indent:] if not line[1:indent].strip() else line[1:].lstrip())
            continue
        if error and not line.strip():
            continue
        place = _PYTEST_PLACE.match(line)
        if place and (place[3] or code):
            if not inside:
                yield _HEADER
            yield f'  File "{place[1]}", line {place[2]}, in {place[3] or function or "?"}'
            yield from [f"    {code}"] if not place[3] else ()
            function, code, inside = "", "", True
        if error:
            yield from (*error, "", "```")
            error, function, code, inside = [], "", "", False
        if place:
            continue
        if line.startswith(">   "):
            code = line[1:].strip()
        elif named := re.match(r"\s+(?:async )?def (\w+)\(", line):
            function = named[1]
        inside = inside and not (_END.match(line) or EXCEPTION.match(line) or _HEADER in line)
        if not inside or (line.startswith("    ") and not function):
            yield line
    yield from error


def _from_ipython(lines: Iterable[str]) -> Iterator[str]:
    place: re.Match[str] | None = None
    inside = False
    for line in lines:
        if found := _IPYTHON_PLACE.match(line):
            place, inside = found, True
        elif place is not None and (arrow := _IPYTHON_ARROW.match(line)):
            file = place["file"] or place["old"] or f"In[{place['cell']}]"
            function = place["function"] or place["inner"] or place["old_function"] or "<module>"
            yield f'  File "{file}", line {arrow[1]}, in {function}'
            yield f"    {arrow[2].strip()}"
            place = None
        elif not (inside and (not line.strip() or line.startswith(" "))):
            inside = False
            yield line
