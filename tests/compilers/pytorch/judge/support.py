"""Plays the three rounds of the search for an input within this process, which is much quicker than in workers."""

import contextlib
import io

import torch

from compdbg.compilers.pytorch.internals.modes import current_modes
from compdbg.compilers.pytorch.judge.inputs.side import Side
from compdbg.compilers.pytorch.judge.inputs.specimens import Specimen
from compdbg.compilers.pytorch.judge.inputs.taps import tapped
from compdbg.compilers.pytorch.judge.reach import written_by_hand
from compdbg.compilers.pytorch.judge.surroundings import surroundings
from compdbg.compilers.pytorch.judge.trials import watching
from compdbg.compilers.pytorch.judge.trials.trials import ROUNDS

FILE = "/nowhere/model.py"


def other_inputs(old, new, backend="eager", calls=()):
    """Each text defines `f` and `example`."""
    patch, played = (written_by_hand(FILE, old, new),), None
    for name in ROUNDS:
        scope = {"__name__": "__main__"}
        torch.manual_seed(0)
        torch._dynamo.reset()
        exec(compile(tapped(patch[0], name == "contrast"), FILE, "exec"), scope)
        compiled, given = torch.compile(scope["f"], backend=backend), scope["example"]()
        function = getattr(scope["f"], "forward", scope["f"])
        names = [name for name in function.__code__.co_varnames if name != "self"]
        arguments = dict(zip(names, given, strict=False))
        specimen = Specimen("f", lambda it, call=compiled: call(**it), scope["f"], arguments, current_modes(), True)
        side = Side(patch, {"call 1": specimen}, around=surroundings({FILE: old}, calls))
        with contextlib.redirect_stdout(io.StringIO()):
            played = watching.play(name, side, played)
        if played.handed_on is None:
            break
    return played.found
