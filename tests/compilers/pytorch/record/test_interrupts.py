"""An interrupt that lands in our code reaches the program as it is, and the recording goes on afterwards."""

import contextlib
import functools
import itertools
import signal
import socket
import sys
import threading
from pathlib import Path

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.record.calls import observer
from tests.support import needs_all_hooks

OURS = str(Path(compdbg.__file__).parent)


@contextlib.contextmanager
def signal_at(count, handler):
    """Sends a signal as the `count`th of our functions starts, which is where Python runs its handlers."""
    numbers, sent = itertools.count(), []

    def trace(frame, event, argument):
        if frame.f_code.co_filename.startswith(OURS) and next(numbers) == count:
            sent.append(frame.f_code.co_name)
            signal.raise_signal(signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, handler)
    sys.settrace(trace)
    try:
        yield sent
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGUSR1, before)


def time_out(number, frame):
    del number, frame
    raise TimeoutError


def time_out_once(*given):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError


def two_frames(x):
    y = x.sin()
    torch._dynamo.graph_break()
    return y + 1


@pytest.mark.parametrize(
    ("handler", "raised"),
    [
        (signal.default_int_handler, KeyboardInterrupt),
        (functools.partial(time_out), TimeoutError),
        (time_out_once, TimeoutError),
    ],
)
def test_an_interrupt_anywhere_in_a_call_is_raised_and_later_calls_are_recorded(handler, raised):
    compiled, x = torch.compile(two_frames, backend="eager"), torch.ones(3)
    with compdbg.record() as recording:
        compiled(x)
        compiled(x)
        for count in itertools.count():
            caught = False
            with signal_at(count, handler) as sent:
                try:
                    compiled(x)
                except raised:
                    caught = True
            assert caught == bool(sent), sent
            if not sent:
                break
            before = recording.run.call_count
            assert compiled(x).equal(x.sin() + 1)
            assert recording.run.call_count == before + 1, sent
        compiled(torch.ones(5))

    assert count > 20
    assert [finding.title for finding in recording.findings if finding.kind != "graph_break"] == [
        "2 recompiles: x.size(0) changed, in two_frames"
    ]
    assert not [note for note in recording.run.notes if "compdbg failed" in note]


@pytest.mark.parametrize("count", [0, 5, 20, 40, 60, 100])
def test_an_interrupt_while_a_recording_starts_leaves_no_hook(count):
    with compdbg.record():
        pass
    original = torch._dynamo.convert_frame._compile
    with signal_at(count, signal.default_int_handler) as sent, pytest.raises(KeyboardInterrupt), compdbg.record():
        pass

    assert sent
    assert torch._dynamo.convert_frame._compile is original
    with compdbg.record() as recording:
        torch.compile(two_frames, backend="eager")(torch.ones(2))
    assert len(recording.compiles) == 2


def test_calls_are_recorded_after_an_interrupt_in_the_hook_that_starts_a_compile(monkeypatch):
    def interrupted(self, stage, backward=False):
        monkeypatch.undo()
        raise KeyboardInterrupt

    compiled = torch.compile(lambda x: x + 1, backend="eager")
    with compdbg.record() as recording:
        monkeypatch.setattr("compdbg.compilers.pytorch.facts.stage_log.StageLog.enter", interrupted)
        with pytest.raises(KeyboardInterrupt):
            compiled(torch.ones(2))
        compiled(torch.ones(2))

    assert [call.outcome for call in recording.calls] == ["unfinished", "compile"]


@needs_all_hooks
def test_ctrl_c_is_not_lost_in_a_guard_of_torch():
    def trace(frame, event, argument):
        if frame.f_code.co_name == "top_saved_tensors_hooks":
            signal.raise_signal(signal.SIGINT)

    compiled, x = torch.compile(lambda x: x + 1, backend="eager"), torch.ones(2)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with compdbg.record():
        compiled(x)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        sys.settrace(trace)
        try:
            with pytest.raises(KeyboardInterrupt):
                compiled(x)
        finally:
            sys.settrace(None)
            signal.signal(signal.SIGINT, before)

    assert signal.set_wakeup_fd(-1) == -1


def test_the_programs_own_wakeup_socket_stays():
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    with reader, writer:
        with compdbg.record():
            signal.set_wakeup_fd(writer.fileno())
        with compdbg.record():
            assert signal.set_wakeup_fd(writer.fileno()) == writer.fileno()
        assert signal.set_wakeup_fd(-1) == writer.fileno()


def test_calls_are_recorded_after_a_mistyped_stance():
    compiled = torch.compile(lambda x: x + 1, backend="eager")
    with compdbg.record() as recording:
        with pytest.raises(RuntimeError, match="stance"), torch.compiler.set_stance("fail_on_recompiles"):
            compiled(torch.ones(3))
        compiled(torch.ones(4))
        compiled(torch.ones(5))

    assert [call.outcome for call in recording.calls] == ["error", "compile", "compile"]


def test_threads_and_handlers_may_call_compiled_code_while_a_frame_is_announced(monkeypatch):
    inner, outer = torch.compile(lambda x: x * 2, backend="eager"), torch.compile(lambda x: x + 1, backend="eager")
    x, results, real = torch.ones(2), [], observer.Observer._frame_starts
    inner(x), outer(x)

    def busy(self, call, code):
        monkeypatch.undo()
        thread = threading.Thread(target=lambda: results.append(inner(x).tolist()))
        thread.start()
        thread.join()
        results.append(inner(x).tolist())
        real(self, call, code)

    with compdbg.record() as recording:
        monkeypatch.setattr(observer.Observer, "_frame_starts", busy)
        assert outer(x).tolist() == [2, 2]

    assert results == [[2, 2], [2, 2]]
    assert [call.outcome for call in recording.calls] == ["reuse", "reuse"]
