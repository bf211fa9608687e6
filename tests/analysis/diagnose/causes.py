"""Holds a recording's counts and causes against what torch logs under `TORCH_LOGS=recompiles,graph_breaks`."""

import contextlib
import logging
import re

import torch
from torch._guards import CompileContext

import compdbg

ARTIFACTS = (("guards", "recompiles"), ("symbolic_convert", "graph_breaks"), ("convert_frame", "graph_breaks"))
UNREADABLE = re.compile(
    r"___|\b[LG]\[|\._(modules|parameters|buffers)\b|__dict__|__closure__|\d{9}|0x|resume_in|Variable|\n|.{161}"
)


@contextlib.contextmanager
def recording_and_log():
    """A recording, and the list of messages that torch logs meanwhile."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(f"[{CompileContext.current_compile_id()}] {record.getMessage()}")
    loggers = [torch._logging.getArtifactLogger(f"torch._dynamo.{module}", name) for module, name in ARTIFACTS]
    torch._logging.set_logs(recompiles=True, graph_breaks=True)
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        with compdbg.record() as recording:
            yield recording, messages
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        torch._logging.set_logs()


def differences(recording, messages):
    """A sentence for each thing on which compdbg and torch disagree, and for each headline that no user could read."""
    found = [f"false cause: {each.title}" for each in false_causes(recording, messages)]
    found += [f"unreadable: {each.title}" for each in recording.findings if UNREADABLE.search(each.title)]
    found += [note for note in recording.run.notes if "compdbg failed" in note]

    logged = {each[1] for text in messages if (each := re.match(r"\[(\S+)\] Recompiling function", text))}
    recorded = [each for each in recording.compiles if each.rejections]
    # torch also logs a frame that it then skips, and a decorator's code when that wraps another function.
    firsts = {each.frame: each for each in reversed(recording.compiles)}
    excused = {each.id for each in recording.compiles if each.skipped or each is firsts[each.frame]}
    found += [f"torch logged no recompile {each.id}" for each in recorded if each.id not in logged]
    found += [f"torch logged the recompile {id}" for id in logged - {each.id for each in recorded} - excused]
    explained = [id for each in recording.findings if each.kind.startswith("recompile") for id in each.compiles]
    made = [each.id for each in recorded if not each.skipped and not each.failure]
    found += [f"recompile {id} is in {explained.count(id)} findings" for id in made if explained.count(id) != 1]

    theirs = {
        each[1] for text in messages if (each := re.match(r"\S+ Graph break .*in user code at .*?([^/]+:\d+)", text))
    }
    breaks = (each for compile in recording.compiles for each in compile.breaks)
    ours = [{str(place) for place in (each.source, each.compiler_source) if place} for each in breaks]
    found += [f"torch logged a break at {place}" for place in theirs.difference(*ours)]
    found += [f"torch logged no break at {places}" for places in ours if not places & theirs]
    return list(dict.fromkeys(found))


def false_causes(recording, messages):
    """The recompile findings whose reason torch did not log, or whose guard is not the one that it names."""
    false, compiles = [], {each.id: each for each in recording.compiles}
    for finding in recording.findings:
        if finding.kind in ("recompile", "recompile_limit"):
            made, closest = compiles[finding.compile], compiles[finding.closest]
            words = next(each.reason for each in made.rejections if each.compile == closest.id)
            logged = any(f"- {closest.id}: {words}" in message for message in messages)
            if not logged or not all(is_named(closest.guards[index], words) for index in finding.guards[:1]):
                false.append(finding)
    return false


def is_named(guard, words):
    """Whether torch's words speak of the same tensor and dimension, attribute or setting as the guard."""
    mismatch = re.search(r"(size|stride) mismatch at index (\d+)\. expected (\d+)", words)
    if mismatch and guard.kind == "parameter":
        # Such a guard lists all of a tensor's sizes, and none of its strides.
        sizes = guard.text.rpartition("[")[2].partition("]")[0].split(", ")
        if mismatch[1] != "size" or sizes[int(mismatch[2]) :][:1] != [mismatch[3]]:
            return False
    elif mismatch and not guard.text.endswith(".{}({}) == {}".format(*mismatch.groups())):
        return False
    if mismatch and guard.kind == "shape" and "tensor 'args[" in words:
        # Within a decorator, torch knows an argument only by its position.
        return True
    ours = set(re.findall(r"[A-Za-z]\w*|\d+(?=\])", guard.text)) - {"size", "stride", "is", "the", "not", "self", "len"}
    return any(name in words for name in ours)
