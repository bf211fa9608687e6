"""How fast the viewer is, and how much it adds to a notebook, on a 12-layer GPT-2 and on a graph of 20,000 nodes.

    python -m benchmarks.viewer [BUNDLE]

With BUNDLE, the recording of GPT-2 is kept in that file, and read from it if it is there.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

import compdbg
from compdbg.model import Graph, Run
from compdbg.ui.page import page
from tests.browser.browsers import chromium

NODES = 20_000
DOT_LIMIT = 20
LOADS = 5
CHANGES = 40

# Each time is read in the task after the frame in which the element first exists, so it includes that frame's paint.
PAINTED = """
window.painted = (selector) => new Promise((resolve) => {
  const done = () => resolve(performance.now());
  const check = () => (document.querySelector(selector) ? setTimeout(done) : requestAnimationFrame(check));
  requestAnimationFrame(check);
});
window.firstPaint = painted("[role=status]");
"""
OPEN_GRAPH = """async () => {
  const start = performance.now();
  [...document.querySelectorAll("[role=tab]")].find((tab) => tab.textContent === "Graph").click();
  const rows = await painted(".cd-row, .cd-box");
  return [await firstPaint, rows - start, await painted(".cd-box") - start];
}"""
CHANGE_SIZE = """(field, value) => new Promise((resolve) => requestAnimationFrame(() => {
  const start = performance.now();
  field.value = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
  const channel = new MessageChannel();
  channel.port1.onmessage = () => resolve(performance.now() - start);
  channel.port2.postMessage(0);
}))"""


def record_gpt2(bundle: Path) -> None:
    import torch

    from benchmarks.models import gpt2, tokens

    model = torch.compile(gpt2(), dynamic=True)
    with compdbg.record(cold=True) as recording, torch.no_grad():
        model(input_ids=tokens(2, 16))
        model(input_ids=tokens(3, 40))
    recording.save(bundle)


def largest_graph(run: Run) -> Graph:
    graphs = [stage.graph for compile in run.compiles for stage in compile.stages if stage.graph]
    return max(graphs, key=lambda graph: len(graph.nodes))


def stacked(run: Run) -> Run:
    """The run with one graph: copies of its largest, each feeding the next, cut off at `NODES` nodes."""
    *body, output = largest_graph(run).nodes
    first_op = next(node for node in body if node.kind == "op")
    nodes = []
    for copy in range(NODES // len(body) + 1):
        for node in body:
            feed = (f"{output.inputs[0]}_{copy - 1}",) if copy and node is first_op else ()
            nodes.append(
                replace(
                    node,
                    name=f"{node.name}_{copy}",
                    inputs=(*(f"{name}_{copy}" for name in node.inputs), *feed),
                    module=(f"stack.{copy}", *(f"stack.{copy}.{path}" for path in node.module)),
                )
            )
    compile = run.compiles[0]
    stage = replace(compile.stages[0], graph=Graph(tuple(nodes[:NODES])))
    return replace(run, compiles=(replace(compile, stages=(stage,)), *run.compiles[1:]))


def whole_graph_dot(graph: Graph) -> float | None:
    """The seconds that `dot` takes to lay out every node and edge; None if it runs past the limit."""
    lines = [f'"{node.name}" [label="{node.op}"]' for node in graph.nodes]
    lines += [f'"{name}" -> "{node.name}"' for node in graph.nodes for name in node.inputs]
    source = "\n".join(["digraph {", "node [shape=box]", *lines, "}"])
    start = time.perf_counter()
    try:
        subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True, timeout=DOT_LIMIT, check=True)
    except subprocess.TimeoutExpired:
        return None
    return time.perf_counter() - start


def measure_page(browser: Any, file: Path) -> tuple[list[float], dict[str, list[float]]]:
    """Milliseconds to the panel, to the list and to the drawing; and for each change of size, by view."""
    loads = []
    for _ in range(LOADS):
        tab = browser.new_page(viewport={"width": 900, "height": 1000})
        tab.add_init_script(PAINTED)
        tab.goto(file.as_uri())
        tab.evaluate("firstPaint")
        loads.append(tab.evaluate(OPEN_GRAPH))
        if len(loads) < LOADS:
            tab.close()
    field = tab.get_by_role("spinbutton").last
    changes = {}
    for view in ("Graph", "List", "Guards", "Shapes", "Code", "Overview"):
        tab.get_by_role("button" if view == "List" else "tab", name=view).click()
        # Length 1 fails a guard, so the verdict changes too.
        changes[view] = [field.evaluate(CHANGE_SIZE, str(1 + step % 8)) for step in range(CHANGES)]
    tab.close()
    return [statistics.median(column) for column in zip(*loads, strict=True)], changes


def notebook_growth(bundle: Path) -> tuple[int, int]:
    """The bytes that one panel adds to a saved notebook, without and with the widgets' state."""
    cell = nbformat.v4.new_code_cell(f"import compdbg\ncompdbg.load({str(bundle)!r})")
    notebook = nbformat.v4.new_notebook(cells=[cell])
    before = len(nbformat.writes(notebook).encode())
    NotebookClient(notebook, store_widget_state=True).execute()
    with_state = len(nbformat.writes(notebook).encode())
    del notebook.metadata["widgets"]
    return len(nbformat.writes(notebook).encode()) - before, with_state - before


def report(label: str, run: Run, folder: Path) -> None:
    graph = largest_graph(run)
    file, bundle = folder / "page.html", folder / "run.compdbg"
    file.write_text(page(run), encoding="utf-8")
    compdbg.Recording(run).save(bundle)
    with chromium() as browser:
        (panel, rows, drawing), changes = measure_page(browser, file)
    plain, with_state = notebook_growth(bundle)
    guards = sum(len(compile.guards) for compile in run.compiles)
    print(f"{label}: {len(graph.nodes):,} nodes in its largest graph, {guards:,} guards")
    print(f"  first paint         {panel:6.0f} ms (target under 1,000)")
    print(f"  then the node list  {rows:6.0f} ms, and the drawing {drawing:.0f} ms")
    if shutil.which("dot"):
        baseline = whole_graph_dot(graph)
        took = f"{baseline * 1000:6.0f} ms" if baseline else f"stopped after {DOT_LIMIT} s"
        ratio = f"{'' if baseline else 'over '}{(baseline or DOT_LIMIT) * 1000 / (panel + drawing):.1f}x"
        print(f"  whole-graph dot     {took}: {ratio} the time from opening the page to its drawing")
    else:
        print("  whole-graph dot     skipped, since Graphviz's `dot` is not on PATH")
    print("  a change of size, to the end of its frame (target under 16 ms): median, 95th percentile")
    for view, times in changes.items():
        print(f"    {view:<9} {statistics.median(times):5.1f} ms {statistics.quantiles(times, n=20)[-1]:5.1f} ms")
    print(f"  one panel adds      {plain / 1000:6.1f} KB, or {with_state / 1000:.1f} KB with state (target under 100)")
    print(f"  the saved page is   {file.stat().st_size / 1e6:6.1f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(scratch) / "gpt2.compdbg"
        if not bundle.exists():
            record_gpt2(bundle)
        run = compdbg.load(bundle).run
        report("GPT-2", run, Path(scratch))
        report("Copies of its graph", stacked(run), Path(scratch))


if __name__ == "__main__":
    main()
