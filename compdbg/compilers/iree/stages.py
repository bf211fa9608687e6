"""The passes that changed the program, each with the IR that it left, as text and as a graph."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from compdbg.compilers.iree import logs, tools, weights
from compdbg.compilers.iree.compiling import SERIAL, Compilation, CompileCommand, invoke
from compdbg.compilers.iree.graphs import graph_of
from compdbg.compilers.iree.program import MlirProgram, clipped, read, without_locations
from compdbg.compilers.iree.sizes import Sizes
from compdbg.model import Graph, Listing, Stage

MAX_TEXT = 3_000_000
MAX_GRAPH_LINES = 10_000
"""For all passes together. A small matrix product already prints 11 MB."""

_DUMPING = (
    *(SERIAL, "--mlir-print-ir-after-all", "--mlir-print-ir-after-change"),
    *("--mlir-print-debuginfo", "--mlir-print-local-scope"),
)
# A function on its own refers to symbols that are not there, and a pass that failed may have left invalid IR.
_UNCHECKED = ("--mlir-very-unsafe-disable-verifier-on-parsing", "--verify-each=false", "--mlir-print-debuginfo")
_ONLY_RUNS_OTHERS = re.compile(r"Adaptor|PipelinePass$")
_LAST_KEPT = 3


@dataclass(frozen=True)
class _Dump:
    name: str
    text: str

    @property
    def title(self) -> str:
        """A pass that runs on one function prints that alone."""
        scope = re.match(r"(?!module\b)[\w.]+ (?:\w+ )?(@[\w$.]+)", self.text)
        return f"{self.name} ({scope[1]})" if scope else self.name


def input_stage(program: MlirProgram, sizes: Sizes) -> Stage:
    graph = graph_of(program.module, program, sizes) if program.module else None
    return Stage("input", "Input", graph=graph, listing=Listing(clipped(program.hidden), "mlir"))


def passes(
    compiler: CompileCommand, program: MlirProgram, sizes: Sizes, first: Compilation
) -> tuple[list[Stage], list[str]]:
    """Compiles again, printing as it goes; and notes on what is missing."""
    notes = []
    if program.has_weights:
        # Passes fold weights into other constants, in which they could no longer be told from the code's.
        program = read(program.file, weights.filled(program.hidden))
        notes.append(f"Weights are shown as `{weights.GAP}`, and the IR after each pass comes from made-up ones.")
    seconds = min(first.ended.seconds, 15.0) if first.outcome == "timeout" else 20 + 5 * first.ended.seconds
    ended = invoke(compiler.without_outputs(), program.bare, _DUMPING, total=seconds)
    dumps = _dumps(ended.stderr)
    if ended.status is not None and (ended.status == 0) != (first.outcome == "ok"):
        notes.append("The compile that printed the IR ended differently from the first, so its passes may differ too.")
    if ended.status is None and first.outcome != "timeout":
        notes.append("Printing the IR after each pass took too long, so the last passes are missing.")
    with_text = _within(dumps, MAX_TEXT, lambda dump: len(dump.text) // 2)
    with_graph = _within(with_text, MAX_GRAPH_LINES, lambda dump: dump.text.count("\n"))
    generic = tools.opt_each([dump.text for dump in with_graph], *tools.GENERIC, *_UNCHECKED)
    graphs = {id(dump): _graph(text, program, sizes) for dump, text in zip(with_graph, generic, strict=True)}
    stages = [
        Stage(dump.name, dump.title, is_pass=True, graph=graphs.get(id(dump)), listing=_listing(dump))
        for dump in with_text
    ]
    drawn = sum(stage.graph is not None for stage in stages)
    if drawn < len(dumps):
        notes.append(
            f"{len(dumps)} passes changed the IR. To stay small, the recording has the text after {len(stages)} of "
            f"them, and a graph for {drawn}."
        )
    return stages, notes


def _dumps(printed: str) -> list[_Dump]:
    found: list[_Dump] = []
    for header in logs.HEADER.finditer(printed):
        end = printed.find("\n\n", header.end())
        if end > 0 and header["when"] == "After" and (header["failed"] or not _ONLY_RUNS_OTHERS.search(header["type"])):
            found.append(_Dump(header["name"] or header["type"], printed[header.end() + 1 : end]))
        if header["failed"]:
            break
    return found


def _within(dumps: Sequence[_Dump], budget: int, cost: Callable[[_Dump], int]) -> list[_Dump]:
    """The last few, which lead up to a failure, and then the smallest, which are the nearest to the user's program."""
    costs = list(map(cost, dumps))
    kept = []
    for index in sorted(range(len(dumps)), key=lambda index: (index < len(dumps) - _LAST_KEPT, costs[index])):
        if costs[index] <= budget:
            budget -= costs[index]
            kept.append(index)
    return [dumps[index] for index in sorted(kept)]


def _graph(generic: str, program: MlirProgram, sizes: Sizes) -> Graph | None:
    top = tools.parse(generic)
    return graph_of(top, program, sizes) if top else None


def _listing(dump: _Dump) -> Listing:
    return Listing(clipped(without_locations(dump.text, keep_columns=False)), "mlir")
