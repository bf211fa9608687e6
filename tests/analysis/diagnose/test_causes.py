"""The cause of a recompile is a guard that torch rejected."""

import functools
import gc
import types
import zipfile

import pytest
import torch
import transformers

import compdbg
from tests.analysis.diagnose.causes import false_causes, recording_and_log
from tests.models.architectures import batch, build
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks
eager = functools.partial(torch.compile, backend="eager")


def recompiles(recording):
    return [each for each in recording.findings if each.kind == "recompile"]


def test_a_guard_that_never_failed_is_not_blamed():
    cfg = types.SimpleNamespace(flag=True)
    compiled = eager(lambda x: x * 2 if id(cfg.flag) and cfg.flag else x)
    with recording_and_log() as (recording, log):
        compiled(torch.ones(3))
        compiled(torch.ones(4))

    assert [each.sizes for each in recompiles(recording)] == [{"x.size(0)": 4}]
    assert false_causes(recording, log) == []


@torch.no_grad()
@pytest.mark.slow
def test_t5_recompiles_for_the_length_of_its_input():
    model = build("t5")
    compiled = eager(model)
    with recording_and_log() as (recording, log):
        for length in (11, 19, 26):
            compiled(**batch(model, 3, length))

    assert "input_ids.size(1)" in recompiles(recording)[0].title
    assert false_causes(recording, log) == []


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "new_tokens", "blamed"), [(3, 3, "size(0)"), (2, 9, "cache.layers[0].")])
def test_a_step_of_decoding_is_compared_with_other_such_steps(rows, new_tokens, blamed):
    model = transformers.LlamaForCausalLM(build("llama").config).eval()
    model.forward = eager(model.forward)
    options = {"cache_implementation": "static", "do_sample": False, "min_new_tokens": 3}
    with recording_and_log() as (recording, log):
        model.generate(torch.randint(3, 128, (2, 5)), max_new_tokens=3, **options)
        model.generate(torch.randint(3, 128, (rows, 5)), max_new_tokens=new_tokens, **options)

    later = [each for each in recompiles(recording) if each.call > 3]
    assert later
    assert all(blamed in each.title for each in later)
    assert false_causes(recording, log) == []


def test_the_closest_entry_is_the_one_that_went_through_the_same_code():
    compiled = eager(lambda x, **extra: x + sum(extra.values()), dynamic=False)
    with recording_and_log() as (recording, log):
        compiled(torch.ones(3), a=1)
        compiled(torch.ones(4), a=1, b=2)
        compiled(torch.ones(4), a=1)

    assert (recompiles(recording)[-1].closest, recompiles(recording)[-1].sizes) == ("0/0", {"x.size(0)": 4})
    assert false_causes(recording, log) == []


def test_a_later_frame_with_a_cause_of_its_own_is_a_finding_of_its_own():
    def split(x, counts):
        total, count = x.sum(), counts.tolist()[0]
        torch._dynamo.graph_break()
        return total * count

    with recording_and_log() as (recording, log):
        for length, count in ((3, 7), (4, 9)):
            eager(split)(torch.ones(length), torch.tensor([count]))

    assert [set(each.sizes.values()) for each in recompiles(recording)] == [{9}, {4}]
    assert false_causes(recording, log) == []


def test_words_in_the_users_line_do_not_change_the_cause():
    def choose(x):
        constrained = x.size(0) > 8  # duck sizing, mark_dynamic
        return x + 1 if constrained else x - 1

    def plain(x):
        is_long = x.size(0) > 8
        return x + 1 if is_long else x - 1

    found = []
    for function in (choose, plain):
        with compdbg.record() as recording:
            for size in (4, 9):
                eager(function, dynamic=True)(torch.ones(size))
        found += recompiles(recording)

    assert found[0].source.text == "return x + 1 if constrained else x - 1"
    assert found[0].hints == found[1].hints != ()


def test_an_entry_whose_object_has_died_is_the_cause():
    compiled = eager(lambda x, act: act(x))
    with recording_and_log() as (recording, log):
        for _ in range(2):
            compiled(torch.ones(3), type("Act", (), {"__call__": lambda self, x: x.relu()})())
            gc.collect()

    assert "the class of act is defined anew" in recompiles(recording)[0].title
    assert false_causes(recording, log) == []


def test_a_change_of_torchs_settings_is_named():
    compiled = eager(lambda x: x + 1)
    with recording_and_log() as (recording, log):
        compiled(torch.ones(3))
        with torch.autocast("cpu"):
            compiled(torch.ones(3))

    assert "autocast" in recompiles(recording)[0].title
    assert false_causes(recording, log) == []


@pytest.mark.parametrize("calls", [5, 10])
def test_state_that_grows_with_the_input_is_the_cause_once_the_input_is_symbolic(calls):
    class Positions(torch.nn.Module):
        def forward(self, tokens):
            return tokens.mean(1) + self.table.mean(0)

    model = Positions()
    with recording_and_log() as (recording, log):
        for length in range(3, 3 + calls):
            model.table = torch.nn.Parameter(torch.ones(length, 2))
            eager(model)(torch.ones(1, length, 2))

    for compile in recording.compiles[2:]:
        assert compile.rejections[0].compile == f"0/{int(compile.id[2:]) - 1}"
    assert "self.table" in recording.findings[0].title
    assert false_causes(recording, log) == []


def test_an_object_that_changes_with_the_size_is_the_cause_once_the_size_is_symbolic():
    compiled, kinds = eager(lambda x, item: x * item.scale), [type(name, (), {"scale": 2}) for name in "ABCD"]
    with recording_and_log() as (recording, log):
        for length, kind in enumerate(kinds, 2):
            compiled(torch.ones(length), kind())

    assert [compile.rejections[0].compile for compile in recording.compiles[1:]] == ["0/0", "0/1", "0/2"]
    assert false_causes(recording, log) == []


@pytest.mark.parametrize(
    ("second", "subject", "expected"),
    [
        (lambda f: f({"a": 1}, scale=2, shift=3), "shift was added", True),
        (lambda f: f({"a": 1}), "scale was left out", True),
        (lambda f: f({"a": 1, "b": 2}, scale=2), "terms['b'] was added", False),
        (lambda f: f({"b": 1}, scale=2), "terms['b'] was added and terms['a'] was left out", False),
    ],
)
def test_a_key_that_comes_or_goes_is_named(second, subject, expected):
    compiled = eager(lambda terms, **extra: torch.ones(2) * sum(terms.values()) + sum(extra.values()))
    with recording_and_log() as (recording, log):
        compiled({"a": 1}, scale=2)
        second(compiled)

    (finding,) = recording.findings
    assert (finding.title, finding.expected) == (f"recompile: {subject}, in <lambda>", expected)
    assert false_causes(recording, log) == []


def test_a_key_that_no_source_spells_is_not_saved(tmp_path):
    user, compiled = "".join(reversed("gro.elpmaxe@nna")), eager(lambda table: torch.ones(2) + len(table))
    with compdbg.record() as recording:
        compiled({})
        compiled({user: object()})

    recording.save(tmp_path / "run.compdbg")
    assert user in recording.findings[0].title
    with zipfile.ZipFile(tmp_path / "run.compdbg") as bundle:
        assert not any(user.encode() in bundle.read(name) for name in bundle.namelist())


def test_a_size_in_a_private_attribute_is_named():
    state, compiled = types.SimpleNamespace(), eager(lambda state: state._memory.sum())
    with compdbg.record() as recording:
        for length in (3, 4):
            state._memory = torch.ones(length)
            compiled(state)

    (finding,) = recording.findings
    assert (finding.sizes, finding.expected) == ({"state._memory.size(0)": 4}, True)
