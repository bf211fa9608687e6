"""Reads Dynamo's own account of a graph break, and the line in its comment on a guard."""

import re
from dataclasses import replace

from compdbg.compilers.pytorch.facts import messages, stacks
from compdbg.compilers.pytorch.logs import frames
from compdbg.compilers.pytorch.logs.draft import Draft
from compdbg.compilers.pytorch.logs.tracebacks import frames_in
from compdbg.model import GraphBreak, Source

UNTRACED_BUILTIN = "Graph break due to unsupported builtin |Dynamo does not know how to trace the builtin "
_END_OF_ITEM = re.compile(r"(?:.*\n){0,3}to include these operations in the captured graph")
_BREAK_PLACE = re.compile(r"in user code at (.{1,1000}?):(\d{1,9})\s*$", re.MULTILINE)
_BREAK_END = re.compile(r"\n\s*(?:User code traceback|Traceback \(most|from user code:|File \")|\s*from user code at")
_BREAK_START = re.compile(
    r"\A\s*Graph break[^\n]{0,1200}? in user code at [^\n]*\n|^Graph [Bb]reak(?: Reason)?:|^Reason:", re.MULTILINE
)


def take_break(draft: Draft, text: str) -> None:
    own, _, raised = text.partition("Traceback (most recent call last)")
    stack = tuple(frames_in(own))
    place = _BREAK_PLACE.search(own)
    source = frames.users_frame(stack)
    if source is None and place is not None:
        source = frames.users_frame([frames.frame(place[1], int(place[2]))])
    reason = _BREAK_START.sub("", _BREAK_END.split(own)[0]).strip()
    if not reason or reason.startswith("Graph break: torch.compile cannot") or "cannot properly resume" in reason:
        # Some releases give the reason only as the message of the error that Dynamo caught.
        reason = raised.rpartition("Unsupported: ")[2] if "Unsupported: " in raised else reason
    found = messages.graph_break(reason[:20_000].removeprefix("Unsupported: "), source)
    draft.add_break(replace(found, wrapper=stacks.wrapper_at_work(frames.places(stack))))
    draft.interrupted.update((each.file, each.function) for each in stack)
    draft.add_files(stack)


def warned_break(text: str) -> GraphBreak | None:
    """torch warns of a few breaks also where they are not logged."""
    if text.startswith("Graph break from `Tensor.item()`") or _END_OF_ITEM.match(text):
        hint = "Set `torch._dynamo.config.capture_scalar_outputs = True`, unless the code branches on the number."
        return GraphBreak("Tensor.item", source=frames.quoted_in(text), hints=(hint,), cause="number_from_tensor")
    if named := re.match(rf"(?:{UNTRACED_BUILTIN})`?(\w+(?:\.\w+)*)", text):
        said = f"`{named[1]}` is written in C, where Dynamo cannot follow it."
        return GraphBreak(f"a call of {named[1]}", explanation=said)
    return None


def line_in(comment: str) -> Source | None:
    """The user's line in a comment such as `# y = x + 1  # project/model.py:7 in forward`, with its shortened path."""
    match = re.search(r"(?:(?:^|# )([^#\n][^\n]*?)\s+# |\bat )(\S{1,1000}):(\d{1,9}) in (\S+)", comment[:3000])
    if match is None or re.match(
        r"(?:_\w+|nn|fx|autograd|utils|optim|distributed)/|(?:__init__|functional)\.py", match[2]
    ):
        return None
    return frames.users_frame([frames.frame(match[2], int(match[3]), match[4], match[1])])
