"""The bundle: a zip of JSON. docs/bundle-format.md describes it."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.model.codec import from_json, to_json

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 2**31

_MANIFEST, _RECORDING, _ATTACHMENTS = "manifest.json", "recording.json", "attachments/"


@dataclass(frozen=True)
class Bundle:
    run: Run
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    """What probes need. Opening a bundle only holds these as bytes; nothing reads them without `trust`."""


def pack(bundle: Bundle) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def add(name: str, content: bytes | str) -> None:
            # A ZipInfo has a fixed date, so one recording always gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)

        add(_MANIFEST, json.dumps({"format": "compdbg", "version": FORMAT_VERSION}))
        add(_RECORDING, json.dumps(to_json(bundle.run), separators=(",", ":"), allow_nan=False))
        for name, content in bundle.attachments.items():
            add(_ATTACHMENTS + name, content)
    return buffer.getvalue()


def unpack(content: bytes, label: str) -> Bundle:
    """Reads a bundle. `label` names it in errors."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise CompdbgError(f"{label} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
            _check_manifest(archive, label)
            data = json.loads(archive.read(_RECORDING))
            attachments = {
                name.removeprefix(_ATTACHMENTS): archive.read(name)
                for name in archive.namelist()
                if name.startswith(_ATTACHMENTS)
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OSError) as error:
        raise CompdbgError(f"{label} is damaged or cut short: {error}") from None
    try:
        return Bundle(from_json(data, Run), attachments)
    except CompdbgError as error:
        raise CompdbgError(f"{label} is damaged: {error}") from None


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
