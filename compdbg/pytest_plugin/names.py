"""Names tests and fixtures for files that are kept. A parameter can come from the environment, so none is spelled."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import pytest

_XUNIT = re.compile(r"_(?:unittest|xunit)_(\w+?)_fixture_.*")
"""pytest makes such a fixture of `setUpClass`, `setup_module` and the like."""
_cases: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def number_cases(collector: pytest.Collector, nodes: Iterable[Any]) -> None:
    """For all that one collector found, before any is deselected, so that a case has one number in every run."""
    seen: Counter[str] = Counter()
    for node in nodes:
        function, is_case, _ = node.name.partition("[")
        # The session lists once more the tests that the command line names.
        if is_case and isinstance(node, pytest.Item) and node.parent is collector:
            seen[function] += 1
            _cases[node] = seen[function]


def name_of(node: Any) -> str:
    """Its id, such as `tests/test_text.py::test_lengths[case 2]`."""
    from compdbg.formats.privacy.homes import without_home

    if not isinstance(node, pytest.Item) or node.parent is None:
        return without_home(node.nodeid)
    case = f"[case {_cases[node]}]" if node in _cases else ""
    return f"{name_of(node.parent)}::{node.name.partition('[')[0]}{case}"


def scope_of(definition: Any, request: Any) -> str:
    """The class, file or folder whose tests can use this instance of a fixture. The root folder is `.`."""
    return name_of(request.node) if request.scope in ("class", "module") else definition.baseid or "."


def fixture_name(definition: Any, request: Any) -> str:
    xunit = _XUNIT.fullmatch(definition.argname)
    case = "" if definition.params is None else f"[case {request.param_index + 1}]"
    return f"{scope_of(definition, request)}::{xunit[1] if xunit else definition.argname}{case} (fixture)"
