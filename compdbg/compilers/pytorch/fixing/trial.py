"""The jobs that `advise` gives to workers."""

import functools
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.checking.arithmetic import Arithmetic
from compdbg.compilers.pytorch.checking.graph_runs import tensors_in
from compdbg.compilers.pytorch.checking.tolerance import differences
from compdbg.compilers.pytorch.checking.whole_call import numbers_in
from compdbg.compilers.pytorch.fixing.change import Change, Survey, Trial, runs_graph
from compdbg.compilers.pytorch.fixing.patching import Patched
from compdbg.compilers.pytorch.hooks import describe
from compdbg.compilers.pytorch.probing.keeper import SavedCall
from compdbg.compilers.pytorch.probing.session import Session
from compdbg.diagnose import diagnose
from compdbg.whatif import history, serving
from compdbg.whatif.history import Step


def survey(session: Session, steps: Sequence[Step], function: str, files: Collection[str]) -> Survey:
    """Makes the calls eagerly."""
    variables: dict[tuple[str, int], dict[str, str]] = {}
    shapes, calls = {}, []

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename not in files:
            return None
        if event == "line":
            kinds = variables.setdefault((frame.f_code.co_filename, frame.f_lineno), {})
            for name, value in frame.f_locals.items():
                if isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_contiguous():
                    kinds[name] = "strided"
        return trace

    for step in (each for each in steps if each.function == function):
        calls.append(call := session.prepare(step))
        sys.settrace(trace)
        try:
            result = session.invoke(call, step.backward, eager=True)
        except Exception as error:
            return Survey(rejection=f"call {step.number} fails in eager mode too, with {describe(error)}")
        finally:
            sys.settrace(None)
        if isinstance(result, torch.Tensor):
            shapes[step.number] = tuple(result.shape)
    backend = calls[-1].options["backend"]
    options = {name: calls[-1].options.get(name) for name in ("dynamic", "fullgraph")}
    arguments = tuple(name for name in calls[-1].arguments if all(name in each.arguments for each in calls))
    return Survey(arguments, {**options, "backend": backend if isinstance(backend, str) else None}, variables, shapes)


def trial(session: Session, steps: Sequence[Step], function: str, change: Change, texts: Mapping[str, str]) -> Trial:
    """Makes the calls with a change, until one of them goes wrong.

    It starts after the replay, where torch is warm and its disk caches hold what the fault left in the user's.
    """
    session.record().stop()
    torch._dynamo.reset()
    session = Session(session.program, steps)
    session.checker.on, session.checker._locate = True, False
    expected = {}
    for step in steps:
        call = session.prepare(step)
        if change.reshapes and step.function == function:
            expected[step.number] = _results(session.invoke(call, eager=True), call)
    patched = Patched(change, texts)
    checker, recorder = session.checker, session.record()
    compiled, latest, numbers = session.compiled, {}, {}

    def through_helper(call: SavedCall, *args: Any, **kwargs: Any) -> Any:
        helper = functools.partial(patched.scope[change.caller], compiled(call)) if change.caller else compiled(call)
        latest["result"] = helper(*args, **kwargs)
        return latest["result"]

    for step in steps:
        serving.tell(None)
        own = step.function == function
        call = _prepared(session, step, change, own)
        patched.decorate()
        vars(session)["compiled"] = (lambda call: functools.partial(through_helper, call)) if own else compiled
        try:
            numbers[session.make(step, call)] = step.number
        except RuntimeError as error:
            return Trial(str(error))
        run = recorder.snapshot()
        if any(history.failure_of(run, each) for each in run.calls):
            break
        if step.number in expected and (
            wrong := _differs(session, step, _results(latest["result"], call), expected[step.number])
        ):
            return Trial(f"it changes what call {step.number} computes: {wrong}")
    run = diagnose(recorder.stop())
    return Trial(
        None,
        tuple(replace(each, traceback=None, expressions=()) for each in run.findings),
        tuple(numbers.get(each.call or 0, 0) for each in run.compiles if not each.skipped),
        tuple(numbers.get(each.number, 0) for each in run.calls if not runs_graph(run, each)),
        {numbers[number]: how for number, how in checker.compared.items() if number in numbers},
        tuple(note for note in run.notes if "eager mode" in note),
    )


def _prepared(session: Session, step: Step, change: Change, own: bool) -> SavedCall:
    call = session.prepare(step)
    overridden = {statement.partition(" = ")[0] for statement in change.settings}
    call.modes.config = {
        key: each for key, each in call.modes.config.items() if key.replace(":", ".") not in overridden
    }
    call.options = {**call.options, **(change.options if own else {})}
    for tensor in tensors_in([value for _, value in numbers_in(call.arguments)]):
        _mark_again(tensor, change)
    return call


def _mark_again(tensor: Any, change: Change) -> None:
    if change.mark_range and (ranges := vars(tensor).get("_dynamo_dynamic_range")):
        narrowed = {each for each in ranges if each.dim == change.mark_range[0] and each.max is not None}
        tensor._dynamo_dynamic_range = ranges - narrowed | {type(each)(*change.mark_range) for each in narrowed}
    if change.weak_marks:
        vars(tensor).pop("_dynamo_dynamic_range", None)
        torch._dynamo.maybe_mark_dynamic(tensor, sorted(vars(tensor).pop("_dynamo_dynamic_indices", ())))


def _results(result: Any, call: SavedCall) -> dict[str, Any]:
    found = {f"the result{path}": value for path, value in numbers_in(result)}
    return found | {f"the argument{path}": value for path, value in numbers_in(call.arguments)}


def _differs(session: Session, step: Step, actual: dict[str, Any], expected: dict[str, Any]) -> str | None:
    """The check compares the changed code with itself. This compares it with the code as it was."""

    def rerun(arithmetic: Arithmetic) -> dict[str, Any]:
        call = session.prepare(step)
        with arithmetic:
            return _results(session.invoke(call, eager=True), call)

    found = differences(actual, expected, [*{**expected, **actual}], rerun)
    return found[0].text if found else None
