"""Holds the cause of each recompile against what torch logs under `TORCH_LOGS=recompiles`."""

import contextlib
import logging
import re

import torch

import compdbg


@contextlib.contextmanager
def recording_and_log():
    """A recording, and the list of messages that torch logs meanwhile."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = torch._logging.getArtifactLogger("torch._dynamo.guards", "recompiles")
    torch._logging.set_logs(recompiles=True)
    logger.addHandler(handler)
    try:
        with compdbg.record() as recording:
            yield recording, messages
    finally:
        logger.removeHandler(handler)
        torch._logging.set_logs()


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
    if mismatch and not guard.text.endswith(".{}({}) == {}".format(*mismatch.groups())):
        return False
    ours = set(re.findall(r"[A-Za-z]\w*|\d+(?=\])", guard.text)) - {"size", "stride", "is", "the", "not", "self", "len"}
    return any(name in words for name in ours)
