"""Finds IREE's programs and runs them. Its library is never loaded here, where it could meet another LLVM."""

import importlib.util
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Lock
from typing import Any

from compdbg.compilers.iree.syntax import Op
from compdbg.errors import CompdbgError
from compdbg.process.children import Ended, run_child
from compdbg.process.scratch import Scratch
from compdbg.process.workers import EndedError, JobError, Process

INSTALL = "install it with `pip install '.[iree]'` in compdbg's folder, or `pip install iree-base-compiler onnx`"
GENERIC = ("--mlir-print-op-generic", "--mlir-print-local-scope")
ELIDED = ("--mlir-elide-elementsattrs-if-larger=64", "--mlir-elide-resource-strings-if-larger=2000")
SPLIT = "// =====\n"

_OPT_SECONDS = 120
_lock = Lock()
_worker: list[Process] = []
_TARGETS = ("iree-hal-target-device", "iree-hal-target-backends", "iree-execution-model")


def find(name: str) -> str:
    """In IREE's own order: the folders in `IREE_TOOL_PATH`, the wheel, then the PATH."""
    package = importlib.util.find_spec("iree")
    wheels = [
        os.path.join(each, "compiler", "_mlir_libs") for each in (package and package.submodule_search_locations) or ()
    ]
    folders = [os.environ.get("IREE_TOOL_PATH", ""), *wheels, os.environ.get("PATH", "")]
    found = shutil.which(name, path=os.pathsep.join(filter(None, folders)))
    if found is None:
        raise CompdbgError(f"IREE is not installed (there is no {name}); {INSTALL}")
    return found


def version() -> str:
    found = re.search(r"IREE compiler version (\S+)", run_child([find("iree-compile"), "--version"], 10).stdout)
    return found[1] if found else "unknown"


def with_target(flags: Sequence[str]) -> list[str]:
    """The user's flags, after those for the CPU that they leave out."""
    given = {flag.lstrip("-").partition("=")[0] for flag in flags}
    defaults = []
    if not given.intersection(_TARGETS):
        defaults.append("--iree-hal-target-device=local")
    local = bool(defaults) or any(re.fullmatch(r"--?iree-hal-target-device=local", flag) for flag in flags)
    if local and "iree-hal-local-target-device-backends" not in given:
        defaults.append("--iree-hal-local-target-device-backends=llvm-cpu")
    if "iree-llvmcpu-target-cpu" not in given and any("llvm-cpu" in flag for flag in (*defaults, *flags)):
        defaults.append("--iree-llvmcpu-target-cpu=generic")
    return [*defaults, *flags]


@contextmanager
def scratch_file(text: str) -> Iterator[Path]:
    with Scratch() as folder:
        path = folder / "program.mlir"
        path.write_text(text, encoding="utf-8", newline="\n")
        yield path


def opt_file(path: Path, *flags: str, limit: float = _OPT_SECONDS, cancel: Event | None = None) -> Ended:
    return run_child([find("iree-opt"), str(path.absolute()), *flags], limit, cancel=cancel)


def opt(text: str, *flags: str, limit: float = _OPT_SECONDS, cancel: Event | None = None) -> Ended:
    """Runs `iree-opt`. What it says of the program, it says of a file named `program.mlir`."""
    with scratch_file(text) as path:
        ended = opt_file(path, *flags, limit=limit, cancel=cancel)
    stdout, stderr = (each.replace(str(path), path.name) for each in (ended.stdout, ended.stderr))
    return Ended(ended.status, stdout, stderr, ended.seconds)


def call(job: str, *arguments: object, limit: float = _OPT_SECONDS) -> Any:
    """Runs `module:function` of this package in a worker, since bad input can crash IREE's bindings."""
    with _lock:
        if not (_worker and _worker[0].alive):
            while _worker:
                _worker.pop().close()
            _worker.append(Process.spawn())
        return _worker[0].call(f"{__package__}.{job}", *arguments, timeout=limit)


def parse(generic: str) -> Op | None:
    """The outermost op of what MLIR printed with `GENERIC`; None for any other text."""
    try:
        found: Op | None = call("parsing:parse", generic.partition("\n{-#")[0]) if generic.strip() else None
    except EndedError:
        return None
    except JobError as error:
        raise CompdbgError(f"IREE's Python bindings cannot be used ({error}); {INSTALL}") from None
    return found


def opt_each(texts: Sequence[str], *flags: str, limit: float = _OPT_SECONDS) -> list[str]:
    """Runs `iree-opt` once on many programs. One that it rejects, or never reaches, gives an empty text."""
    marker = SPLIT.strip()
    splitting = (f"--split-input-file={marker}", f"--output-split-marker={marker}")
    outputs = opt(f"\n{SPLIT}".join(texts), *splitting, *flags, limit=limit).stdout.split(SPLIT)
    return [*outputs, *[""] * len(texts)][: len(texts)]
