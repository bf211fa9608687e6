"""Reads text that a terminal, a mail program or a web page has wrapped, even in the middle of a word."""

import re
from collections import Counter
from collections.abc import Sequence

from compdbg.compilers.pytorch.logs.tracebacks import EXCEPTION
from compdbg.formats.prefixes import GLOG
from compdbg.shapes import Expr, walk
from compdbg.shapes.parsing import parse

_WIDTHS = range(40, 320)
_MAX_PIECES = 60
_OWN_LINE = re.compile(r'\s*(?:File "|Traceback \(|target: |args\[\d+\]: |\^+\s*$)|E(?:\s|$)')


def unwrapped(lines: Sequence[str]) -> list[str]:
    """Joins lines that were cut at one width, as several of that width with a bracket or a quote open show."""
    cut = Counter(len(line) for line in lines if len(line) in _WIDTHS and _is_open(line))
    width, count = max(cut.items(), key=lambda item: item[1], default=(0, 0))
    longer = sum(len(line) > width for line in lines)
    if count < 2 or longer > count / 2:
        return list(lines)
    joined: list[list[str]] = []
    goes_on = False
    for line in lines:
        if (
            goes_on
            and line
            and not (
                _OWN_LINE.match(line)
                or GLOG.match(line)
                or ("." in line.partition(":")[0] and EXCEPTION.match(line) and line.startswith("torch."))
            )
        ):
            joined[-1].append(line)
        else:
            joined.append([line])
        goes_on = len(line) == width
    return ["".join(parts) for parts in joined]


def _is_open(line: str) -> bool:
    """Whether a line that Python itself prints was cut. Lines of source code are often open by themselves."""
    if line.lstrip().startswith('File "'):
        return line.count('"') == 1 or ", in " not in line
    return not line.startswith((" ", "\t", "│")) and line.count("(") > line.count(")")


def expression_at(text: str, start: int, ending: str | None = None) -> tuple[Expr, str, int] | None:
    """The expression that starts here, its text on one line, and where it ends.

    It ends at the pattern `ending`; without one, at the end of the last line that still makes an expression.
    """
    window = re.split(r"\n\s*\n", text[start : start + 20_000], maxsplit=1)[0]
    found = re.search(ending, window) if ending else None
    ends = [found.start()] if found else [] if ending else [m.start() for m in re.finditer(r"\n|\Z", window)]
    for end in reversed(ends[:_MAX_PIECES]):
        spelled = window[:end].replace("\n", "").strip()
        expr = parse(spelled, _symbol)
        if not any(isinstance(part, tuple) and part[0] == "unknown" for part in walk(expr)):
            return expr, spelled, start + end
    return None


def _symbol(node: object) -> str | None:
    name = getattr(node, "id", "")
    return name if SYMBOL.fullmatch(name) else None


SYMBOL = re.compile(r"\b(?:s|u|i|j|ps|ks|zf|zuf|f)\d{1,9}\b")
