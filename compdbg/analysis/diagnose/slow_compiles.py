"""Findings for compiles that are slow for a reason which the program can remove.

They go by counts and by shares of a compile, never by seconds, so a busy machine raises none.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from compdbg.analysis.diagnose.wording import function_title, heading
from compdbg.model import Compile, Finding, Node, Run, Source
from compdbg.model.compile import AUTOTUNING, GRAPH_PART
from compdbg.model.text import listed
from compdbg.shapes import walk
from compdbg.shapes.syntax import module_in

MIN_ITERATIONS = 64
MIN_LOOP_NODES = 256
MIN_BLOCKS = 16
MIN_BLOCK_NODES = 1000
MIN_EXPRESSION_PARTS = 150
MIN_SHARE = 0.5

_Line = tuple[str, int]


class _Slow(NamedTuple):
    subject: str
    says: str
    hint: str | None
    source: Source | None
    share: float | None
    """Of the compile's time, as far as that can be told."""
    stage: str = "trace"
    related: tuple[Source, ...] = ()


def slow_compiles(run: Run) -> Iterator[Finding]:
    found: dict[object, Finding] = {}
    for compile in (each for each in run.compiles if each.outcome == "ok" and not each.skipped):
        for subject, reason in _REASONS.items():
            if (slow := reason(run, compile)) is None:
                continue
            finding = Finding(
                kind="slow_compile",
                message=slow.says,
                title=heading("slow compile", None, slow.subject, function_title(compile)),
                explanation=slow.says,
                stage=slow.stage,
                function=compile.function or None,
                compile=compile.id,
                call=compile.call,
                source=slow.source,
                related=slow.related,
                hints=(slow.hint,) if slow.hint else (),
                subject=subject,
            )
            first = found.setdefault(key := (subject, slow.source), finding)
            seconds = round((first.seconds or 0) + (compile.seconds or 0) * (slow.share or 0), 4) or None
            found[key] = replace(first, compiles=(*first.compiles, compile.id), seconds=seconds)
    yield from found.values()


def _operations(compile: Compile) -> list[Node]:
    return [node for node in compile.graph.nodes if node.kind == "op"]


def _repeats(nodes: Sequence[Node]) -> dict[_Line, tuple[int, list[Node]]]:
    """How often each line was traced, going by its rarest op, and its nodes."""
    lines: dict[_Line, list[Node]] = defaultdict(list)
    for node in (each for each in nodes if each.source):
        lines[node.source.file, node.source.line].append(node)  # type: ignore[union-attr]
    tensors = {line: [n.op for n in own if not n.values or n.values[0].expr is None] for line, own in lines.items()}
    return {line: (min(Counter(tensors[line]).values(), default=1), own) for line, own in lines.items()}


def _layers(compile: Compile) -> tuple[str, int]:
    """The list of layers whose weights the graph takes most often, and how many of them it has."""
    names = (node.op for node in compile.graph.nodes if node.kind == "input")
    counts = Counter(re.sub(r"\d+", "#", name) for name in names if re.search(r"\d\]?\.", name))
    name, count = next(iter(counts.most_common(1)), ("", 1))
    return name.partition("[#]")[0], count


def _unrolled_loop(run: Run, compile: Compile) -> _Slow | None:
    if len(nodes := _operations(compile)) < MIN_LOOP_NODES or (compile.source and compile.source.package == "torch"):
        return None
    layers = _layers(compile)[1]
    repeated = {line: each for line, each in _repeats(nodes).items() if each[0] // layers >= MIN_ITERATIONS}
    inside = sum(len(own) for _, own in repeated.values())
    if inside < max(MIN_SHARE * len(nodes), MIN_LOOP_NODES):
        return None
    times, own = max(repeated.values(), key=lambda each: len(each[1]))
    loops = [each for each in _loops(run.files, {file for file, _ in repeated}) if any(map(each.holds, repeated))]
    # The lines may lie in a function that the loop calls.
    around = _loops_of(run, compile)
    loops = loops or (around if len(around) == 1 else [])
    loop = max(
        loops,
        key=lambda each: (sum(len(repeated[at][1]) for at in repeated if each.holds(at)), -each.end),
        default=None,
    )
    if loop is None and own[0].source and own[0].source.file in run.files and not around:
        return None
    return _Slow(
        f"a loop was unrolled {times // layers} times",
        f"Dynamo traces every pass of a Python loop, so this one makes {inside:,} of the graph's {len(nodes):,} "
        "operations, and each is compiled on its own.",
        "Move the loop's body into a function, compile that, and leave the loop to Python. Or write it as one "
        "operation on all the steps.",
        _with_package(loop.start, own[0].source) if loop else own[0].source,
        inside / len(nodes),
        related=(own[0].source,) if loop and own[0].source else (),
    )


def _repeated_block(run: Run, compile: Compile) -> _Slow | None:
    if len(nodes := _operations(compile)) < MIN_BLOCK_NODES or compile.backend == "eager" or compile.cache == "hit":
        return None
    name, layers = _layers(compile)
    repeated = [own for times, own in _repeats(nodes).values() if layers <= times < layers * MIN_ITERATIONS]
    inside = sum(map(len, repeated))
    if layers < MIN_BLOCKS or "#" in name or inside < MIN_SHARE * len(nodes):
        return None
    over = re.compile(rf"\bself\.{re.escape(name.rpartition('.')[2])}\b")
    sources = {each.file: each for own in repeated if (each := own[0].source)}
    loop = next((each for each in _loops(run.files, set(sources)) if over.search(each.start.text or "")), None)
    return _Slow(
        f"one block is traced {layers} times",
        f"Each of the {layers} layers of `{name}` is traced and compiled anew. Together they make {inside:,} of the "
        f"graph's {len(nodes):,} operations.",
        f"Compile the layers in place of the whole model, with `for layer in {name}: layer.compile()`. They then share "
        "one compile.",
        _with_package(loop.start, sources[loop.start.file]) if loop else compile.source,
        inside / len(nodes) * (1 - 1 / layers),
    )


def _long_expression(run: Run, compile: Compile) -> _Slow | None:
    for node in _operations(compile) if compile.symbols else ():
        sizes = (size for value in node.values for size in value.shape or () if isinstance(size, tuple))
        if any(next(islice(walk(size), MIN_EXPRESSION_PARTS, None), None) is not None for size in sizes):
            return _Slow(
                "a size is a very long expression",
                f"A size of this result is an expression of over {MIN_EXPRESSION_PARTS} parts. torch simplifies it "
                "with sympy for every later operation that uses it.",
                "Keep the sizes that it is made of static, or pass one padded tensor in place of many.",
                node.source,
                None,
            )
    return None


def _autotuning(run: Run, compile: Compile) -> _Slow | None:
    spent = compile.metrics.get(AUTOTUNING)
    share = spent / 1e6 / compile.seconds if isinstance(spent, int | float) and compile.seconds else 0
    if share < MIN_SHARE:
        return None
    tuned = re.compile(r"mm\b|matmul|linear|conv|attention|einsum")
    lines = Counter(node.source for node in _operations(compile) if node.source and tuned.search(node.op))
    return _Slow(
        "autotuning",
        f"Inductor spent {min(share, 1):.0%} of the compile building and timing kernels, to choose the fastest.",
        'Leave out `mode="max-autotune"` unless `profile` shows a gain, or keep Inductor\'s cache between runs.',
        next(iter(lines.most_common(1)), (None,))[0],
        min(share, 1),
        "lowering",
    )


def _missed_cache(run: Run, compile: Compile) -> _Slow | None:
    if compile.cache != "miss" or not compile.cache_key:
        return None
    graph = compile.cache_key.get(GRAPH_PART)
    first = next(each for each in run.compiles if each.cache_key.get(GRAPH_PART) == graph)
    if first.source != compile.source or not (parts := compile.changed_key_parts(first)):
        return None
    later = sum(stage.seconds or 0 for stage in compile.stages if stage.name in ("lowering", "codegen"))
    return _Slow(
        "the disk cache missed",
        f"Compile {first.id} had the same graph, but Inductor could not reuse its code, since the key of the cache "
        f"differs in {listed(parts)}.",
        f"Give {listed(parts)} the same value for both, before the first compile.",
        compile.stack[-1] if compile.stack else compile.source,
        later / compile.seconds if compile.seconds else None,
        "lowering",
    )


def _bypassed_cache(run: Run, compile: Compile) -> _Slow | None:
    if (bypass := next((each for each in compile.bypasses if each.is_users), None)) is None:
        return None
    again = sum(stage.seconds or 0 for stage in compile.stages if stage.name == bypass.stage)
    is_autocast = "_enter_autocast" in bypass.reason
    return _Slow(
        "the disk cache cannot keep this graph",
        f"{bypass.owner} keeps no graph with {'an `autocast` block' if is_autocast else 'this line'} in it on disk, so "
        f"each start of the program does its work again. torch says: {bypass.reason}.",
        "Enter `autocast` outside the compiled function, or cast the tensors yourself." if is_autocast else None,
        bypass.source,
        again / compile.seconds if compile.seconds else None,
        bypass.stage,
    )


class _Loop(NamedTuple):
    start: Source
    end: int

    def holds(self, line: _Line) -> bool:
        return line[0] == self.start.file and self.start.line <= line[1] <= self.end


def _loops(texts: Mapping[str, str], files: set[str]) -> Iterator[_Loop]:
    for file in sorted(files.intersection(texts)):
        tree, lines = module_in(texts[file]), texts[file].split("\n")
        for node in list(ast.walk(tree)) if tree else []:
            if isinstance(node, ast.For | ast.While | ast.ListComp | ast.GeneratorExp):
                yield _Loop(Source(file, node.lineno, lines[node.lineno - 1].strip()), node.end_lineno or node.lineno)


def _loops_of(run: Run, compile: Compile) -> list[_Loop]:
    """Those in the compiled function itself."""
    source = compile.source
    tree = module_in(run.files.get(source.file, "")) if source else None
    if source is None or tree is None:
        return []
    functions = (
        each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef) and (each.end_lineno or 0) >= source.line
    )
    end = min(
        (
            each.end_lineno or 0
            for each in functions
            if min([each.lineno, *(n.lineno for n in each.decorator_list)]) <= source.line
        ),
        default=0,
    )
    return [each for each in _loops(run.files, {source.file}) if source.line <= each.start.line <= end]


def _with_package(line: Source, near: Source | None) -> Source:
    return replace(line, package=near.package) if near and near.file == line.file else line


_REASONS: dict[str, Callable[[Run, Compile], _Slow | None]] = {
    "unrolled_loop": _unrolled_loop,
    "repeated_block": _repeated_block,
    "long_expression": _long_expression,
    "autotuning": _autotuning,
    "missed_cache": _missed_cache,
    "bypassed_cache": _bypassed_cache,
}
