"""A graph of a recording as DOT, or as SVG drawn by the system's Graphviz."""

import html
from collections import Counter, defaultdict
from collections.abc import Sequence

import graphviz

from compdbg.errors import CompdbgError
from compdbg.model import Compile, Graph, Node, Run, Stage
from compdbg.model.text import printable

MAX_BOXES = 300
"""`dot` lays out this many in under a second, and takes minutes for a few thousand."""
MAX_FAN = 6
MAX_LABEL = 60

Nesting = tuple[str, ...]
"""A box's clusters, outermost first, and then its own key."""


def dot(run: Run, *, compile: str | None = None, stage: int | None = None) -> str:
    """The graph of the worst finding, else the first. `stage` is a position in the compile's stages."""
    return str(_digraph(run, compile, stage).source)


def svg(run: Run, *, compile: str | None = None, stage: int | None = None) -> str:
    try:
        return str(_digraph(run, compile, stage).pipe(format="svg", encoding="utf-8", quiet=True))
    except graphviz.ExecutableNotFound:
        raise CompdbgError(
            "saving .svg needs Graphviz's `dot` on PATH: install the graphviz package with apt, brew or conda, "
            "or save as .dot or .html"
        ) from None
    except graphviz.CalledProcessError as error:
        raise CompdbgError(f"Graphviz failed: {' '.join(str(error.stderr).split())[:200]}") from None


def _choose(run: Run, id: str | None, position: int | None) -> tuple[Compile, Stage, str | None]:
    """The stage to draw, and the name of the node in it that is at fault."""
    drawn = {each.id: each for each in run.compiles if any(stage.graph for stage in each.stages)}
    if not drawn:
        raise CompdbgError("this recording holds no graph to draw")
    if id is not None and id not in drawn:
        raise CompdbgError(f"there is no graph of compile {id!r}; choose from {', '.join(drawn)}")
    finding = next((each for each in run.findings if each.compile in drawn and id in (None, each.compile)), None)
    compile = drawn[id or (finding and finding.compile) or next(iter(drawn))]
    stages = {index: stage for index, stage in enumerate(compile.stages) if stage.graph}
    holders = [
        index
        for index, stage in stages.items()
        if finding and stage.graph and stage.backward == finding.backward
        if any(node.name == finding.node for node in stage.graph.nodes)
    ]
    if position is None:
        position = holders[-1] if holders else next(iter(stages))
    if position not in stages:
        raise CompdbgError(f"stage {position} has no graph; choose from {', '.join(map(str, stages))}")
    return compile, stages[position], finding.node if finding and position in holders[-1:] else None


def _is_size(node: Node) -> bool:
    return node.kind == "input" and len(node.values) == 1 and node.values[0].expr is not None


def _places(nodes: Sequence[Node]) -> dict[str, Nesting]:
    """Each node's modules. A weight joins its first reader's, and a flat graph is cut into ranges."""
    readers = {name: node for node in reversed(nodes) for name in node.inputs}
    places = {
        node.name: node.module or (readers[node.name].module if node.kind != "op" and node.name in readers else ())
        for node in nodes
    }
    members: dict[Nesting, list[str]] = defaultdict(list)
    for name, path in places.items():
        members[path].append(name)
    for path, names in members.items():
        size = max(MAX_BOXES // 6, len(names) // (MAX_BOXES // 3) + 1)
        for start in range(0, len(names) if len(names) > MAX_BOXES // 2 else 0, size):
            part = names[start : start + size]
            places.update(dict.fromkeys(part, (*path, f"{part[0]} … {part[-1]}")))
    return places


def _boxes(nodes: Sequence[Node], fault: str | None) -> dict[str, Nesting]:
    """The box of each node: modules are opened as deeply as fits, and all the way to the node at fault."""
    places = _places(nodes)
    blamed = places.get(fault or "", ())

    def folded(depth: int) -> dict[str, Nesting]:
        def box(name: str, path: Nesting) -> Nesting:
            shared = next((i for i, part in enumerate(path) if blamed[i : i + 1] != (part,)), len(path))
            cut = max(depth, shared)
            return path[: cut + 1] if len(path) > cut else (*path, f"\n{name}")

        return {name: box(name, path) for name, path in places.items()}

    deepest = max(map(len, places.values()), default=0)
    options = (folded(depth) for depth in range(deepest, 0, -1))
    return next((boxes for boxes in options if len(set(boxes.values())) <= MAX_BOXES), None) or folded(0)


def _label(*lines: str) -> str:
    """An HTML-like label, the first line bold. Graphviz expands `\\N` and its kin even there."""
    clipped = (line if len(line) <= MAX_LABEL else f"{line[: MAX_LABEL - 1]}…" for line in lines if line.strip())
    safe = (printable(" ".join(line.split())).translate({0xFFFE: "?", 0xFFFF: "?"}) for line in clipped)
    first, *rest = [html.escape(line).replace("\\", "\\\\") for line in safe] or ["?"]
    return f"<{'<br/>'.join([f'<b>{first}</b>', *rest])}>"


def _digraph(run: Run, id: str | None, position: int | None) -> graphviz.Digraph:
    compile, stage, fault = _choose(run, id, position)
    nodes = [node for node in (stage.graph or Graph()).nodes if not _is_size(node)]
    boxes = _boxes(nodes, fault)
    names = {box: f"n{index}" for index, box in enumerate(dict.fromkeys(boxes.values()))}
    edges = {(boxes[name], boxes[node.name]): name for node in nodes for name in node.inputs if name in boxes}
    edges = {(tail, head): name for (tail, head), name in edges.items() if tail != head}
    fan_out, fan_in = Counter(tail for tail, _ in edges), Counter(head for _, head in edges)
    outputs = {boxes[node.name] for node in nodes if node.kind == "output"}
    font = {"fontname": "monospace", "fontsize": "10"}
    heading = _label(stage.title, f"compile {compile.id}, {compile.function}")
    drawing = graphviz.Digraph(
        graph_attr={
            **font,
            "label": heading,
            "labelloc": "t",
        },
        node_attr={**font, "shape": "box", "style": "rounded,filled", "fillcolor": "white", "color": "gray55"},
        edge_attr={"color": "gray55", "arrowsize": "0.6"},
    )
    drawing.attr(newrank="true", nslimit="8", ranksep="0.35")
    # Edges that fan out or in widely hide all else, so they are told in words.
    notes: dict[Nesting, list[str]] = defaultdict(list)
    for (tail, head), name in edges.items():
        if head in outputs and fan_in[head] > MAX_FAN:
            notes[tail].append("→ output")
        elif fan_out[tail] > MAX_FAN:
            notes[head].append(f"← {name}")
        else:
            drawing.edge(names[tail], names[head])
    members: dict[Nesting, list[Node]] = defaultdict(list)
    for node in nodes:
        members[boxes[node.name]].append(node)

    def add(parent: graphviz.Digraph, inside: list[Nesting], depth: int) -> None:
        clusters: dict[str, list[Nesting]] = defaultdict(list)
        for box in inside:
            node, note = members[box][0], ", ".join(notes[box])
            if len(box) > depth + 1:
                clusters[box[depth]].append(box)
            elif not box[-1].startswith("\n"):
                parent.node(names[box], _label(box[-1], f"{len(members[box])} nodes", note), fillcolor="aliceblue")
            else:
                lines = [node.op or node.name, ", ".join(map(str, node.values)), note]
                if node.name == fault:
                    label = _label(*lines, f"at fault: {node.source or node.name}")
                    parent.node(names[box], label, color="firebrick", fillcolor="mistyrose", penwidth="2")
                else:
                    parent.node(names[box], _label(*lines), fillcolor="white" if node.kind == "op" else "gray95")
        for title, held in clusters.items():
            with parent.subgraph(name=f"cluster_{depth}_{names[held[0]]}") as cluster:
                cluster.attr(label=_label(title), labeljust="l", style="rounded", color="gray75")
                add(cluster, held, depth + 1)

    add(drawing, list(names), 0)
    return drawing
