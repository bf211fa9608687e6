"""Works out whose file a path in a log is. The log may come from another machine, so its roots are taken from it."""

import contextlib
import functools
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from compdbg.compilers.pytorch.facts import roots

_INSTALLED = re.compile(r".*\b(?:site|dist)-packages/")
_STANDARD = re.compile(
    r".*/(?:lib(?:64)?/python\d[\d.]*t?|[Pp]ython[\d.]*/Lib|envs/[^/]+/[Ll]ib|\w*conda\d?/Lib"
    rf"|Lib(?=/(?:{'|'.join(sorted(sys.stdlib_module_names))})(?:/|\.py$)))/"
)
_ONLY_TORCH = r"(?:_dynamo|_inductor|_functorch|_subclasses|_export|_logging|fx/experimental)/"
"""A folder named torch that has one of these is torch itself."""
_ROOT = re.compile(rf"""(?:^|[\s"'(])([^\s"'(]{{0,500}}/)torch/{_ONLY_TORCH}""")
_LIKE_TORCH = re.compile(
    r"(.*/|)torch/((?:_[a-zA-Z]\w*|nn|fx|autograd|utils|optim|export|compiler|distributed|__init__)(?:/.*|\.py))"
)
_CUT = re.compile(r"(?:[^/]*(?:\.\.\.|…)/)?")
"""What is left of a root that somebody has cut off."""
_learnt: ContextVar[set[str] | None] = ContextVar("the folders that hold torch, in this log", default=None)


@contextlib.contextmanager
def one_log() -> Iterator[None]:
    token = _learnt.set(set())
    try:
        yield
    finally:
        _learnt.reset(token)


def learn(text: str) -> None:
    """Notes where the paths in a line show torch to be."""
    if "torch" in text and (known := _learnt.get()) is not None:
        known.update(_ROOT.findall(text[:2000].replace("\\", "/")))


def label(file: str) -> str:
    """A path within torch starts at `torch/`, as in a live recording. Any other stays as it is."""
    path, is_sure, root = _within_torch(file)
    known = _learnt.get()
    if path is not None and (is_sure or not known or root in known):
        return f"torch/{path}"
    return f"./{file}" if file.startswith("torch/") else file


def rooted(file: str) -> str:
    """A `label` as `stacks` reads it, with `roots.PACKAGES` or `roots.STANDARD` in place of a root of the log's."""
    if found := _rooted_by_itself(file):
        return found
    # What lies beside a checkout of torch, or in a build system's tree with it, is not all installed.
    root = next((each for each in _learnt.get() or () if file.startswith((f"{each}sympy/", f"{each}triton/"))), None)
    return file if root is None else roots.PACKAGES + file[len(root) :]


@functools.lru_cache(maxsize=4096)
def _within_torch(file: str) -> tuple[str | None, bool, str]:
    """The path within torch that a file may have, whether it shows that by itself, and the root that it would have."""
    file = file.replace("\\", "/")
    if installed := _INSTALLED.match(file):
        package, _, path = file[installed.end() :].partition("/")
        return path if package == "torch" else None, True, ""
    if match := _LIKE_TORCH.fullmatch(file):
        return match[2], bool(_CUT.fullmatch(match[1]) or re.match(_ONLY_TORCH, match[2])), match[1]
    return None, True, ""


@functools.lru_cache(maxsize=4096)
def _rooted_by_itself(file: str) -> str | None:
    file = file.replace("\\", "/")
    if match := _INSTALLED.match(file) or re.match(rf"(?=torch/)|{_CUT.pattern}(?=sympy/|mpmath/)", file):
        return roots.PACKAGES + file[match.end() :]
    if match := _STANDARD.match(file):
        return roots.STANDARD + file[match.end() :]
    _, found, path = f"/{file}".rpartition("/compdbg/")
    return f"{roots.PACKAGES}compdbg/{path}" if found and path in _own_files() else None


@functools.cache
def _own_files() -> frozenset[str]:
    """compdbg may have run from a checkout when the log was written."""
    return frozenset(each.relative_to(roots.OWN).as_posix() for each in roots.OWN.rglob("*.py"))
