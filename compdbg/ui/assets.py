"""The built viewer, and a run in the form in which the viewer reads it."""

import gzip
import hashlib
import json
from functools import cache
from importlib.resources import files

from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.model.codec import to_json


@cache
def script(name: str) -> str:
    try:
        return (files("compdbg.ui") / "static" / name).read_text(encoding="utf-8")
    except OSError:
        raise CompdbgError("the viewer is not built: install compdbg with pip, or run `make setup`") from None


@cache
def packed_script(name: str) -> bytes:
    return _pack(script(name))


@cache
def version() -> str:
    """Tells builds apart, since one page can show the panels of kernels that have different releases."""
    return hashlib.sha256(script("widget.js").encode()).hexdigest()[:16]


def packed_run(run: Run) -> bytes:
    return _pack(json.dumps(to_json(run), separators=(",", ":"), allow_nan=False))


def _pack(text: str) -> bytes:
    return gzip.compress(text.encode(), compresslevel=4, mtime=0)
