"""Works out what a file is, and reads it."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from compdbg.analysis.alarms import alarms_in, quoted
from compdbg.api.compilers import COMPILERS, is_source_file
from compdbg.errors import CompdbgError
from compdbg.formats.archive import MAX_UNPACKED_BYTES, Bundle, unpack
from compdbg.formats.prefixes import clean
from compdbg.formats.streams import Stream
from compdbg.model import Run

_KNOWN = "a compdbg bundle, a TORCH_TRACE log, or a log or an error from torch.compile, IREE or Julia"
_FOREIGN = {
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF": "a PDF",
    b"\x7fELF": "a program",
    b"\x80\x02": "a pickle",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"version https://git-lfs": "a Git LFS pointer",
}


def read(path: str | os.PathLike[str]) -> Bundle:
    """`-` is standard input."""
    if not isinstance(path, str | os.PathLike):
        raise CompdbgError(f"load takes the path of a file or a folder, not a {type(path).__name__}")
    label = "standard input" if path == "-" else os.fspath(path)
    if not label or "\n" in label or "\0" in label:
        raise CompdbgError("load takes the path of a file or a folder; save pasted text to a file first")
    try:
        if path == "-":
            return _read_stream(sys.stdin.buffer, label)
        return _read_path(Path(os.path.expanduser(path)), label)
    except OSError as error:
        raise CompdbgError(f"cannot read {label}: {error.strerror or error}") from None
    except CompdbgError:
        raise
    except Exception as error:
        raise CompdbgError(f"compdbg failed while reading {label}: {type(error).__name__}: {error}"[:300]) from error


def _read_path(path: Path, label: str) -> Bundle:
    if path.is_dir():
        from compdbg.compilers.pytorch.logs.reading import read_folder

        return Bundle(read_folder(path, label))
    with path.open("rb") as file:
        if path.suffix == ".py" or is_source_file(path):
            raise CompdbgError(f"{label} is a program, which load does not run; use `compdbg report {label}`")
        return _read_stream(file, label)


def _read_stream(file: IO[bytes], label: str) -> Bundle:
    stream = Stream(file, label)
    if not stream.head:
        raise CompdbgError(f"{label} is {'damaged or cut short' if stream.cut_short else 'empty'}")
    if stream.head.startswith((b"PK\x03\x04", b"PK\x05\x06")) or stream.head == b"PK\x03"[: len(stream.head)]:
        return unpack(_whole(stream), label)
    if stream.head[257:262] == b"ustar":
        raise CompdbgError(f"{label} is a tar archive; unpack it, and open the folder")
    kind = next((kind for magic, kind in _FOREIGN.items() if stream.head.startswith(magic)), None)
    if kind or not stream.is_text:
        raise CompdbgError(f"{label} is {kind or 'a binary file'}, not {_KNOWN}")
    return Bundle(_read_text(stream))


def _whole(stream: Stream) -> bytes:
    content = io.BytesIO()
    for chunk in stream.chunks():
        if content.write(chunk) and content.tell() > MAX_UNPACKED_BYTES:
            raise CompdbgError(f"{stream.label} is larger than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")
    return content.getvalue()


def _read_text(stream: Stream) -> Run:
    from compdbg.compilers.pytorch.logs.reading import cut_short, read_trace_or_text

    found = read_trace_or_text(stream)
    if isinstance(found, Run):
        return found
    run = next(filter(None, (compiler.read_log(found) for compiler in COMPILERS)), None)
    if run is None:
        raise CompdbgError(_why_not(found, stream.label))
    return run.with_notes(cut_short(stream))


def _why_not(lines: Sequence[str], label: str) -> str:
    start = next((line.strip() for line in lines if line.strip()), "")
    if not start:
        return f"{label} is empty, apart from white space"
    if start.lower().startswith(("<!doctype html", "<html")):
        return f"{label} is a web page; open the log or the bundle that it was made from, or copy its text"
    if any("Traceback (most recent call last)" in line for line in lines):
        return f"{label} has a Python traceback, but as far as it shows, no error in it comes from torch.compile"
    if alarms := alarms_in(clean(line)[0] for line in lines):
        return f"compdbg does not understand what {label} reports: {quoted(alarms[:1])}"
    return f"{label} is not {_KNOWN}, as far as compdbg can tell"
