"""The bundle: a zip of JSON. docs/bundle-format.md describes it."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from compdbg.errors import CompdbgError
from compdbg.formats.streams import EXPANSION_ALLOWANCE, MAX_EXPANSION
from compdbg.model import Graph, Run
from compdbg.model.codec import from_json, to_json

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 2**31
MAX_RECORDING_BYTES = 2**29
MAX_MEMBERS = 10_000
MAX_GRAPH_NESTING = 32

_MANIFEST, _RECORDING, _ATTACHMENTS = "manifest.json", "recording.json", "attachments/"
VALUES = ".values"
"""How the name of an attachment ends that holds weights or other values of tensors."""


@dataclass(frozen=True)
class Bundle:
    run: Run
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    """What probes need. Opening a bundle only holds these as bytes; nothing reads them without `trust`."""


def pack(bundle: Bundle) -> bytes:
    members = {
        _MANIFEST: json.dumps({"format": "compdbg", "version": FORMAT_VERSION}).encode(),
        _RECORDING: json.dumps(to_json(bundle.run), separators=(",", ":"), allow_nan=False).encode(),
        **{_ATTACHMENTS + name: content for name, content in bundle.attachments.items()},
    }
    if sum(map(len, members.values())) > MAX_UNPACKED_BYTES or len(members[_RECORDING]) > MAX_RECORDING_BYTES:
        advice = "; save it without values" if len(members[_RECORDING]) <= MAX_RECORDING_BYTES else ""
        raise CompdbgError(f"the bundle would be larger than compdbg opens ({MAX_UNPACKED_BYTES >> 30} GiB){advice}")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            # A ZipInfo has a fixed date, so one recording always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9 if name == _RECORDING else 1)
    return buffer.getvalue()


def unpack(content: bytes, label: str) -> Bundle:
    """Reads a bundle. `label` names it in errors."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_members(archive.infolist(), label)
            _check_manifest(archive, label)
            data = json.loads(archive.read(_RECORDING))
            attachments = {
                name.removeprefix(_ATTACHMENTS): archive.read(name)
                for name in archive.namelist()
                if name.startswith(_ATTACHMENTS)
            }
    except RecursionError:
        raise CompdbgError(f"{label} is nested too deeply") from None
    except KeyError:
        raise CompdbgError(f"{label} is damaged: it has no {_RECORDING}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError, OverflowError) as error:
        raise CompdbgError(f"{label} is damaged or cut short: {str(error).partition(';')[0][:200]}") from None
    try:
        run = from_json(data, Run)
        _check_run(run)
    except CompdbgError as error:
        raise CompdbgError(f"{label} is damaged: {error}") from None
    return Bundle(run, attachments)


def _check_members(members: Sequence[zipfile.ZipInfo], label: str) -> None:
    """zipfile unpacks no more of a member than its header says, so the headers are enough."""
    if len(members) > MAX_MEMBERS:
        raise CompdbgError(f"{label} holds more than the limit of {MAX_MEMBERS} files")
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise CompdbgError(f"{label} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise CompdbgError(f"{label} is a zip file, but not a compdbg bundle: it is not packed with deflate")
        # Weights may well be all zeros, so only the JSON must not shrink beyond belief.
        limit = min(MAX_RECORDING_BYTES, max(EXPANSION_ALLOWANCE, MAX_EXPANSION * member.compress_size))
        if member.filename in (_MANIFEST, _RECORDING) and member.file_size > limit:
            raise CompdbgError(f"{label} has a {member.filename} larger than the limit of {limit >> 20} MiB")


def _check_run(run: Run) -> None:
    """What views rely on, beyond the types."""
    for finding in (*run.findings, *(finding for probe in run.probes for finding in probe.findings)):
        if not all(expression.parts for expression in finding.expressions):
            raise CompdbgError("an expression has no parts")
    for compile in run.compiles:
        if any(_depth(stage.graph) > MAX_GRAPH_NESTING for stage in compile.stages if stage.graph):
            raise CompdbgError(f"its graphs are nested more than the limit of {MAX_GRAPH_NESTING} deep")


def _depth(graph: Graph) -> int:
    return 1 + max(map(_depth, graph.subgraphs.values()), default=0)


def _check_manifest(archive: zipfile.ZipFile, label: str) -> None:
    manifest: Any = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != "compdbg":
        raise CompdbgError(f"{label} is a zip file, but not a compdbg bundle")
    version = manifest.get("version")
    if type(version) is not int or version < 1:
        raise CompdbgError(f"{label} is damaged: its manifest has no format version")
    if version > FORMAT_VERSION:
        raise CompdbgError(
            f"{label} has format version {version}, newer than this compdbg's {FORMAT_VERSION}; upgrade compdbg"
        )
