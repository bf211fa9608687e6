"""The jobs by which workers try a patch on the module of a failed export."""

import contextlib
from collections.abc import Collection
from dataclasses import replace

from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.judge.evidence import Evidence, OtherInputs
from compdbg.compilers.pytorch.judge.exports.exporting import FailedExport
from compdbg.compilers.pytorch.judge.exports.specification import Specification
from compdbg.compilers.pytorch.judge.inputs.side import Side
from compdbg.compilers.pytorch.judge.inputs.taps import tapped
from compdbg.compilers.pytorch.judge.patch import Patch, as_it_was, not_run
from compdbg.compilers.pytorch.judge.tracing import lines_run
from compdbg.compilers.pytorch.judge.trials import surveys, watching
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun, Variables
from compdbg.compilers.pytorch.judge.trials.patching import Patched
from compdbg.compilers.pytorch.judge.trials.trials import Played
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.model.results.fix import Totals
from compdbg.model.text import listed


def survey(session: Session, number: int, files: Collection[str]) -> EagerRun:
    """A library that exports for the program may drop an assertion, as ONNX's exporter does."""
    export, variables = FailedExport(session, number), Variables()
    with surveys.variables_seen(files, variables):
        export.rejects({})
    if not export.call.target.training:
        # It is exported for inference, whatever the mode in which torch traces it.
        for names in variables.values():
            names |= {name: {it._replace(needs_grad=False, has_history=False) for it in names[name]} for name in names}
    is_direct = bool(export.call.options.get("direct", True))
    return EagerRun(options={"direct": is_direct, "keeps_assertions": is_direct}, variables=variables)


def trial(
    session: Session, number: int, code: Patch, text: str | None, name: str, specification: Specification
) -> Evidence:
    """Exports the module as `code` has it, with the helper in `text`. It must match the unpatched one at each edge."""
    export = FailedExport(session, number)
    try:
        with contextlib.ExitStack() as patched:
            with lines_run([file.name for file in code]) as top_level:
                patched.enter_context(Patched(code))
            exported = export.export(specification, text, name)
    except Exception as error:
        return Evidence(f"it raises {describe(error)}")
    edges = dict(export.edges(specification))
    invalid = [edge for edge, sizes in edges.items() if export.rejects(sizes)]
    held = {edge: export.compare(exported, sizes) for edge, sizes in edges.items() if edge not in invalid}
    for edge, seen in held.items():
        if seen.counterexample:
            return Evidence(counterexample=replace(seen.counterexample, input=f"a call at `{edge}`"))
    said = [f"it matches eager mode at {listed(held, quoted=False, most=12)}"]
    said += [f"eager mode itself rejects {listed(invalid, quoted=False)}"] if invalid else []
    operations = sum(node.op == "call_function" for node in exported.graph.nodes)
    return Evidence(
        totals=Totals(1, 0, round(export.seconds, 2), operations),
        compared=sum(seen.compared for seen in held.values()),
        uncompared=next(filter(None, (seen.uncompared for seen in held.values())), None),
        not_run=not_run(code, (), top_level),
        others=OtherInputs(len(held) - 1, costs=tuple(said)),
    )


def play(session: Session, number: int, code: Patch, name: str, earlier: Played | None) -> Played:
    """One round of the search for an input."""
    export, after = FailedExport(session, number), name == "contrast"
    with Patched(code if after else as_it_was(code), {file.name: tapped(file, after) for file in code}):
        return watching.play(name, Side(code, {"the example": export.specimen()}), earlier)
