"""The rest of the program goes on while a call is compared. It loses nothing, and causes no false finding."""

import contextlib
import logging
import random
import signal
import sys
import threading
import time
import warnings

import numpy
import pytest
import torch
from torch import nn

import compdbg
from compdbg.compilers.pytorch.check import sandbox
from compdbg.process import clones
from tests.support import needs_all_hooks

pytestmark = [needs_all_hooks, pytest.mark.skipif(bool(sandbox.no_clone()), reason="the process cannot be cloned")]

SERVED = {"requests": 0}


@pytest.fixture
def no_clones(monkeypatch):
    """As on a GPU, or on macOS."""
    monkeypatch.setattr(clones, "can_clone", lambda: False)


@pytest.fixture(params=["in a clone", "in the process"])
def anywhere(request):
    if request.param == "in the process":
        request.getfixturevalue("no_clones")


@contextlib.contextmanager
def meanwhile(step):
    done = threading.Event()

    def loop():
        while not done.wait(0.0005):
            step()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def gaps(recording):
    return " ".join(note for note in recording.run.notes if "eager mode" in note or "compdbg failed" in note)


def process_wide():
    stance = torch._dynamo.eval_frame._stance.stance
    return sys.stdout, sys.stderr, logging.root.manager.disable, warnings.showwarning, stance


@pytest.mark.usefixtures("anywhere")
def test_a_thread_keeps_its_writes_its_random_numbers_and_its_view_of_the_process():
    scorer, ticks, drawn, seen = nn.Linear(4, 2), [], [], set()
    scorer.ticks = ticks
    weight = scorer.weight

    def serve(x):
        return scorer(x).tanh() * len(SERVED)

    def draw():
        return random.random(), numpy.random.rand(), torch.rand(1).item()

    def seed():
        for seeder in (random.seed, numpy.random.seed, torch.manual_seed):
            seeder(3)

    def tick():
        SERVED["requests"] += 1
        scorer.ticks.append(None)
        drawn.append(draw())
        seen.add((*process_wide(), scorer.weight is weight))

    compiled = torch.compile(serve, backend="aot_eager")
    with compdbg.record(check=True) as recording:
        # A compile winds the generators back, with us or without.
        compiled(torch.ones(3, 4)).sum().backward()
        SERVED["requests"] = 0
        seed()
        with meanwhile(tick):
            for _ in range(4):
                compiled(torch.ones(3, 4)).sum().backward()
    seed()
    assert drawn == [draw() for _ in drawn]
    assert SERVED["requests"] == len(ticks) == len(drawn) > 0
    assert seen == {(*process_wide(), True)}
    assert (recording.findings, recording.run.compared) == ((), 5)


@pytest.mark.parametrize("change", ["number", "tensor", "bystander"])
def test_what_another_thread_changes_during_a_call_is_no_wrong_result(change):
    knobs = {"gain": 2, "offset": torch.zeros(3), "staging": torch.zeros(3)}
    changes = {
        "number": lambda: knobs.update(gain=5),
        "tensor": lambda: knobs["offset"].add_(7),
        "bystander": lambda: knobs["staging"].add_(7),
    }
    pending = [changes[change]]

    def racing(graph, inputs):
        """The thread gets its turn between the call's two graphs."""

        def run(*arguments):
            if pending:
                thread = threading.Thread(target=pending.pop())
                thread.start()
                thread.join()
            return graph(*arguments)

        return run

    def mix(x):
        x = x.cos()
        torch._dynamo.graph_break()
        return x * knobs["gain"] + knobs["offset"]

    compiled = torch.compile(mix, backend=racing)
    with compdbg.record(check=True) as recording:
        compiled(torch.ones(3))
    assert [finding.kind for finding in recording.findings if finding.kind != "graph_break"] == []
    assert "changed during the call" in gaps(recording)


def test_a_fault_of_tracing_is_found_beside_a_busy_thread_in_a_call_that_changes_its_state():
    class Meter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))
            self.queue = []

        def forward(self, x):
            self.total += x
            return self.total * (2 if torch.compiler.is_compiling() else 3)

    meter = Meter()
    compiled = torch.compile(meter, backend="eager")
    with compdbg.record(check=True) as recording, meanwhile(lambda: meter.queue.append(0)):
        compiled(torch.ones(2))
    assert [(finding.kind, finding.stage) for finding in recording.findings] == [("wrong_result", "trace")]
    assert meter.total.tolist() == [1, 1]


def test_the_users_backend_and_what_it_returns_are_not_seen_to_run_again():
    compiles, runs = [], []

    def doubling(graph, inputs):
        compiles.append(random.random())
        return lambda *arguments: runs.append(None) or [2 * value for value in graph(*arguments)]

    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: x.sin().exp(), backend=doubling)(torch.ones(2))
    assert [(finding.kind, finding.op) for finding in recording.findings] == [("wrong_result", "aten.sin.default")]
    assert (len(compiles), len(runs)) == (1, 1)


def test_a_mapped_file_that_the_call_changes_is_changed_once(tmp_path):
    counts = numpy.memmap(tmp_path / "counts", numpy.float32, "w+", shape=(2,))
    shared = torch.from_numpy(counts)

    def count(x):
        return shared.add_(x) + torch.compiler.is_compiling()

    with compdbg.record(check=True) as recording:
        torch.compile(count, backend="eager")(torch.ones(2))
    assert [finding.kind for finding in recording.findings] == ["wrong_result"]
    assert numpy.fromfile(tmp_path / "counts", numpy.float32).tolist() == [1, 1]


def test_a_lock_that_another_thread_holds_costs_a_note(monkeypatch):
    monkeypatch.setattr(clones, "STALL_SECONDS", 0.3)
    lock = threading.Lock()

    def lookup(x):
        if not torch.compiler.is_compiling():
            lock.acquire()
        return x + 1

    with lock, compdbg.record(check=True) as recording:
        for _ in range(3):
            torch.compile(lookup, backend="eager")(torch.ones(2))
    assert (recording.findings, recording.run.compared) == ((), 0)
    assert "such as a lock" in gaps(recording)
    assert "gave no answer" in gaps(recording)


def test_what_a_signal_handler_raises_during_the_comparison_reaches_the_program(monkeypatch):
    def deadline(number, frame):
        raise TimeoutError

    def slow(x):
        if not torch.compiler.is_compiling():
            time.sleep(600)
        return x + 1

    monkeypatch.setattr(clones, "_progress", lambda pid: signal.raise_signal(signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, deadline)
    try:
        with compdbg.record(check=True), pytest.raises(TimeoutError):
            torch.compile(slow, backend="eager")(torch.ones(2))
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_kernels_on_several_threads_run_in_a_clone():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with compdbg.record(check=True) as recording:
            torch.compile(lambda x: x.exp().sum(0), backend="aot_eager")(torch.rand(400, 400))
    finally:
        torch.set_num_threads(threads)
    assert (gaps(recording), recording.run.compared) == ("", 1)


@pytest.mark.usefixtures("no_clones", "no_disk_cache")
def test_without_a_clone_a_wrong_graph_is_still_found():
    table = {torch.ops.aten.lgamma.default: torch.log}
    backend = torch._dynamo.backends.common.aot_autograd(fw_compiler=lambda graph, _: graph, decompositions=table)
    backend.__name__ = "aot_eager"
    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: x.lgamma(), backend=backend)(torch.rand(5))
    assert [(finding.kind, finding.stage) for finding in recording.findings] == [("wrong_result", "aot")]
    assert "op behind a wrong result was not found" in " ".join(recording.run.notes)


LOOKUPS = []


@torch.library.custom_op("concurrency::looked_up", mutates_args=())
def looked_up(x: torch.Tensor) -> torch.Tensor:
    LOOKUPS.append(None)
    return x.clone()


looked_up.register_fake(torch.empty_like)


def math_attention(x):
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        return nn.functional.scaled_dot_product_attention(x, x, x)


@pytest.mark.usefixtures("no_clones")
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: nn.functional.dropout(x, 0.5), "draws random numbers"),
        (lambda x: looked_up(x) + 1, "may change your objects"),
        (math_attention, "a setting of the whole process"),
        (lambda x: nn.functional.scaled_dot_product_attention(x, x, x), None),
    ],
)
def test_without_a_clone_a_graph_that_could_write_is_not_run_again(function, reason):
    def run(check):
        torch._dynamo.reset()
        torch.manual_seed(0)
        LOOKUPS.clear()
        with compdbg.record(check=check) as recording:
            torch.compile(function, backend="aot_eager")(torch.ones(1, 1, 4, 4))
        return recording, (torch.rand(1).item(), len(LOOKUPS))

    recording, traces = run(check=True)
    assert traces == run(check=False)[1]
    assert (recording.findings, recording.run.compared) == ((), 0 if reason else 1)
    assert reason is None or reason in gaps(recording)
