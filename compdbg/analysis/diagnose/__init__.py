"""Turns the facts of a run into findings. Each rule reads the model alone, so it serves every source."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from compdbg.analysis.diagnose.breaks import graph_breaks
from compdbg.analysis.diagnose.causes import traced_to_causes
from compdbg.analysis.diagnose.cudagraphs import (
    cudagraph_gaps,
    cudagraphs_per_size,
    rerecorded_cudagraphs,
    skipped_cudagraphs,
)
from compdbg.analysis.diagnose.failures import failures
from compdbg.analysis.diagnose.identities import identified
from compdbg.analysis.diagnose.outlook import outlook_of
from compdbg.analysis.diagnose.ranks import diverging_ranks
from compdbg.analysis.diagnose.recompiles import recompiles
from compdbg.analysis.diagnose.slow_compiles import slow_compiles
from compdbg.analysis.diagnose.specialized import specialized_sizes
from compdbg.analysis.diagnose.threads import with_missed_settings
from compdbg.analysis.ties import learned_ties
from compdbg.model import Finding, Run

RULES: tuple[Callable[[Run], Iterable[Finding]], ...] = (
    failures,
    recompiles,
    graph_breaks,
    specialized_sizes,
    diverging_ranks,
    skipped_cudagraphs,
    cudagraph_gaps,
    cudagraphs_per_size,
    rerecorded_cudagraphs,
    slow_compiles,
)
"""Each rule sees the findings of those before it in `run.findings`."""


def diagnose(run: Run) -> Run:
    """The run with its findings, root causes first, its outlook, and the sizes that move together."""
    run = replace(run, findings=())
    for rule in RULES:
        try:
            run = replace(run, findings=(*run.findings, *rule(run)))
        except Exception as error:
            run = run.with_notes([f"compdbg failed while looking for {rule.__name__}: {type(error).__name__}: {error}"])
    run = replace(run, findings=tuple(with_missed_settings(run, each) for each in run.findings))
    run = replace(run, findings=identified(run, traced_to_causes(run)))
    return replace(run, outlook=outlook_of(run), ties=learned_ties(run))
