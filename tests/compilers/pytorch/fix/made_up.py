"""Cases whose finding is made up, so that a cure can be applied to a text without compiling it."""

import ast
import contextlib
import functools
import io
from unittest import mock

import torch

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.judge.sites import Passing, end_of
from compdbg.compilers.pytorch.judge.trials import surveys
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun
from compdbg.model import Call, Compile, Finding, Input, Run, Source, Visit
from compdbg.model.site import Caller, Site

FILE = "model.py"
_FAILING = contextlib.suppress(Exception, SystemExit)


class GraphError(BaseException):
    """No handler within compiled code sees what a graph raises. The caller gets a `RuntimeError`."""


def loaded(text, names):
    """The globals of a script, in which `torch.compile` compiles nothing, but has `is_compiling` say that it does."""

    def compile_nothing(function):
        def call(*args, **kwargs):
            try:
                with mock.patch.object(torch.compiler, "is_compiling", functools.partial(bool, 1)):
                    return function(*args, **kwargs)
            except GraphError:
                raise RuntimeError from None

        return call

    with mock.patch.object(torch, "compile", compile_nothing):
        exec(compile(text, FILE, "exec"), names)
    return names


def blaming(marked, names, arguments, kind="graph_break", backend="eager", **facts):
    """The script compiles `step` as `fast`, which its `run` calls with `arguments`. `HERE` marks the finding's line."""
    text, variables = marked.replace("HERE ", ""), {}
    run = loaded(text, names)["run"]
    inputs = tuple(_input(name, value) for name, value in arguments.items())
    with contextlib.redirect_stdout(io.StringIO()), surveys.variables_seen([FILE], variables), _FAILING:
        run(**arguments)
    nodes = list(ast.walk(ast.parse(text)))
    step = next(node for node in nodes if getattr(node, "name", None) == "step")
    called, compiled = (
        next(Site(Source(FILE, node.lineno), end_of(node)) for node in nodes if _calls(node, callee))
        for callee in ("fast", "torch.compile")
    )
    call = Call(1, "step", inputs, visits=(Visit(""),), source=called.source)
    recorded = Run(
        "recording",
        calls=(call,),
        call_count=1,
        compiles=(Compile("0", "step", source=Source(FILE, step.lineno)),),
        callers=(Caller(1, 1, called, compiled),),
    )
    source = Source(FILE, marked[: marked.index("HERE")].count("\n") + 1)
    survey = EagerRun({1: Passing(tuple(arguments), ())}, surveys.plain_options({"backend": backend}), variables)
    return Case(recorded, Finding(kind, "", compile="0", source=source, **facts), (call,), {FILE: text}, survey)


def text_with(case, change):
    return patched(case.texts, change.edits)[0].new


def _calls(node, callee):
    return isinstance(node, ast.Call) and ast.unparse(node.func) == callee


def _input(name, value):
    if isinstance(value, torch.Tensor):
        return Input(name, "tensor", tuple(value.shape), value.stride())
    return Input(name, type(value).__name__)
