"""What a recording copies of the user's objects, and whether a default bundle of that still runs."""

import dataclasses
import pickletools
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn

import compdbg
from compdbg.api.loading import read

HOOKS = "__getstate__ __reduce__ __reduce_ex__ __getnewargs__ __repr__ __str__ __len__ __iter__ __bool__ __eq__"


def watched(base, ran):
    """A subclass that notes each use of a method or a property."""

    def noting(name):
        return lambda self, *arguments: ran.append(f"{base.__name__}.{name}")

    methods = {name: noting(name) for name in (*HOOKS.split(), "items", "keys", "values", "__getattr__")}
    properties = {name: property(noting(name)) for name in ("shape", "size", "cost")}
    return type("Watched", (base,), {**methods, **properties, "__hash__": object.__hash__})


def reopened(recording, folder):
    recording.save(folder / "saved.compdbg")
    return compdbg.load(folder / "saved.compdbg", trust=True)


def test_recording_and_saving_run_no_method_of_the_users(tmp_path):
    ran = []
    model = nn.Linear(3, 3)
    model.held = [watched(base, ran)() for base in (object, dict, list, tuple, set, str, int, Exception)]
    model.array = np.zeros(2).view(watched(np.ndarray, ran))
    with compdbg.record() as recording:
        torch.compile(lambda x, unread: model(x), backend="eager")(torch.ones(2, 3), model.held)
    assert reopened(recording, tmp_path).program.copy.has_call(1)
    assert ran == []


def test_an_unused_memmap_costs_no_memory_and_stops_no_probe(tmp_path):
    model = nn.Linear(3, 3)
    compiled = torch.compile(model, backend="eager")
    compiled(torch.ones(2, 3))
    model.corpus = np.memmap(tmp_path / "corpus", "u2", "w+", shape=(100 << 20,))
    tracemalloc.start()
    try:
        with compdbg.record() as recording:
            compiled(torch.ones(2, 3))
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    assert recording.probe({"input.size(0)": 5}).verified


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    mode: str
    owner: str


class Gated(nn.Module):
    def __init__(self, token):
        super().__init__()
        self.token, self.proj = token, nn.utils.parametrizations.weight_norm(nn.Linear(3, 3))

    def forward(self, batch):
        return self.proj(batch.x).relu() if self.token and batch.mode == "plain" else batch.x


def test_a_default_bundle_is_predicted_and_probed_with_its_stand_ins(tmp_path):
    compiled = torch.compile(Gated(tmp_path.name), backend="eager")
    with compdbg.record() as recording:
        for rows in (2, 3):
            compiled(Batch(torch.ones(rows, 3), "plain", tmp_path.name))
    opened = reopened(recording, tmp_path)
    assert str(opened) == str(recording)
    assert [opened.whatif({"batch.x.size(0)": rows}).verdict for rows in (1, 9)] == ["recompile", "reuse"]
    outcome = opened.probe({"batch.x.size(0)": 1})
    assert (outcome.outcome, outcome.verified, outcome.compiles) == ("ok", True, 1), outcome


def test_a_worker_says_when_a_stand_in_takes_another_path(tmp_path):
    with compdbg.record() as recording:
        torch.compile(lambda x, key: x.sin() if key.startswith("/") else x.cos(), backend="eager")(
            torch.ones(3), str(tmp_path)
        )
    outcome = reopened(recording, tmp_path).probe({"x.size(0)": 5})
    assert (outcome.verified, "traced other ops" in outcome.message) == (False, True), outcome


@pytest.mark.parametrize("values", [False, True])
def test_a_saved_program_names_no_private_module(values, tmp_path):
    model = nn.Linear(3, 3)
    with compdbg.record() as recording:
        model.ours = [recording, compdbg.record, compdbg.Recording, compdbg.api.loading, np.ones(2)]
        torch.compile(model, backend="eager")(torch.ones(2, 3))
    recording.save(tmp_path / "saved.compdbg", values=values)
    pickles = [each for name, each in read(tmp_path / "saved.compdbg").attachments.items() if name[-1].isdigit()]
    strings = {given for each in pickles for _, given, _ in pickletools.genops(each) if type(given) is str}
    assert "SavedCall" in strings
    assert [each for each in strings if each.startswith("compdbg.")] == []


class Eager(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).sin() if self.weight.grad is None else super().forward(x)


def test_a_replayed_step_starts_without_gradients_where_the_program_had_cleared_them():
    model = Eager(4, 4)
    compiled = torch.compile(model, backend="eager")
    with compdbg.record() as recording:
        for rows in (2, 3):
            compiled(torch.ones(rows, 4)).sum().backward()
            model.zero_grad()
    outcome = recording.probe({"x.size(0)": 5})
    assert (outcome.outcome, outcome.verified, outcome.compiles) == ("ok", True, 0)
