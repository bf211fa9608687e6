"""Runs a script without compdbg, and reports what it computed and what torch counted. It is the judge of patches."""

import contextlib
import functools
import io
import logging
import multiprocessing
import os
import re
import runpy
import sys
from dataclasses import dataclass, field

import torch
import torch._dynamo
import torch._inductor.compile_fx
from torch.utils import _pytree

_NUMBER = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")


@dataclass
class PlainRun:
    error: str | None = None
    printed: str = ""
    values: list = field(default_factory=list)
    """What each compiled function returned, then the weights and the gradients."""
    graphs: int = 0
    breaks: int = 0
    recompiles: int = 0
    hit_limit: bool = False

    def difference(self, eager):
        """How it differs from the unpatched program in eager mode, if it does."""
        if self.error:
            return self.error
        mine, theirs = ([float(each) for each in _NUMBER.findall(run.printed)] for run in (self, eager))
        texts = [_NUMBER.sub("", re.sub(r", grad_fn=<\w+>| ", "", run.printed)) for run in (self, eager)]
        if texts[0] != texts[1] or not torch.allclose(torch.tensor(mine), torch.tensor(theirs), 1e-3, 2e-3, True):
            return f"it prints {self.printed!r}, not {eager.printed!r}"
        if len(self.values) != len(eager.values):
            return f"it gives {len(self.values)} values, not {len(eager.values)}"
        for index, (actual, expected) in enumerate(zip(self.values, eager.values, strict=True)):
            pair = map(torch.tensor, (actual, expected))
            if actual.shape != expected.shape or not torch.allclose(*pair, 1e-3, 1e-4, True):
                return f"value {index} is {actual}, not {expected}"
        return None


def run(script, eager=False):
    """Each run is a fork of one process that has only imported torch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(str(script), eager, theirs))
    process.start()
    theirs.close()
    with contextlib.closing(ours):
        try:
            return ours.recv()
        except EOFError:
            return PlainRun("the process died")
        finally:
            process.join()


def _run(script, eager, answer):
    result, leaves, log, printed = PlainRun(), {}, io.StringIO(), io.StringIO()
    torch.compile = functools.partial(_watched, torch.compile, eager, result.values, leaves)
    export, exported = torch.export.export, []
    torch.export.export = lambda *args, **kwargs: exported.append(export(*args, **kwargs)) or exported[-1]
    torch._inductor.config.compile_threads = 1
    # Otherwise compiled code draws other random numbers, and so do the program's lines after it.
    torch._inductor.config.fallback_random = True
    torch._logging.set_logs(recompiles=True)
    logging.getLogger("torch._dynamo").handlers[:] = [logging.StreamHandler(log)]
    sys.path.insert(0, os.path.dirname(script))
    torch.manual_seed(0)
    try:
        with contextlib.redirect_stdout(printed):
            runpy.run_path(script, run_name="__main__")
    except Exception as error:
        result.error = f"it raises {type(error).__name__}: {str(error)[:200]}"
    result.values += _numbers([(each, each.grad) for each in leaves.values()])
    counters = torch._dynamo.utils.counters
    result.printed, result.graphs = printed.getvalue(), counters["stats"]["unique_graphs"] or len(exported)
    result.breaks, result.recompiles = sum(counters["graph_break"].values()), log.getvalue().count("Recompiling func")
    result.hit_limit = "hit config.recompile_limit" in log.getvalue()
    answer.send(result)


def _watched(compile, eager, values, leaves, target=None, **options):
    if target is None:
        return functools.partial(_watched, compile, eager, values, leaves, **options)
    compiled = target if eager else compile(target, **options)

    @torch.compiler.disable
    def note(module, args, kwargs, result):
        values.extend(_numbers(result))
        weights = module.parameters() if module is not None else ()
        given = [*weights, *_pytree.tree_leaves((args, kwargs))]
        leaves.update({id(each): each for each in given if isinstance(each, torch.nn.Parameter)})
        if isinstance(each := next(iter(args), None), torch.Tensor) and each.is_leaf and each.requires_grad:
            leaves[id(each)] = each

    if isinstance(target, torch.nn.Module):
        compiled.register_forward_hook(note, with_kwargs=True)
        return compiled

    def call(*args, **kwargs):
        result = compiled(*args, **kwargs)
        note(None, args, kwargs, result)
        return result

    return call


def _numbers(tree):
    found = (each for each in _pytree.tree_leaves(tree) if isinstance(each, torch.Tensor | int | float))
    tensors = (torch.as_tensor(each).detach().to_dense() for each in found)
    return [(torch.view_as_real(each) if each.is_complex() else each).double().numpy().copy() for each in tensors]
