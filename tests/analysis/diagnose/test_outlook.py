"""The outlook is held against what torch does with the calls that follow the recording."""

import functools

import pytest
import torch
import transformers
from torch import nn
from torch._dynamo.utils import counters

import compdbg
from tests.analysis.diagnose.causes import false_causes, recording_and_log
from tests.models.architectures import build
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks
eager = functools.partial(torch.compile, backend="eager")
ones = torch.ones


def compiles_in(calls):
    before = counters["stats"]["unique_graphs"]
    calls()
    return counters["stats"]["unique_graphs"] - before


class Counting(nn.Module):
    def forward(self, x):
        return x + self.steps


def counting(number, model=Counting()):  # noqa: B008
    model.steps = number
    return eager(model)(ones(2))


def by_rows(x):
    return sum(x[at] for at in range(len(x)))


def in_blocks(x):
    return sum(block.sum() for block in x.split(4))


def by_parity(x):
    return x + 1 if len(x) % 2 else x - 1


def masked(x, **optional):
    return x * optional["mask"] if len(optional) else x + 1


CALLS = {
    "a counter": (counting, (3, 4, 5), 6),
    "a pinned size": (lambda n: eager(by_rows)(ones(n)), (3, 4, 5, 6), 7),
    "a pinned count": (lambda n: eager(in_blocks)(ones(n)), (6, 10, 14, 18), 22),
    "a longer list": (lambda n: eager(lambda parts: sum(parts) + 1)([ones(2) for _ in range(n)]), (2, 3, 4), 5),
    "another string": (lambda word: eager(lambda x, word: x + len(word))(ones(2), word), ("a", "b", "c"), "d"),
    "a branch with two sides": (lambda n: eager(by_parity)(ones(n)), (3, 5, 6, 8), 9),
    "a size pinned to a new mask": (
        lambda n: eager(masked)(ones(abs(n)), **({"mask": ones(n)} if n > 0 else {})),
        (-3, -4, 5, 6, 7),
        8,
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_keeps_recompiling_only_if_the_next_value_does(name):
    call, recorded, later = CALLS[name]
    with compdbg.record() as recording:
        for value in recorded:
            call(value)

    again = compiles_in(lambda: call(later))
    assert recording.outlook.state == ("growing" if again else "settled")
    assert "will compile again" not in recording.outlook.message


def test_a_size_that_only_a_new_mask_pins_is_not_called_specialized():
    def weighed(x, mask=None):
        return x + 1 if mask is None or len(mask) != len(x) else x * mask

    with compdbg.record() as recording:
        for length, mask in ((3, None), (4, None), (5, ones(5))):
            eager(weighed)(ones(length), mask)

    assert [(finding.kind, finding.expected) for finding in recording.findings] == [("recompile", True)] * 2
    assert compiles_in(lambda: [eager(weighed)(ones(length), ones(length)) for length in (6, 7, 8)]) == 1


def test_a_cause_that_has_gone_quiet_is_said_to_strike_again():
    with compdbg.record() as recording:
        for length in (3, 4, 5, 5, 5, 5):
            eager(by_rows)(ones(length))

    assert recording.outlook.state == "settled"
    assert "A new value of `x.size(0)` will compile again." in recording.outlook.message
    assert compiles_in(lambda: eager(by_rows)(ones(6))) == 1


@pytest.mark.parametrize(("limit", "words"), [(5, "leaves `<lambda>` 2 more compiles"), (3, "used up the recompile")])
def test_what_is_left_of_the_limit_is_what_torch_allows(limit, words):
    compiled = eager(lambda x, word: x + len(word))
    with torch._dynamo.config.patch(recompile_limit=limit):
        with compdbg.record() as recording:
            for word in "abc":
                compiled(ones(2), word)

        assert compiles_in(lambda: [compiled(ones(2), word) for word in "defgh"]) == limit - 3
    assert recording.compiles[-1].compiles_left == limit - 3
    assert words in " ".join(str(recording).split())


def test_functions_under_one_decorator_share_what_is_left():
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)

        return wrapper

    first, second = eager(logged(lambda x: x + 1)), eager(logged(lambda x, word: x + len(word)))
    with compdbg.record() as recording:
        first(ones(2))
        second(ones(2), "a")
        second(ones(2), "b")

    assert recording.compiles[-1].compiles_left == compiles_in(lambda: [second(ones(2), word) for word in "cdefghijk"])


@pytest.mark.slow
@pytest.mark.parametrize("cache", [None, "static"])
def test_generation_for_padded_batches_is_healthy_and_settles(cache):
    model = transformers.GPT2LMHeadModel(build("gpt2").config).eval()
    model.forward = eager(model.forward)

    def reply(rows, length):
        ids, mask = torch.randint(3, 50, (rows, length)), ones(rows, length, dtype=torch.int64)
        mask[1:, :2] = 0
        model.generate(ids, attention_mask=mask, min_new_tokens=4, max_new_tokens=4, cache_implementation=cache)

    with recording_and_log() as (recording, log):
        for rows, length in [(1, 6), (1, 9), (3, 11), (2, 14), (4, 16), (3, 17)]:
            reply(rows, length)

    assert false_causes(recording, log) == []
    assert {finding.expected for finding in recording.findings} == {True}
    assert not any("Pad" in hint for finding in recording.findings for hint in finding.hints)
    assert recording.outlook.state == "settled"
    assert "recompile limit" in recording.outlook.message
    assert compiles_in(lambda: reply(5, 19)) == 0
