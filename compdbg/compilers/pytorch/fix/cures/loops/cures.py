"""torch unrolls a loop, and so fixes its length. These cures keep the length symbolic."""

from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.loops.turns import LoopHelper, as_turns
from compdbg.compilers.pytorch.fix.cures.settings import setting

_SCAN = """def {}(turn, state, *sequences):
    # `turn` gives the new state and then what it made. The result is the last state and then all of that, stacked.
    from torch._higher_order_ops import scan
    from torch.utils._pytree import tree_map

    tracing, count = torch.compiler.is_compiling(), len(state)

    def copied(tensors):  # scan refuses tensors that share memory.
        return tree_map(lambda it: it.clone(memory_format=torch.contiguous_format), tensors) if tracing else tensors

    def step(carried, items):
        result = turn(*copied(carried[1:]), *items)
        return copied([carried[0], *result[:count]]), copied(result[count:])

    def eagerly(step, carried, sequences):  # In eager mode, scan would compile.
        made = []
        for items in zip(*sequences, strict=True):
            carried, row = step(carried, items)
            made.append(row)
        return carried, [torch.stack(rows) for rows in zip(*made)]

    # scan needs a turn to make, and a state, also where the loop has none.
    run = scan if tracing and sequences[0].size(0) != 0 else eagerly
    last, made = run(step, copied([torch.zeros(()), *state]), copied(sequences))
    return [*last[1:], *made]"""
_MAP = """def {}(turn, *sequences):
    # Runs `turn` on all rows at once, and gives its results as `torch.stack` would.
    torch._check(sequences[0].size(0) > 0)
    return [made.clone(memory_format=torch.contiguous_format) for made in torch.vmap(turn)(*sequences)]"""


def scanned(case: Case) -> Iterator[Change]:
    cost = "it needs torch's prototype `scan`, which copies what one turn hands to the next"
    needed = Change()
    if case.survey.options.get("backend") == "inductor":
        # Inductor makes a `scan` into a loop that reads its own counter.
        needed = setting(case, "torch._dynamo.config.capture_scalar_outputs", True)
        cost += "; code that branches on a tensor's `item()` no longer compiles"
    for line, change in as_turns(case, LoopHelper("loop", _SCAN, is_in_order=True)):
        yield (change + needed).described(f"keep the loop at {line} a loop in the graph", cost, Loss.AN_OPTIMIZATION)


def mapped(case: Case) -> Iterator[Change]:
    """`torch.vmap` itself refuses a turn that draws random numbers, branches on its row, or writes to shared memory."""
    cost = "the tensors of all turns are in memory together"
    for line, change in as_turns(case, LoopHelper("all_at_once", _MAP, is_in_order=False)):
        summary = f"run the turns of the loop at {line} at once, with `torch.vmap`"
        yield change.described(summary, cost, Loss.A_COPY)
