"""Reads the sample logs, and edits traces without breaking their checksums."""

import gzip
import hashlib
import json
import re
from pathlib import Path

import compdbg

SAMPLES = Path(__file__).parent / "samples"


def sample(name):
    content = (SAMPLES / name).read_bytes()
    return (gzip.decompress(content) if name.endswith(".gz") else content).decode()


def load(tmp_path, content, name="input.log"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return compdbg.load(path)


def records_of(trace):
    return re.split(r"(?m)^(?=V\d{4} )", trace)[1:]


def record(kind, body, payload=None, compile=(0, 0), pid=None, **context):
    """One record, as torch writes it."""
    data = {kind: body, "frame_id": compile[0], "frame_compile_id": compile[1], **context}
    if payload is not None:
        data["has_payload"] = hashlib.md5(payload.encode()).hexdigest()
    lines = [] if payload is None else [f"\t{line}\n" for line in payload.split("\n")]
    return "".join([f"V0101 00:00:00.000000 {pid or 7} torch/x.py:1] {json.dumps(data)}\n", *lines])


def artifact(name, payload, **context):
    return record("artifact", {"name": name, "encoding": "json"}, payload, **context)


def edited(trace, change):
    """The trace of one process, with `change` applied to each record's text."""
    records = []
    for text in records_of(re.sub(r"(?m)^(V\d{4} \S+) \d+", r"\1 7", trace)):
        head, *lines = change(text).removesuffix("\n").split("\n")
        digest = hashlib.md5("\n".join(line[1:] for line in lines).encode()).hexdigest()
        records.append("\n".join([re.sub(r'(?<="has_payload": ")\w+', digest, head), *lines, ""]))
    return "".join(records)


def facts(recording):
    """All that a log should yield, however it was saved."""
    run = recording.run
    return run.compiles, run.calls, run.caches, run.findings, run.notes
