"""Says which installed package a file belongs to, from where this Python keeps its packages. It needs no torch."""

import contextlib
import functools
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGES, STANDARD = "<packages>/", "<standard library>/"
"""These stand for the roots of another machine, in the paths of its logs."""
OWN = Path(__file__).parents[3]


def installed_path(file: str) -> str | None:
    """The path from a package's name on, such as `torch/nn/functional.py`; None for a file of no installed package."""
    file = file.replace("\\", "/")
    return next((name + file[len(root) :] for root, name in _package_roots() if file.startswith(root)), None)


def is_standard(file: str) -> bool:
    """Whether a file is part of Python's own library, in whose folder the installed packages may lie too."""
    file = file.replace("\\", "/")
    rests = (file[len(root) :] for root in _standard_roots() if file.startswith(root))
    return any(not rest.startswith(("site-packages/", "dist-packages/")) for rest in rests)


@functools.cache
def _package_roots() -> list[tuple[str, str]]:
    """Each folder with what it stands for, innermost first. torch and compdbg may be installed from a checkout."""
    folders = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib"), site.getusersitepackages()]
    folders += [*site.getsitepackages(), *filter(_holds_distributions, sys.path)]
    found = {PACKAGES: ""} | dict.fromkeys(_prefixes(folders), "") | dict.fromkeys(_prefixes([str(OWN)]), "compdbg/")
    found |= dict.fromkeys(_prefixes(torch_folders()), "torch/")
    return sorted(found.items(), key=lambda item: -len(item[0]))


@functools.cache
def _standard_roots() -> list[str]:
    return [STANDARD, *_prefixes([sysconfig.get_path("stdlib"), os.path.dirname(contextlib.__file__)])]


def _holds_distributions(folder: str) -> bool:
    """As after `pip install --target`. If that was the script's own folder, the user's files are there too."""
    with contextlib.suppress(OSError, TypeError, ValueError):
        is_own = any(os.path.samefile(folder, each) for each in (os.curdir, sys.path[0]) if os.path.isdir(each))
        return not is_own and any(name.endswith(".dist-info") for name in os.listdir(folder))
    return False


def torch_folders() -> list[str]:
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec("torch")
        folders = (spec and spec.submodule_search_locations) or ()
        return [each for each in folders if os.path.isdir(os.path.join(each, "_dynamo"))]
    return []


def _prefixes(folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        for spelled in (folder, os.path.abspath(folder), os.path.realpath(folder)):
            yield spelled.replace("\\", "/").rstrip("/") + "/"
