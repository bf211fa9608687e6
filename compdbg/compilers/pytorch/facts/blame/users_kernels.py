"""Finds the line of a Triton kernel that the user wrote, of which Inductor compiles a copy."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from compdbg.compilers.pytorch.facts.builder import CompileBuilder
from compdbg.compilers.pytorch.facts.messages import triton_error
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.model import Failure, Source

_COPY = re.compile(r"^# Original path: (.{1,1000}):(\d{1,9})\n(\w+) = async_compile\.triton\('(\w+)'", re.MULTILINE)
_MAX_DECORATOR_LINES = 60


def blame_users_kernel(
    failure: Failure, compile: CompileBuilder, output: str, source_at: Callable[[Place], Source | None] | None
) -> Failure:
    copies = list(_copies(compile))
    refused = triton_error(output)
    # Triton does not quote the head of a long kernel. Then the line alone has to tell.
    for start, names in (each for each in copies if failure.kernel in (None, *each[1])):
        name = re.sub(r"_\d+$", "", names[0])
        if refused is None:
            if failure.kernel:
                return replace(failure, source=Source(start.file, start.line, function=name))
            continue
        places = (Place(start.file, start.line + refused.line + more, name) for more in range(-1, _MAX_DECORATOR_LINES))
        found = (
            next((each for each in map(source_at, places) if each and each.text == refused.code), None)
            if source_at
            else None
        )
        if found or failure.kernel:
            return replace(
                failure,
                source=found or Source(start.file, start.line + refused.line, refused.code, name),
                likely=found is None,
                kernel=name,
                detail=f"Triton refuses this line of your kernel `{name}`: {refused.complaint.rstrip('.')}.",
                hints=_hints(refused.complaint),
            )
    return failure


def _copies(compile: CompileBuilder) -> Iterator[tuple[Place, tuple[str, ...]]]:
    """Where each starts, at its first decorator, and the names that it goes by."""
    for stage in compile.stages.stages:
        for found in _COPY.finditer(stage.listing.text) if stage.listing else ():
            yield Place(found[1], int(found[2]), ""), (found[3], found[4], re.sub(r"_\d+$", "", found[3]))


def _hints(complaint: str) -> tuple[str, ...]:
    if "power of 2" in complaint:
        return ("Round the block up with `triton.next_power_of_2`, and mask the loads and stores past the end.",)
    return ("Launch the kernel without `torch.compile`. If Triton refuses it there too, the fault is the kernel's.",)
