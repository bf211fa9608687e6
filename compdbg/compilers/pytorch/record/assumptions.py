"""Which of the guards that no size decides a prediction may not assume, from what was seen of the objects they read."""

from collections.abc import Iterator, Mapping

from compdbg.compilers.pytorch.facts.claims import Question
from compdbg.compilers.pytorch.internals.scopes import Roots, Scope
from compdbg.compilers.pytorch.record.calls.bindings import LiveVisit
from compdbg.compilers.pytorch.record.compiles.compile_log import SHARED_REGION, CompileLog
from compdbg.shapes import Scalar, truth, value_or_none, variables


class Assumptions:
    """Those for one frame of one call."""

    def __init__(self, step: LiveVisit, modes: Mapping[Question, str], regions: set[int], roots: Roots | None) -> None:
        """With `roots`, the frame's state is read once more, since the call or its caller may have changed it."""
        self._step, self._regions = step, {*regions, SHARED_REGION}
        self._seen = {**modes, **step.answers}
        served = step.log if step.log and step.log.code else None
        self._served = served.answers if served else {}
        self._changed: dict[Question, str] = {}
        self._state_then: dict[str, Scalar] = {}
        self._state_now: dict[str, Scalar] = {}
        # Nothing is seen of a frame that runs eagerly, so all that is known of its state is how that is now.
        self._only_now = roots.now() if roots is not None and step.roots is None and step.log is None else None
        if roots is not None and step.roots is not None:
            self._look_again(step, roots.now())

    def _look_again(self, step: LiveVisit, scope: Scope) -> None:
        for question in step.frame.readable:
            then = self._then(question)
            # Training or evaluation is a part of the question, like the grad mode.
            if (
                then
                and not question.source.endswith(".training")
                and (now := scope.answer(question)) not in (then, None)
            ):
                self._changed[question] = now or ""
        bound = {name: value_or_none(formula, {}) for name, formula in step.bindings.items()}
        then_values = (step.log.state if step.log else {}) | bound
        for name, value in step.frame.other_values({}, scope).items():
            if step.frame.naming.is_state(name) and not name.endswith(".training") and name in then_values:
                self._state_then[name], self._state_now[name] = then_values[name], value

    def _then(self, question: Question) -> str | None:
        return self._seen.get(question) or self._served.get(question)

    def about(self, log: CompileLog, named: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The positions of a compile's guards that fail, and of those that may. torch rejected `named` here."""
        failed = {index for index in named if log.guards[index].guard.expr is None}
        unsure = set(self._moved_with_state(log)) if self._state_now != self._state_then else set()
        unsure.update(self._unlike(log, self._only_now) if self._only_now else ())
        if log.region not in self._regions and log.code is not None:
            failed.add(0)
        for question, answer in self._seen.items():
            for index in log.asking.get(question, ()):
                if answer is None:
                    unsure.add(index)
                elif answer != log.answers[question] and not log.guards[index].evaluates(question):
                    failed.add(index)
        for question, now in self._changed.items():
            if log.answers.get(question) in (now, self._then(question)):
                unsure.update(log.asking[question])
        if log is not self._step.log:
            unsure.update(index for index in log.rejected_for - failed if not self._was_seen(log, index))
        return tuple(sorted(failed - unsure)), tuple(sorted(unsure))

    def _unlike(self, log: CompileLog, scope: Scope) -> Iterator[int]:
        """The guards that a compile's state no longer meets."""
        now = log.frame.other_values({}, scope)
        changed = {name for name, value in log.state.items() if now.get(name, value) != value}
        for index, read in enumerate(log.guards):
            asked = ((each, answer) for each, answer in read.claims if each in log.frame.readable)
            moved = [each.source for each, answer in asked if scope.answer(each) not in (answer, None)]
            if any(not name.endswith(".training") for name in (*moved, *changed & {*variables(read.guard.expr or 0)})):
                yield index

    def _was_seen(self, log: CompileLog, index: int) -> bool:
        read = log.guards[index]
        return read.guard.expr is not None or (bool(read.claims) and all(self._then(each) for each, _ in read.claims))

    def _moved_with_state(self, log: CompileLog) -> Iterator[int]:
        then, now = self._state_then, self._state_now
        changed = {name for name in now if now[name] != then[name]}
        for index, read in enumerate(log.guards):
            if (expr := read.guard.expr) is not None and changed.intersection(variables(expr)):
                before = truth(expr, then)
                if before is None or before != truth(expr, now):
                    yield index
