"""Gives the check's work a place from which it cannot write to the program.

That is a clone of the process, whose objects, generators and settings are all ours. So is a worker, which holds only a
copy of the program. Elsewhere the work gets a thread, and `sharing.py` keeps it to what writes nothing.
"""

from __future__ import annotations

import contextlib
import contextvars
import io
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch

from compdbg.compilers.pytorch.check import loans
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.internals import backend, devices
from compdbg.compilers.pytorch.internals.dynamo import convert_frame
from compdbg.compilers.pytorch.internals.hooks import Hooks, describe
from compdbg.process import clones, confinement

COMPILING_SECONDS = 1200.0
_LOCK_SECONDS = 10
_MAX_FAILURES = 2
"""After this many clones in a row have hung or died at one task, the program is not kept waiting for another."""
_ours = contextvars.ContextVar("the process is the check's own", default=False)

T = TypeVar("T")
_Answer = tuple[str | None, Any, list[int]]
"""Why the work failed, what it returned, and the loans that did not hold."""


def owns_process() -> bool:
    """Whether the running work may change anything in this process."""
    return _ours.get()


def no_clone() -> str | None:
    """Why this process cannot be cloned, if so."""
    if not clones.can_clone():
        return "a process cannot be copied on this system"
    if torch.cuda.is_available():
        # Any compile initializes CUDA, even for a program that stays on the CPU.
        in_use = torch.cuda.is_initialized() and any(map(torch.cuda.memory_reserved, range(torch.cuda.device_count())))
    else:
        in_use = torch.accelerator.is_available()
    return "a process that uses a GPU cannot be copied" if in_use else None


class Sandbox:
    def __init__(self, disposable: bool) -> None:
        """A `disposable` process holds nothing of the user's."""
        self.disposable = disposable
        self.hooks: list[Hooks] = []
        """Those that must not watch a clone."""
        self._failures: Counter[Hashable] = Counter()

    def require_own_process(self) -> None:
        if not self.disposable and (reason := no_clone()):
            raise Uncomparable(f"that takes a copy of the process, and {reason}; a probe does it in a worker")

    def run(self, work: Callable[[], T], task: Hashable, seconds: float, may_share: bool = False) -> T:
        """`work` returns plain data, and all else that it does may be lost. With `may_share`, a thread will do."""
        if self.disposable:
            return _owning(work)
        if may_share and no_clone():
            return _in_thread(work)
        self.require_own_process()
        if self._failures[task] >= _MAX_FAILURES:
            raise Uncomparable("the copies of the process in which that was tried before gave no answer")
        reason, answer, broken = self._cloned(work, task, seconds)
        while broken:
            loans.rescue(broken)
            reason, answer, broken = self._cloned(work, task, seconds)
        if reason is not None:
            raise Uncomparable(reason)
        return answer  # type: ignore[no-any-return]

    def _cloned(self, work: Callable[[], Any], task: Hashable, seconds: float) -> _Answer:
        try:
            # A thread that is drawing random numbers holds the generator's lock, for which reading it waits.
            answer = clones.run_in_clone(
                partial(self._in_clone, work), seconds, _between_compiles, [torch.default_generator.get_state]
            )
        except clones.CloneError as error:
            self._failures[task] += 1
            raise Uncomparable(f"the copy of the process in which that was tried {error}") from None
        del self._failures[task]
        return answer

    def _in_clone(self, work: Callable[[], Any]) -> _Answer:
        for hooks in self.hooks:
            hooks.active = False
        backend.build_without_a_pool()
        # `effects.py` sees only Python. This also stops an op in C++ that opens a file by itself.
        confinement.refuse_writes(but=_caches())
        with contextlib.suppress(KeyError, AttributeError):
            # A thread lets go of this lock only once it has the GIL again.
            sys.modules["numpy.random"].mtrand._rand._bit_generator.lock._at_fork_reinit()
        devices.disown_cuda()
        with loans.in_clone() as broken:
            try:
                reason, answer = None, _owning(work)
            except Exception as error:
                reason, answer = reason_of(error), None
        return reason, answer, broken


def _caches() -> list[str]:
    """Inductor keeps its precompiled headers in the default folder, whichever it is given."""
    folders = backend.cache_folders()
    for folder in folders:
        os.makedirs(folder, exist_ok=True)
    return folders


def reason_of(error: Exception) -> str:
    """It completes "... because"."""
    return str(error) if isinstance(error, Uncomparable) else f"the attempt raised {describe(error)}"


@contextlib.contextmanager
def _between_compiles() -> Iterator[None]:
    """A compile patches torch for all threads, and a clone that was made meanwhile would keep the patches."""
    if not convert_frame.compile_lock.acquire(timeout=_LOCK_SECONDS):
        raise Uncomparable("another thread was compiling")
    try:
        yield
    finally:
        convert_frame.compile_lock.release()


def _in_thread(work: Callable[[], T]) -> T:
    """The program's signal handlers run in its main thread, where they would be subject to our modes."""
    # The inputs were copied on the caller's stream, and a new thread uses the default one.
    devices.synchronize()
    pool = ThreadPoolExecutor(1, "compdbg-check")
    try:
        return pool.submit(contextvars.copy_context().run, work).result()
    finally:
        pool.shutdown(wait=False)


def _owning(work: Callable[[], T]) -> T:
    token = _ours.set(True)
    try:
        with _silence():
            return work()
    finally:
        _ours.reset(token)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """The user has already seen what their code prints, logs and warns of."""
    level, sink = logging.root.manager.disable, io.StringIO()
    # `catch_warnings` would have warnings that show once show again after each call.
    show, warnings.showwarning = warnings.showwarning, lambda *args, **kwargs: None
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            yield
    finally:
        logging.disable(level)
        warnings.showwarning = show
