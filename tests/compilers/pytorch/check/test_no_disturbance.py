import contextlib
import gc
import random
import threading
import weakref

import numpy
import pytest
import torch
from torch import nn

import compdbg
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks

HISTORY = []
STEPS = 0


class Busy(nn.Module):
    """Changes every kind of state that it can reach."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
        self.cache = None
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x, seen):
        global STEPS  # noqa: PLW0603
        STEPS += 1
        seen["last"] = x.mul_(2)
        y = self.net(x)
        self.total += y.detach().sum(0)
        self.cache = y if self.cache is None else torch.cat([self.cache.detach(), y])
        HISTORY.append(y.detach())
        return y * random.uniform(1, 2)


def notes(recording):
    return [note for note in recording.run.notes if "eager mode" in note or "compdbg failed" in note]


def train(check):
    global STEPS
    STEPS, HISTORY[:] = 0, []
    torch._dynamo.reset()
    torch.manual_seed(0)
    random.seed(0)
    numpy.random.seed(0)
    model, seen, hooked = Busy(), {}, []
    model.net[0].weight.register_hook(hooked.append)
    optimizer = torch.optim.Adam(model.parameters())
    compiled = torch.compile(model, backend="aot_eager")
    with compdbg.record(check=check) as recording:
        for batch in (3, 5, 5):
            compiled(torch.randn(batch, 4), seen).sum().backward()
            optimizer.step()
    tensors = [*model.state_dict().values(), *(each.grad for each in model.parameters()), *HISTORY, *hooked]
    tensors += [model.cache, seen["last"], torch.get_rng_state()]
    facts = [STEPS, random.random(), numpy.random.rand(), [each._version for each in tensors]]
    return recording, [each.tolist() for each in tensors], facts


def test_weights_buffers_gradients_globals_and_random_state_are_bit_identical():
    plain, *without = train(check=False)
    checked, *with_check = train(check=True)
    assert with_check == without
    assert notes(checked) == []

    def compiles(recording):
        return [(each.id, each.call, [g.text for g in each.guards if g.kind == "shape"]) for each in recording.compiles]

    assert compiles(checked) == compiles(plain)
    assert [(call.number, call.outcome) for call in checked.calls] == [(c.number, c.outcome) for c in plain.calls]
    assert [finding.kind for finding in checked.findings] == [finding.kind for finding in plain.findings]


def test_a_compiled_training_step_updates_the_model_once():
    def run(check):
        torch._dynamo.reset()
        torch.manual_seed(0)
        model = nn.Linear(3, 1)

        def step(x):
            loss = model(x).square().mean()
            loss.backward()
            print("loss", loss.item())
            return loss

        with compdbg.record(check=check) as recording:
            for _ in range(2):
                torch.compile(step, backend="aot_eager")(torch.randn(4, 3))
        return recording, model.weight.grad.tolist()

    recording, gradient = run(check=True)
    assert gradient == run(check=False)[1]
    assert notes(recording) == []
    assert "wrong_result" not in [finding.kind for finding in recording.findings]


def test_what_the_code_prints_appears_once(capsys):
    def chatty(x):
        print("hello")
        return x + 1

    with compdbg.record(check=True) as recording:
        torch.compile(chatty, backend="aot_eager")(torch.ones(2))
    assert capsys.readouterr().out == "hello\n"
    assert notes(recording) == []


def test_an_iterator_is_not_advanced_and_the_note_says_so():
    numbers = iter([1, 2, 3])
    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: x + next(numbers), backend="aot_eager")(torch.ones(2))
    assert list(numbers) == [2, 3]
    assert "`numbers`, an iterator or a file" in notes(recording)[0]


def test_a_tensor_that_cannot_be_replaced_is_not_changed_twice():
    total = torch.zeros(2)

    def accumulate(x, total=total):
        return total.add_(x) * 2

    with compdbg.record(check=True) as recording:
        torch.compile(accumulate, backend="eager")(torch.ones(2))
    assert (total.tolist(), total._version, recording.findings) == ([1, 1], 1, ())
    assert "no copy could be put in its place" in notes(recording)[0]


@pytest.mark.usefixtures("no_disk_cache")
def test_the_users_first_backward_pass_may_still_retain_its_graph():
    x = torch.randn(4, 4, requires_grad=True)
    with compdbg.record(check=True) as recording:
        loss = torch.compile(lambda x: (x @ x).sin().sum())(x)
        loss.backward(retain_graph=True)
        loss.backward()
    assert (recording.findings, notes(recording)) == ((), [])


@pytest.mark.usefixtures("no_disk_cache")
def test_no_backward_graph_is_compiled_that_the_user_did_not_need():
    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: x @ x)(torch.randn(4, 4, requires_grad=True))
    assert not [stage for stage in recording.compiles[0].stages if stage.backward and stage.name == "codegen"]
    assert "because no backward pass ran" in notes(recording)[0]


def test_inputs_that_share_memory_still_do_in_the_copies():
    def shift(a, b):
        a.add_(1)
        return a * b

    base = torch.arange(6.0)
    with compdbg.record(check=True) as recording:
        torch.compile(shift, backend="aot_eager")(base[:4], base[2:])
    assert (recording.findings, notes(recording), base.tolist()) == ((), [], [1, 2, 3, 4, 4, 5])


def test_a_tensor_subclass_is_reported_as_not_compared():
    class Tagged(torch.Tensor):
        pass

    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2).as_subclass(Tagged))
    assert recording.findings == ()
    assert all("tensor subclass" in note for note in notes(recording))
    assert notes(recording)


def test_a_call_from_another_thread_is_compared_as_a_whole():
    compiled = torch.compile(lambda x: x + 1, backend="aot_eager")
    with compdbg.record(check=True) as recording:
        thread = threading.Thread(target=compiled, args=(torch.ones(2),))
        thread.start()
        thread.join()
    assert (notes(recording), recording.run.compared) == ([], 1)


def test_a_long_run_says_how_many_calls_were_compared():
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    with compdbg.record(check=True) as recording:
        for _ in range(100):
            compiled(torch.ones(2))
    assert notes(recording)[0].startswith("18 of 100 calls were compared")


def test_the_recording_keeps_no_tensor_alive():
    x = torch.ones(3, requires_grad=True)
    with compdbg.record(check=True) as recording:
        result = torch.compile(lambda x: x.sin(), backend="aot_eager")(x)
    alive = [weakref.ref(x), weakref.ref(result)]
    del x, result
    gc.collect()
    assert [each() for each in alive] == [None, None]
    assert len(recording.calls) == 1


def test_an_error_of_the_users_stands():
    with contextlib.ExitStack() as stack:
        recording = stack.enter_context(compdbg.record(check=True))
        with pytest.raises(IndexError):
            torch.compile(lambda x, i: x[i], backend="eager")(torch.ones(2), torch.tensor([5]))
    assert [finding.kind for finding in recording.findings] == ["error"]


@pytest.mark.parametrize(("check", "summary"), [(True, "3 calls (3 compared with eager mode), "), (False, "3 calls, ")])
def test_the_report_says_how_many_calls_were_compared(check, summary):
    compiled = torch.compile(lambda x: x.sin(), backend="aot_eager")
    with compdbg.record(check=check) as recording:
        for _ in range(3):
            compiled(torch.ones(2))
    assert summary in str(recording)
