"""Takes torch's error and graph-break messages apart. It needs no torch, so it serves logs too."""

import re
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.causes import cause_of
from compdbg.model import GraphBreak, Source

MAX_MESSAGE = 1500

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TRAILER = re.compile(
    r"\n\s*(?:from user code:|Set TORCHDYNAMO_VERBOSE|Set TORCH_LOGS|For more information, run|While executing %"
    r"|Found from :|Original traceback:|User Stack|Caused by:|User stack:|Framework stack:|Developer debug context:"
    r"|For more details about|You can suppress this|consider using data-dependent|target: |Potential framework code)"
    r"| This could be because the operator doesn't exist"
)
_TRITON_ERROR = re.compile(
    r"\bat (?P<line>\d{1,6}):\d+:\s*?\n(?P<quoted>(?:.*\n){1,14}?) *\^ *(?:\n|$)(?P<complaint>.*)"
)
_FROM_TRITON = re.compile(
    r"^[\w.]*(?:Error|Resources): (?:No valid triton|out of resource|PTXAS).*(?:\n.+){0,4}", re.MULTILINE
)
_COMPILER_ERROR = re.compile(r"^.*?:\d+:\d+: (?:fatal )?error: (.*)(?:\n\s*\d+ \| (.*))?", re.MULTILINE)


def is_branch_on_tensor(message: str) -> bool:
    """Whether an error or a graph break is for an `if` or a `while` whose condition is a tensor."""
    return cause_of(message) == "branch_on_tensor"


def essence(message: str) -> str:
    """A message without the stacks and advice on logging that torch appends."""
    text = _TRAILER.split(_COLOUR.sub("", message))[0].strip()
    if refused := triton_error(text):
        return f"Triton cannot compile {refused.kernel or 'a kernel'}: {refused.complaint}\n  {refused.code}"
    if text.startswith("An exception occurred in a subprocess") and (said := _FROM_TRITON.findall(text)):
        text = "\n".join([*re.findall(r"^Name=\w+", text, re.MULTILINE)[:1], said[-1]])
    text = re.sub(r"\s*Repro command: .*", "", text)
    if re.match(r"target: \w+\.\S+\n\s*args\[0\]", text):
        return ""  # The error has no message of its own, and this is only what Inductor adds to it.
    if error := compiler_error(text):
        text = f"{text.partition(chr(10))[0]}: {error[0]}" + (f"\n  {error[1]}" if error[1] else "")
    return text if len(text) <= MAX_MESSAGE else text[:MAX_MESSAGE] + " ..."


class TritonError(NamedTuple):
    kernel: str | None
    line: int
    """Counted from the kernel's `def`, which is 1."""
    code: str
    complaint: str


def triton_error(text: str) -> TritonError | None:
    """Triton quotes up to twelve lines of a kernel, points at the last, and then says what is wrong with it."""
    found = list(_TRITON_ERROR.finditer(text[-20_000:])) if "^" in text else []
    if not found:
        return None
    # An error within a function that the kernel calls is quoted first, and only that one has words.
    complaint = next((each["complaint"].strip() for each in found if each["complaint"].strip()), "it gives no reason")
    named = re.search(r"def (\w+)\(", found[-1]["quoted"]) or re.search(r"^Name=(\w+)", text, re.MULTILINE)
    code = found[-1]["quoted"].strip().rpartition("\n")[2].strip()
    return TritonError(named and named[1], int(found[-1]["line"]), code, complaint[:300])


def compiler_error(output: str) -> tuple[str, str] | None:
    """The first error in a C++ compiler's output, and the line of code that it quotes."""
    match = _COMPILER_ERROR.search(output)
    return (match[1], (match[2] or "").strip()) if match else None


def graph_break(message: str, source: Source | None) -> GraphBreak:
    """Reads Dynamo's form: a title, then lines that start with `Explanation:` and `Hint:`."""
    head, *fields = re.split(r"\n\s*(Explanation|Hint|Developer debug context|For more details[^:]*):", message.strip())
    # An explanation may go on to list nodes of the graph, under a line that ends in a colon.
    fields = [re.split(r"[^.\n]*:\s*\n\s*# File ", text)[0] for text in fields]
    pairs = [(label, " ".join(text.split())) for label, text in zip(fields[::2], fields[1::2], strict=True)]
    reason = head.strip().splitlines()[-1 if fields else 0].strip() if head.strip() else "Graph break"
    explanation = next((text for label, text in pairs if label == "Explanation"), None)
    if explanation == "":
        explanation = next((text for label, text in pairs if label == "Developer debug context"), "")
    return GraphBreak(
        reason=reason,
        # Only this form begins with the type. Any other message can quote the program's values.
        type=None if explanation is None else reason,
        source=source,
        explanation=explanation,
        hints=tuple(text for label, text in pairs if label == "Hint"),
        cause=cause_of(f"{reason}. {explanation or ''}"),
    )


def loose(phrase: str) -> str:
    """A pattern for a phrase, wherever it was wrapped."""
    return r"\s*".join(map(re.escape, phrase.replace(" ", "")))
