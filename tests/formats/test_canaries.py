"""Plants values all over generated programs, and looks for them in every output."""

import collections
import contextlib
import dataclasses
import enum
import ipaddress
import os
import random
import runpy
import shutil
import types
from pathlib import Path

import pytest
import torch

import compdbg
from tests.formats import projects
from tests.formats.canaries import Canaries, outputs_of
from tests.support import needs_all_hooks

PROGRAM = """\
import os
import torch

NOTES = SPARE = None


@torch.compiler.disable
def refuse(reason):
    raise ValueError(f"cannot serve {{reason[:40]}} for {{os.environ['REGION'].upper()}}")


def build(enclosed, shared, default):
    class Idle(torch.nn.Module):
        pass

    class Model(torch.nn.Module):
        table = shared

        def __init__(self):
            super().__init__()
            self.proj, self.idle = torch.nn.Linear(4, 4), Idle()

        def forward(self, x, ids, batch, label, unused, fallback=default):
            y = self.proj(x) + len(enclosed) + len(NOTES)
            {use}
            return y

    return Model()
"""
USES = {
    "nothing": "pass",
    "truth": "y = y + 1 if self.title and label else y",
    "comparison": "y = y * 2 if label == 'plain' or self.title.startswith('x') else y",
    "keys": "y = y + sum(batch['named'].values())",
    "environment": "y = y + len(os.environ['REGION'])",
    "print": "print(label, self.title.upper(), file=self.sink); y = y * 2",
    "tolist": "rows = ids.tolist(); y = y + rows[0] + len(rows)",
    "item": "first = ids[0].item(); torch._dynamo.graph_break(); y = y * (first + 0.5)",
    "float": "y = y * x[0, 0].item()",
    "index": "y = y[ids]",
    "raise": "refuse(label)",
    "check": "torch._check(x.size(0) > 5, lambda: f'bad_{label[:60]}')",
    "constant": "print(label.encode()[:30], (self.title[3:], 1), file=self.sink); y = y * 2",
    "stored": "self.first = ids[0].item(); torch._dynamo.graph_break(); y = y + self.first",
    "traced raise": "raise KeyError(f'{label} is missing')",
    "whole graph": "y = y if x.sum() > 0 else -y",
    "wrong result": "y = x.clone()",
}
SEEDS = int(os.environ.get("COMPDBG_CANARY_SEEDS", "1"))

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Record:
    content: object


class Slotted:
    __slots__ = ("content",)

    def __init__(self, content):
        self.content = content


class Tagged(dict):
    pass


def planted(canaries, depth=0):
    """A canary of any kind, in containers of any kind."""
    choose = canaries.random.choice
    if depth > 2 or canaries.random.random() < 0.25:
        kinds = [canaries.text, canaries.bytes, canaries.integer, canaries.real, canaries.tensor, canaries.array]
        more = [lambda: Path(canaries.text()), lambda: bytearray(canaries.bytes()), lambda: {canaries.text()}]
        rare = [lambda: canaries.array()[0], lambda: canaries.tensor().to_sparse(), lambda: complex(canaries.real())]
        return choose([*kinds, *kinds, *more, *rare])()
    first, second = planted(canaries, depth + 1), planted(canaries, depth + 1)
    return choose(
        [
            lambda: [first, second],
            lambda: (first, second),
            lambda: {"content": first, choose([canaries.text, canaries.integer])(): second},
            lambda: [{"content": first, "number": row} for row in range(20)],
            lambda: collections.OrderedDict(content=first),
            lambda: collections.deque([first, second]),
            lambda: types.SimpleNamespace(content=first),
            lambda: types.SimpleNamespace(**{f"{canaries.text()}@": first}),
            lambda: enum.Enum("Keys", {"FIRST": canaries.integer(), "SECOND": canaries.text()}).FIRST,
            lambda: Pair(first, second),
            lambda: Record(first),
            lambda: Slotted(first),
            lambda: Tagged(content=first),
            lambda: ValueError(first),
            lambda: lambda: first,
        ]
    )()


def off_by_one(graph, inputs):
    return lambda *arguments: [each + 1 for each in graph(*arguments)]


def recorded(use, canaries, folder, monkeypatch):
    (folder / "program.py").write_text(PROGRAM.format(use=USES[use]))
    build = runpy.run_path(str(folder / "program.py"))["build"]
    model = build([planted(canaries)], planted(canaries), planted(canaries))
    type(model).forward.__globals__.update(NOTES=[planted(canaries)], SPARE=planted(canaries))
    model.title, model.kept, model.idle.kept = canaries.text(), planted(canaries), planted(canaries)
    model.proj.note, model.sink = planted(canaries), types.SimpleNamespace(write=len)
    torch.nn.init.constant_(model.proj.weight, canaries.real())
    monkeypatch.setenv("REGION", canaries.text())
    wrong = use == "wrong result"
    compiled = torch.compile(model, backend=off_by_one if wrong else "eager", fullgraph=use == "whole graph")
    with compdbg.record(check=wrong) as recording:
        for rows in (2, 3):
            x, ids = torch.full((rows, 4), canaries.real()), torch.tensor([canaries.integer() for _ in range(rows)])
            batch = {"named": {canaries.text(): torch.ones(4)}, "rest": planted(canaries)}
            with contextlib.suppress(Exception):
                compiled(x, ids, batch, canaries.text(), planted(canaries))
            model.kept = canaries.text()
    return recording


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("use", USES)
def test_no_output_holds_a_canary(use, seed, tmp_path, monkeypatch):
    canaries = Canaries(random.Random(f"{use} {seed}"))
    recording = recorded(use, canaries, tmp_path, monkeypatch)
    assert recording.program.copy.has_call(1), recording.program.copy.about.problems
    assert canaries.found_in(outputs_of(recording, tmp_path)) == []


def test_the_search_finds_what_was_asked_for_and_a_second_save_drops_it(tmp_path, monkeypatch):
    canaries = Canaries(random.Random(0))
    recording = recorded("tolist", canaries, tmp_path, monkeypatch)
    found = canaries.found_in(outputs_of(recording, tmp_path, values=True))
    assert {type(canary) for name, canary, _ in found if name == ".compdbg"} == {str, int, float}
    assert {".html", ".compdbg"} <= {name for name, _, _ in found}
    assert canaries.found_in(outputs_of(compdbg.load(tmp_path / "saved.compdbg"), tmp_path)) == []


SOURCE_USES = {
    "eager helper": "y = note_step(y)",
    "token in a guard": "y = y + 1 if self.token.startswith('hf') or user == self.bucket else y",
    "error at run time": "y = note_step(y)[torch.full((1,), 99)]",
    "failed assert": "check_key(user)",
    "error while tracing": "y = y @ y.flatten()[:3]",
}


@pytest.mark.parametrize("use", SOURCE_USES)
def test_no_output_holds_a_secret_from_source_that_was_not_traced(use, tmp_path):
    canaries = Canaries(random.Random(use))
    recording = projects.recorded(projects.written(tmp_path / "project", canaries, SOURCE_USES[use]))
    outputs = outputs_of(recording, tmp_path)
    assert canaries.found_in(outputs) == []
    assert [name for name, content in outputs.items() if b"_marker" in content] == []
    assert any("untraced_method_marker" in text for text in recording.run.files.values())


@needs_all_hooks
def test_a_default_bundle_is_probed_and_forecast_without_the_project(tmp_path):
    canaries = Canaries(random.Random(1))
    projects.recorded(projects.written(tmp_path / "project", canaries, "y = note_step(y)")).save(tmp_path / "a.compdbg")
    shutil.rmtree(tmp_path / "project")
    compdbg.load(tmp_path / "a.compdbg").save(tmp_path / "b.compdbg")
    saved = compdbg.load(tmp_path / "b.compdbg", trust=True)
    # Over 20 rows, the model calls a function that the recording never reached.
    outcomes = [saved.probe({"x.size(0)": rows}) for rows in (5, 30)]
    assert [(each.outcome, each.verified, each.compiles > 0) for each in outcomes] == [
        ("ok", True, False),
        ("ok", True, True),
    ]
    assert saved.forecast([{"x.size(0)": rows} for rows in (2, 3, 4)]).verified
    assert canaries.found_in(outputs_of(saved, tmp_path)) == []


def test_values_keep_all_source_and_a_second_save_cuts_it(tmp_path):
    canaries = Canaries(random.Random(2))
    script = projects.written(tmp_path / "project", canaries, "y = note_step(y)")
    projects.recorded(script).save(tmp_path / "whole.compdbg", values=True)
    whole = compdbg.load(tmp_path / "whole.compdbg")
    assert script.read_text() in whole.run.files.values()
    assert canaries.found_in(outputs_of(whole, tmp_path)) == []


def refusing_backend(graph, inputs):
    raise RuntimeError(f"no route to {Path(os.environ['NOTE']).read_text()}")


def checked(x):
    torch._check(x.size(0) > 5, lambda: f"no route to {Path(os.environ['NOTE']).read_text()}")


def converted(x):
    return x * float(Path(os.environ["NOTE"]).read_text())


def parsed(x):
    return x * ipaddress.ip_address(Path(os.environ["NOTE"]).read_text()).version


@pytest.mark.parametrize(
    ("fails", "backend", "kept"),
    [
        (torch.neg, refusing_backend, "no route to"),
        (checked, "eager", "no route to"),
        (converted, "eager", "could not convert string to float"),
        (parsed, "eager", "does not appear to be an IPv4 or IPv6 address"),
    ],
)
def test_an_error_keeps_only_the_words_of_the_code_that_raised_it(fails, backend, kept, tmp_path, monkeypatch):
    """The program holds these words nowhere, so they cannot be looked up among its values."""
    words = ["".join(random.Random(seed).choices("bcdfghjk", k=6)) for seed in range(2)]
    (tmp_path / "note").write_text(f"{words[0]} /{words[1]}_1")
    monkeypatch.setenv("NOTE", str(tmp_path / "note"))
    eagerly = torch.compiler.disable(fails)
    with compdbg.record() as recording, pytest.raises(Exception, match=kept):
        torch.compile(lambda x: eagerly(x + 1), backend=backend)(torch.ones(2))
    assert words[0] in str(recording)
    outputs = outputs_of(recording, tmp_path)
    assert [name for name, content in outputs.items() if any(word.encode() in content for word in words)] == []
    assert kept in compdbg.load(tmp_path / "saved.compdbg").findings[0].message
