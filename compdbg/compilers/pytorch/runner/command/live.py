"""Asks a worker's job within the real program, which runs again up to the last recorded call that the job needs.

The program never gets to make that call. The job's calls are made in its place, in its thread and with the real model.
The other ranks make each call along with the one that was asked, since a collective needs them all.
"""

import contextlib
import copy
import os
import pickle
import pkgutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import torch

from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.command.command import Command
from compdbg.compilers.pytorch.runner.command.participant import Participant, Role
from compdbg.compilers.pytorch.runner.command.rerunning import run_again
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.compilers.pytorch.runner.copy.arguments import Factory
from compdbg.compilers.pytorch.runner.copy.keeper import saved_call
from compdbg.compilers.pytorch.runner.copy.program import About, Program
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.tasks.question import Answer, LiveJob
from compdbg.compilers.pytorch.runner.worker import isolation
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.process import serving

_FOLLOWS = ".follows"
_POLL_SECONDS = 0.05


def ask(session: None, command: Command, question: LiveJob) -> Answer:
    """A job."""
    ran = run_again(command, _Asking(question), command.texts, command.texts)
    if answer := next(filter(None, (part.value for part in ran.parts)), None):
        return answer  # type: ignore[no-any-return]
    ending = f"it raises {ran.error}" if ran.error else "it ends"
    raise RuntimeError(f"when the program runs again, {ending} before call {question.last.number}")


class _RealCalls:
    """In the place of a copy's loader, it has the calls as the program made them."""

    def __init__(self) -> None:
        self._saved: dict[int, SavedCall] = {}

    def keep(self, number: int, call: LiveCall) -> None:
        self._saved[number] = _fresh(saved_call(call, None))

    def call(self, number: int) -> SavedCall:
        return _fresh(self._saved.get(number) or self._saved[max(self._saved)])

    def holders(self) -> list[Any]:
        return []


def _fresh(call: SavedCall) -> SavedCall:
    """With arguments of its own, apart from modules and weights."""
    known: dict[int, Any] = {id(each): each for each in call.arguments.values() if isinstance(each, torch.nn.Module)}
    with torch.no_grad():
        for tensor in tensors_in(call.arguments):
            if id(tensor) not in known:
                known[id(tensor)] = tensor if isinstance(tensor, torch.nn.Parameter) else _own(tensor)
    arguments = dict(call.arguments)
    for name, value in arguments.items():
        # What cannot be copied, as a lock, is shared.
        with contextlib.suppress(Exception):
            arguments[name] = copy.deepcopy(value, known)
    return replace(call, arguments=arguments, options=dict(call.options), modes=copy.copy(call.modes))


def _own(tensor: Any) -> Any:
    with torch.inference_mode(tensor.is_inference()):
        own = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    vars(own).update(vars(tensor))
    return own


class _Leading(Session):
    """Tells the other ranks of each pass before it makes it."""

    followers: Sequence[BinaryIO] = ()

    def prepare(self, step: Step, factories: Mapping[str, Factory] | None = None) -> SavedCall:
        self._step = replace(step, expected=None)
        return super().prepare(step, factories)

    def function(self, call: SavedCall, eager: bool) -> Callable[..., Any]:
        own = super().function(call, eager)

        def together(*args: Any, **kwargs: Any) -> Any:
            self._announce((self._step, eager))
            return own(*args, **kwargs)

        return together if self.followers else own

    def backward(self, outputs: Sequence[Any], gradients: Sequence[Any], retain: bool = False) -> None:
        self._announce(None)
        super().backward(outputs, gradients, retain)

    def _announce(self, news: tuple[Step, bool] | None) -> None:
        for follower in self.followers:
            follower.write(pickle.dumps(news))


class _Asking(Role, Watcher):
    waits_for_recording = True

    def __init__(self, question: LiveJob) -> None:
        self._question = question
        self._answer: Answer | Exception | None = None

    def record(self, participant: Participant, first: Sequence[Watcher]) -> Recorder:
        self._participant, self._calls, self._has_arrived = participant, _RealCalls(), False
        self._session = self._new_session()
        return self._session.record([*first, self])

    def call_started(self, number: int, call: LiveCall) -> None:
        steps = self._question.steps
        if self._has_arrived:
            return
        if any(number in (step.template, step.number) for step in steps):
            self._calls.keep(number, call)
        if number == self._question.last.number and (self._participant.is_lead or _other_ranks()):
            self._has_arrived = True
            self._take_over()

    def end(self, participant: Participant, error: str | None) -> Answer | None:
        if isinstance(self._answer, Exception):
            raise self._answer
        return self._answer

    def _new_session(self) -> _Leading:
        return _Leading(Program(About(check=self._question.check)), self._question.steps, self._calls)

    def _take_over(self) -> None:
        recorder, folder = self._session.record(), self._participant.folder
        recorder.calls.count -= 1
        if stopper := self._participant.stopper:
            stopper.stand_down()
        # A script that records itself need not hear of these calls.
        assert recorder.observer is not None
        recorder.observer.listeners, recorder.observer.thread.call = [recorder], None
        if not self._participant.is_lead:
            _follow(self._session, folder / f"{os.getpid()}{_FOLLOWS}")
            threading.Event().wait()
        try:
            self._answer = self._answered(list(_followers(folder)))
        except Exception as error:
            self._answer = error
        self._participant.end_program()

    def _answered(self, followers: Sequence[BinaryIO]) -> Answer:
        question, session = self._question, self._session
        last = question.last
        session.followers = followers

        def start_over() -> _Leading:
            session.record().stop()
            isolation.forget_compiles()
            (new := self._new_session()).followers = followers
            return new

        if last.crashed:
            doubt: str | None = f"call {last.number}, which killed the process, was not made again"
        else:
            made = [*(step for step in question.steps if 0 < step.number < last.number), last]
            doubts = session.doubts_about(made, [*(step.number for step in made[:-1]), session.make(last)])
            # A program may draw other batches each time. Its real model can still be given the recorded sizes.
            doubt = (session := start_over()).replay(question.steps) if any(doubts) else None
        if not question.replayed:
            session = start_over()
        job = pkgutil.resolve_name(question.job) if isinstance(question.job, str) else question.job
        return Answer(job(session, *question.arguments), doubt, str(torch.__version__))


def _other_ranks() -> int:
    is_in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() - 1 if is_in_group else 0


def _followers(folder: Path) -> Iterator[BinaryIO]:
    while len(pipes := list(folder.glob(f"*{_FOLLOWS}"))) < _other_ranks():
        time.sleep(_POLL_SECONDS)
    return (pipe.open("wb", buffering=0) for pipe in pipes)


def _follow(session: Session, pipe: Path) -> None:
    """A pass that fails here fails for the lead too, which reports it."""
    session.record().stop()
    os.mkfifo(pipe)
    prepared: tuple[Step, SavedCall] | None = None
    result = None
    with pipe.open("rb") as orders, contextlib.suppress(EOFError):
        while True:
            news = pickle.load(orders)
            serving.tell(None)
            try:
                if news is None:
                    outputs = samples.differentiable(tensors_in(result))
                    session.backward(outputs, samples.gradients_for(outputs))
                    continue
                step, eager = news
                prepared = prepared if prepared and prepared[0] == step else (step, session.prepare(step))
                result = session.invoke(prepared[1], eager=eager)
            except Exception:
                result = None
