"""What import-linter cannot see: crowded folders, attributes, and modules that are named in strings."""

import ast
import collections
import importlib.util
import re
from pathlib import Path

import compdbg

SOURCES = list(Path(compdbg.__file__).parent.rglob("*.py"))
FIRST_RELEASE = "compdbg.compilers.pytorch.probing"
"""Bundles of format 1 name this package."""


def test_no_folder_has_more_than_25_source_files():
    assert max(collections.Counter(path.parent for path in SOURCES).values()) <= 25


def test_every_module_that_a_string_names_exists():
    named = {name for path in SOURCES for name in re.findall(r'"(compdbg\.compilers(?:\.\w+)+)', path.read_text())}

    assert named - {FIRST_RELEASE}
    assert [name for name in named - {FIRST_RELEASE} if importlib.util.find_spec(name) is None] == []


def test_no_two_public_classes_share_a_name():
    names = [name for path in SOURCES for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text())]

    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_only_internals_reaches_a_private_name_of_torchs():
    """The start-up code has to do without compdbg, and only waits for torch's modules to be imported."""
    found = []
    for path in (path for path in SOURCES if not {"internals", "startup"}.intersection(path.parts)):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                    names = [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in aliases]
                case ast.Attribute():
                    names = [ast.unparse(node)]
                case ast.Constant(str(text)) if re.fullmatch(r"[\w.]+:[\w.]+", text):
                    names = [text]
                case _:
                    names = []
            found += [f"{path.name}: {name}" for name in names if re.match(r"torch[\w.:]*(?<=[.:])_[^_]", name)]

    assert found == []
