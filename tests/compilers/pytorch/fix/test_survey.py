"""The survey tells what names hold by what they are, and runs none of the user's code to find out."""

import logging
import types

import torch

from compdbg.compilers.pytorch.judge.trials import surveys
from compdbg.compilers.pytorch.judge.trials.names import held, value_of


def test_logging_is_known_by_the_function_that_is_called():
    class Quiet(logging.Logger):
        def info(self, *args):
            pass

    scope = {"say": print, "print": len, "log": Quiet("job"), "model": types.SimpleNamespace(warning=sorted)}
    found = {path: held(value_of(path, scope)) for path in ("say", "print", "log.info", "log.error", "model.warning")}
    assert {path: held.name for path, held in found.items() if held.kind == "logging"} == {
        "say": "print",
        "log.error": "logging.Logger.error",
    }


def test_a_property_and_a_getattr_are_not_run():
    class Lazy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.ones((), dtype=torch.float64))

        @property
        def ticket(self):
            raise AssertionError

        def __getattr__(self, name):
            return super().__getattr__(name) if name != "other" else 1 / 0

    scope = {"self": Lazy()}
    assert [held(value_of(path, scope)).kind for path in ("self.ticket", "self.other.deeper", "unbound")] == [
        "unknown"
    ] * 3
    assert held(value_of("self.scale", scope))[:3] == ("tensor", "float64", True)


def test_a_write_is_seen_whoever_makes_it_and_under_whatever_name():
    def step(x, y):
        rows = x.view(-1)
        torch.nn.init.zeros_(rows)
        return x + y

    found = {}
    with surveys.variables_seen([__file__], found):
        step(torch.ones(2), torch.ones(2))
    written = {
        (line - step.__code__.co_firstlineno, name)
        for (_, line), names in found.items()
        for name, seen in names.items()
        if any(held.is_written for held in seen)
    }
    assert written == {(2, "x"), (2, "rows")}


def test_a_module_that_is_still_being_made_is_not_asked_for_its_hash():
    class Metric(torch.nn.Module):
        def __hash__(self):
            return hash(self.defaults)

    assert held(value_of("self", {"self": Metric()})).kind == "other"
