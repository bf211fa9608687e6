"""Observing changes nothing, and a fault of ours never hides the user's."""

import inspect
import re
import sys

import pytest
import torch
from torch import nn
from torch._C._dynamo.eval_frame import _debug_get_cache_entry_list
from torch._inductor import codecache
from torch._inductor.utils import run_and_get_code

import compdbg
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.record import compile_hooks, inductor_hooks, recorder
from compdbg.compilers.pytorch.record.calls import bindings, frame_locals, observer
from tests.support import needs_all_hooks, program, torch_is

get_bytecode_debugger_callback = getattr(torch._C._dynamo.eval_frame, "get_bytecode_debugger_callback", lambda: None)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(6, 8), nn.BatchNorm1d(8)

    def forward(self, x, k, unused):
        hidden = nn.functional.dropout(self.norm(self.linear(x)), 0.5)
        torch._dynamo.graph_break()
        return hidden[: x.size(0) - k].sum() + unused


def train(backend):
    """All that torch makes of two training steps, and all that the user gets from them."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    model = Block()
    compiled = torch.compile(model, backend=backend, dynamic=True)
    losses = [compiled(torch.randn(rows, 6), 2, 3) for rows in (9, 10)]
    sum(losses).backward()
    codes = [code() for code in torch._dynamo.convert_frame.input_codes.seen]
    entries = [entry for code in codes for entry in _debug_get_cache_entry_list(code)]
    tensors = [
        *losses,
        *model.state_dict().values(),
        *(each.grad for each in model.parameters()),
        torch.get_rng_state(),
    ]
    guards = [re.sub(r"Guard latency.*|\d{9,}", "", str(entry.guard_manager)) for entry in entries]
    return {"guards": guards, "tensors": [tensor.tolist() for tensor in tensors]}


def test_recording_changes_no_guard_code_or_result(no_disk_cache):
    def run():
        made, code = run_and_get_code(train, "inductor")
        # Graphs are numbered through the life of the process.
        return made | {"code": [re.sub(r"# AOT ID.*", "", each) for each in code]}

    plain = run()
    with compdbg.record() as recording:
        recorded = run()

    assert len(plain["code"]) == 4
    assert len(plain["guards"]) == len(recording.compiles) == 2
    assert recorded == plain


def test_recording_changes_no_cache_key(monkeypatch):
    keys = []
    real = codecache.compiled_fx_graph_hash

    def noting(*args, **kwargs):
        key, lines = real(*args, **kwargs)
        keys.append(key)
        return key, lines

    monkeypatch.setattr(codecache, "compiled_fx_graph_hash", noting)
    with torch._functorch.config.patch(enable_autograd_cache=False):
        train("inductor")
        plain, keys[:] = list(keys), []
        with compdbg.record():
            train("inductor")
    assert keys == plain != []

    train("inductor")
    hits = torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]
    with compdbg.record():
        train("inductor")
    assert torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"] == hits + 2


def test_a_hook_that_runs_within_a_compiled_call_is_not_compiled():
    model = nn.Linear(3, 1)

    def step(x):
        loss = model(x).sum()
        loss.backward()
        return loss * 2

    def frames():
        torch._dynamo.reset()
        torch.compile(step, backend="eager")(torch.ones(4, 3))
        seen = [code() for code in torch._dynamo.convert_frame.input_codes.seen]
        return [code.co_name for code in seen if _debug_get_cache_entry_list(code)]

    plain = frames()
    with compdbg.record() as recording:
        assert frames() == plain

    assert [finding.source.text for finding in recording.findings] == ["loss.backward()"]


def test_none_of_the_users_code_runs_on_our_account():
    touched = []

    class Watched:
        def __init__(self):
            self.scale = 2

        def __repr__(self):
            touched.append("repr")
            return "Watched"

        @property
        def size(self):
            touched.append("property")

    class Counting(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            touched.append(function)
            return super().__torch_function__(function, types, args, kwargs or {})

    compiled = torch.compile(lambda x, options, spare: x * options.scale, backend="eager")
    arguments = torch.ones(2), Watched(), torch.ones(2).as_subclass(Counting)
    compiled(*arguments)
    touched.clear()
    with compdbg.record() as recording:
        compiled(*arguments)
    str(recording)

    assert touched == []


def functions_of_torch():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("torch.")]
    owners = [*modules, *(each for module in modules for each in vars(module).values() if type(each) is type)]
    return {
        (id(owner), name): each
        for owner in owners
        for name, each in vars(owner).items()
        if type(each).__name__ == "function"
    }


@pytest.mark.parametrize("fails", [False, True])
def test_every_hook_is_gone_afterwards(fails):
    with compdbg.record():
        train("aot_eager")
    before = functions_of_torch()

    with pytest.raises(ZeroDivisionError) if fails else torch.enable_grad(), compdbg.record():
        assert functions_of_torch() != before
        train("aot_eager")
        _ = 1 / (not fails)

    assert functions_of_torch() == before
    assert (get_bytecode_debugger_callback(), sys.getprofile()) == (None, None)


def test_the_users_own_profiler_stays_on():
    def profile(frame, event, argument):
        return None

    compiled = torch.compile(lambda x: x + 1, backend="eager")
    compiled(torch.ones(2))
    with compdbg.record() as recording:
        sys.setprofile(profile)
        try:
            compiled(torch.ones(2))
            assert sys.getprofile() is profile
        finally:
            sys.setprofile(None)

    # Up to torch 2.10 a profile function is the only way to see a frame start.
    assert recording.whatif({"x": (3,)}).verdict == ("unknown" if torch_is("2.8", "2.10") else "recompile")


def hooks_of(*classes):
    """Every method that torch's code can reach, apart from the ones that only put the hooks in."""
    skipped = {"install", "watch_calls", "note", "start", "stop", "snapshot", "error_escaped", "event"}
    skipped |= {"_on_start", "_on_switch", "_announced", "_attach", "_detach"}
    return [
        pytest.param(owner, name, id=f"{owner.__name__}.{name}")
        for owner in classes
        for name, value in vars(owner).items()
        if inspect.isfunction(value) and name not in skipped and not name.startswith("__") and name != "_tell"
    ]


def broken(*args, **kwargs):
    raise RuntimeError("planted fault")


@pytest.fixture(scope="module")
def healthy():
    return train("aot_eager")


@pytest.mark.parametrize(
    ("owner", "name"),
    hooks_of(observer.Observer, frame_locals.Peek, bindings.Linker, compile_hooks.CompileHooks, recorder.Recorder),
)
def test_a_fault_in_a_hook_leaves_the_program_as_it_was(owner, name, healthy, monkeypatch):
    calls = []
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: calls.append(name) or broken())
    with compdbg.record() as recording:
        assert train("aot_eager") == healthy

    assert ("planted fault" in " ".join(recording.run.notes)) == bool(calls)
    assert (get_bytecode_debugger_callback(), sys.getprofile()) == (None, None)


@pytest.mark.parametrize(
    ("owner", "name"),
    [*hooks_of(inductor_hooks.InductorHooks), (compile_hooks, "compile_failure"), (compile_hooks, "note_decision")],
)
@pytest.mark.slow
def test_a_fault_in_a_hook_leaves_the_users_error_as_it_was(owner, name, monkeypatch, no_disk_cache):
    monkeypatch.setattr(owner, name, broken)
    with program("area_upsample") as run, pytest.raises(torch._inductor.exc.InductorError) as caught, compdbg.record():
        torch.compile(lambda x: x + 41)(torch.ones(3))
        run()

    assert "cannot determine truth value of Relational" in str(caught.value)
    assert "planted fault" not in str(caught.getrepr(style="short"))


@needs_all_hooks
def test_a_hook_that_torch_lacks_costs_one_view(monkeypatch):
    for name in ("JOINT_GRAPH", "FORWARD_GRAPH", "BACKWARD_GRAPH"):
        monkeypatch.setattr(targets, name, "torch._functorch.moved_away:compile")
    with compdbg.record() as recording:
        train("aot_eager")

    assert "so the recording lacks AOTAutograd's graphs" in " ".join(recording.run.notes)
    assert recording.whatif({"x": (11, 6)}).verdict == "reuse"


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_traced_module_keeps_its_forward(is_lazy):
    traced = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.ReLU()))
    traced = torch.fx._lazy_graph_module._LazyGraphModule.from_graphmodule(traced) if is_lazy else traced
    forward = type(traced).forward
    with compdbg.record() as recording:
        torch.compile(lambda x, held: x + 1, backend="eager")(torch.ones(2), traced)

    assert type(traced).forward is forward
    assert recording.probe({"x.size(0)": 3}).outcome == "ok"
