"""Turns a draft into a compile, in the user's names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from compdbg.compilers.pytorch.facts import guard_facts, messages
from compdbg.compilers.pytorch.facts.guard_text import ReadGuard
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.scalar_lines import with_scalar_lines
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.facts.variables import Leaf, Tensor, follows_of, leaves_of, values_of
from compdbg.compilers.pytorch.logs import errors, fields, frames
from compdbg.compilers.pytorch.logs.draft import NO_FRAME, Created, Decision, Described, Draft, ProcessLog
from compdbg.compilers.pytorch.logs.graph_text import GraphReader, placeholder_key
from compdbg.compilers.pytorch.logs.reasons import line_in
from compdbg.compilers.pytorch.logs.stages import read_stages
from compdbg.compilers.pytorch.logs.wrapping import SYMBOL
from compdbg.model import Compile, Failure, Graph, Guard, Node, Source, Stage, Symbol, Value
from compdbg.shapes import Expr, Scalar, literal, names, show, substitute, unknown, variables
from compdbg.shapes.parsing import parse

_MAX_CALLERS = 40
_CONDITIONS = ("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not")
_UNSEEN = "the guards that the log does not show"
"""An expression holds only under the guards made before it, so without them nobody can say that it does."""


@dataclass(eq=False)
class Read:
    """A compile that has no id of its own yet, and knows nothing of the others."""

    draft: Draft
    compile: Compile
    naming: Naming
    guards: list[ReadGuard]
    failures: tuple[Failure, ...]
    """Those beyond the compile's own."""
    nested: bool = False
    """Its frame is not the first of a call, but one that a graph break led to."""


def read_compile(draft: Draft, process: ProcessLog) -> Read:
    naming = Naming()
    naming.state_roots.update(name for source in draft.modules if (name := naming.of_text(source)))
    attempt = draft.attempt
    attempt.symbols |= _printed_symbols(draft)
    sources = {symbol: naming.of_text(each.source) for symbol, each in attempt.symbols.items() if each.source}
    renames = {symbol: name for symbol, name in sources.items() if name}

    @cache
    def expression(text: str) -> Expr:
        return literal(int(text)) if text.isdecimal() and len(text) < 30 else _logical(substitute(parse(text), renames))

    inputs = {key: naming.of_text(source) or "" for key, source in _input_sources(draft).items()}
    stages = read_stages(draft, GraphReader(expression, inputs))
    graph = next((stage.graph for stage in stages if stage.graph), None)
    known = _input_values(attempt.tensors, naming)
    known.update(
        (renames[s], each.example) for s, each in attempt.symbols.items() if s in renames and each.example is not None
    )
    decisions = [_decided(each, expr, stages) for each in attempt.decisions if variables(expr := expression(each.text))]
    guards, complete = _guards(draft, naming, graph, decisions, known)
    known = guard_facts.pinned_values([read.guard for read in guards], known)
    example = {name: value for name, value in known.items() if not naming.is_state(name)}
    symbols = tuple(_symbols(draft, naming, graph, guards, known, expression))
    failures = [_placed(each, draft, naming, stages, symbols, decisions, renames) for each in _failures(draft)]
    if draft.guards is None and failures and draft.torch_id != NO_FRAME and not draft.skipped:
        certain = _certain(example, symbols, graph, "dynamic" in draft.options)
        guards = guard_facts.guards_reached(certain, symbols, graph or _inputs_as_graph(example), decisions)
        logged = process.logs_decisions or (graph is not None and not _is_symbolic(graph))
        complete = process.whole and bool(example) and logged and len(certain) == len(example)
        if not complete and failures[0].expressions:
            guards.append(ReadGuard(Guard(_UNSEEN, "shape", unknown(_UNSEEN))))
    source = frames.shown(draft.source)
    exported = any(stage.title == "Exported program" for stage in stages)
    seconds = sum(draft.seconds.values())
    compile = Compile(
        id=draft.torch_id,
        function=(source.function if source else "export" if exported else draft.named) or "",
        frame=draft.frame,
        outcome=draft.outcome,
        seconds=round(seconds, 4) if seconds else None,
        cache=draft.cache,
        source=source,
        backend=draft.backend,
        stages=stages,
        symbols=symbols,
        guards=tuple(read.guard for read in guards),
        guards_known=complete,
        example=example,
        state={name: value for name, value in known.items() if name not in example},
        reasons=tuple(messages.essence(reason[: fields.MAX_TEXT]) for reason in draft.reasons),
        breaks=() if draft.skipped == "recompile_limit" else tuple(draft.breaks),
        skipped=draft.skipped,
        reads_sizes=draft.skipped == "graph_break",
        failure=next(iter(failures), None),
        options=draft.options | ({"fullgraph": "True"} if draft.strict else {}),
        stack=tuple(frames.shown(each) or each for each in draft.callers[-_MAX_CALLERS:]),
        metrics=draft.metrics,
        collectives=tuple(draft.collectives),
        cudagraphs_skipped=draft.cudagraphs_skipped,
    )
    return Read(draft, compile, naming, guards, tuple(failures[1:]))


def _logical(expr: Expr) -> Expr:
    """sympy prints `and` as `&`, and `or` as `|`."""
    if not (isinstance(expr, tuple) and expr[0] in ("bitand", "bitor")):
        return expr
    parts = [_logical(part) for part in expr[1:]]
    conditions = all(isinstance(part, tuple) and part[0] in _CONDITIONS for part in parts)
    return (expr[0].removeprefix("bit"), *parts) if conditions else expr


def _decided(decision: Decision, expr: Expr, stages: Sequence[Stage]) -> Guard:
    """The line of a guard from a lowering is known if only one line uses the op."""
    nodes = _lowered(decision.lowerings, stages, decision.backward) if decision.stage == "lowering" else []
    lines = {node.source for node in nodes}
    source = decision.source or (lines.pop() if len(lines) == 1 else None)
    op = nodes[0].op if nodes else None
    return Guard(
        show(expr),
        "shape",
        expr,
        decision.stage,
        decision.backward,
        source,
        decision.compiler_source,
        op,
        decision.cause,
    )


def _last_nodes(stages: Sequence[Stage], backward: bool) -> Sequence[Node]:
    graphs = (stage.graph for stage in reversed(stages) if stage.graph and stage.backward == backward)
    return next(graphs, Graph()).nodes


def _lowered(functions: Sequence[str], stages: Sequence[Stage], backward: bool) -> list[Node]:
    """The nodes whose op the outermost of the running lowerings is named after."""
    nodes = [node for node in _last_nodes(stages, backward) if node.op.count(".") == 2] if functions else []
    named = ([node for node in nodes if node.op.split(".")[1].strip("_") == name.strip("_")] for name in functions)
    return next(filter(None, named), [])


def _input_sources(draft: Draft) -> dict[str, str]:
    """By `placeholder_key`."""
    guarded = (raw.source for raw in draft.guards or () if raw.check == "TENSOR_MATCH")
    sources = (*guarded, *draft.attempt.tensors, *(each.source for each in draft.attempt.symbols.values()))
    return {placeholder_key(source.replace("___as_tensor", "")): source for source in sources if source}


def _printed_symbols(draft: Draft) -> dict[str, Created]:
    """Before 2.6 a trace logs no symbols, but the types of the graph's inputs show which size each stands for."""
    logged = any(each.source for each in draft.attempt.symbols.values())
    text = next((each.text for each in draft.attempt.printed[:1] if not logged), "")
    graph = GraphReader(str, _input_sources(draft)).read(text.partition("# File: ")[0]) if "Sym" in text else None
    found: dict[str, Created] = {}
    for node in graph.nodes if graph else ():
        for dim, size in enumerate(node.values[0].shape or () if node.values and node.op else ()):
            if SYMBOL.fullmatch(str(size)):
                found.setdefault(str(size), Created(f"{node.op}.size()[{dim}]"))
    return found


def _input_values(tensors: Mapping[str, Described], naming: Naming) -> dict[str, Scalar]:
    leaves = []
    for source, each in tensors.items():
        name = naming.of_text(source)
        if (
            name
            and not naming.is_state(name)
            and not source.startswith("___")
            and not name.endswith(("._base", ".grad"))
        ):
            base = each.base
            facts = Tensor(each.layout, each.dtype, each.device, each.requires_grad, 0, base.layout if base else None)
            leaves.append(Leaf(name, facts, "tensor", id(each), each.offset, base.offset if base else 0))
    return values_of(leaves)


def _guards(
    draft: Draft, naming: Naming, graph: Graph | None, decisions: Sequence[Guard], known: Mapping[str, Scalar]
) -> tuple[list[ReadGuard], bool]:
    """The guards, and whether they are all of them."""
    if draft.guards is None:
        return [ReadGuard(each) for each in decisions] if draft.torch_id == NO_FRAME else [], False
    naming.tensors.update(naming.of_text(raw.source) for raw in draft.guards if raw.check == "TENSOR_MATCH")
    lines = {(n.source.file, n.source.line): n.source for n in (graph.all_nodes() if graph else ()) if n.source}
    files = list(dict.fromkeys([*draft.files, *(file for file, _ in lines)]))
    comments = {raw.parts[0].partition("  # ")[2] for raw in draft.guards}
    for line in filter(None, map(line_in, sorted(comments))):
        # torch shortens the path in a comment, and may give the whole one nowhere.
        file = next((file for file in files if file.endswith(line.file)), None) or line.file
        files += [file] * (file not in files)
        lines.setdefault((file, line.line), replace(line, file=file))

    def source_at(place: Place | None) -> Source | None:
        return place and (lines.get(place[:2]) or frames.shown(frames.frame(*place)))

    try:
        guards = guard_facts.read_guards(draft.guards, naming, source_at, files, decisions, known)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, MemoryError):
        return [], False
    return [
        replace(read, guard=_with_cause(read.guard)) for read in guards
    ], draft.guards_intact and draft.outcome != "unfinished"


def _with_cause(guard: Guard) -> Guard:
    """Before 2.6, no comment says that a guard only keeps out the sizes 0 and 1."""
    match guard.expr:
        case ("le", 2, str(name)) if guard.cause == "decision" and not guard.stage and names.split(name):
            return replace(guard, stage="trace", cause="zero_one")
    return guard


def _symbols(
    draft: Draft,
    naming: Naming,
    graph: Graph | None,
    guards: Sequence[ReadGuard],
    known: Mapping[str, Scalar],
    expression: Callable[[str], Expr],
) -> Iterator[Symbol]:
    attempt = draft.attempt
    # torch logs only the first source of a symbol. The others are the inputs' sizes that the graph prints alike.
    sharing: dict[Expr, list[str]] = {}
    makers: dict[Expr | None, str] = {}
    for node in graph.all_nodes() if graph else ():
        for value in node.values:
            for dim, size in enumerate(value.shape or () if node.kind == "input" and node.op else ()):
                sharing.setdefault(size, []).append(names.size(node.op, dim))
            for made in (*(value.shape or ()), value.expr) if node.kind == "op" else ():
                makers.setdefault(made, node.op)
    if graph is None and "dynamic" in draft.options:
        # With dynamic=True, a size has no symbol of its own only if it shares that of the first equal one.
        own = {naming.of_text(each.source or ""): each.example for each in attempt.symbols.values()}
        for size, hint in known.items():
            if ".size(" in size and size not in own and not naming.is_state(size):
                sharing.setdefault(next((first or "" for first in own if own[first] == hint), "?"), []).append(size)
    marked = {
        variables(read.guard.expr or 0)[0].removesuffix("._marks")
        for read in guards
        if " has no mark but " in read.guard.text
    }
    for name, created in attempt.symbols.items():
        first = naming.of_text(created.source) if created.source else None
        if created.source and not first:
            continue
        others = (*sharing.get(first or "", ()), *map(naming.of_text, attempt.shared.get(name, ())))
        sources = tuple(dict.fromkeys(filter(None, (first, *others))))
        lower, _, upper = created.range.strip("[]").partition(",")
        if not sources:
            reason: str | None = "data" if "u" in name else None
        elif any((names.split(source) or ("",))[0] in marked for source in sources):
            reason = "marked"
        else:
            reason = "dynamic" if "dynamic" in draft.options else "automatic" if draft.reasons else None
        yield Symbol(
            name=name,
            sources=sources,
            lower=fields.number(lower),
            upper=fields.number(upper),
            example=known.get(first or ""),
            replacement=expression(attempt.replacements[name]) if name in attempt.replacements else None,
            reason=reason,
            source=created.line,
            op=None if sources else makers.get(name),
        )


def _is_symbolic(graph: Graph) -> bool:
    inputs = (value for node in graph.nodes if node.kind == "input" for value in node.values or (None,))
    return any(
        value is None or value.shape is None or any(type(size) is not int for size in value.shape) for value in inputs
    )


def _certain(
    example: Mapping[str, Scalar], symbols: Sequence[Symbol], graph: Graph | None, dynamic: bool
) -> dict[str, Scalar]:
    """Without a graph, a size that equals a symbol's may share that symbol or be static, so it gives no guard."""
    symbolic = {source for symbol in symbols for source in symbol.sources}
    hints = {symbol.example for symbol in symbols} if graph is None and not dynamic else set()
    return {
        name: value for name, value in example.items() if name in symbolic or not (".size(" in name and value in hints)
    }


def _inputs_as_graph(example: Mapping[str, Scalar]) -> Graph:
    """Tracing that fails logs no graph, but its inputs' strides follow from their sizes all the same."""
    leaves = [leaf for leaf in leaves_of(example, ()).values() if leaf.kind == "tensor"]
    follows = follows_of(leaves)
    strides = {
        leaf.name: tuple(
            follows.get(names.stride(leaf.name, dim), step) for dim, step in enumerate(leaf.value.layout.stride)
        )
        for leaf in leaves
    }
    return Graph(tuple(Node(name, "input", name, values=(Value(stride=stride),)) for name, stride in strides.items()))


def _failures(draft: Draft) -> Iterator[Failure]:
    if draft.error:
        failure = errors.failure_of(draft.error, draft.exact)
        failure = errors.with_derivative(failure, draft.warnings)
        backward, suppressed = failure.backward or draft.fails_backward, draft.suppressed and not draft.strict
        yield replace(failure, backward=backward, suppressed=suppressed, source=failure.source or draft.blamed)
    yield from {(each.message, each.source): each for each in draft.failures}.values()


def _placed(
    failure: Failure,
    draft: Draft,
    naming: Naming,
    stages: Sequence[Stage],
    symbols: Sequence[Symbol],
    decisions: Sequence[Guard],
    renames: Mapping[str, Expr],
) -> Failure:
    """The failure in the user's names, with the node and the lines that the rest of the compile points to."""
    failure = replace(
        failure, expressions={name: _logical(substitute(each, renames)) for name, each in failure.expressions.items()}
    )
    first = next((stage.graph for stage in stages if stage.graph), None)
    nodes = [
        node
        for node in _last_nodes(stages, failure.backward)
        if (node.name == failure.node if failure.node else node.op == failure.op)
    ]
    if not nodes and draft.error and failure.stage == "lowering":
        nodes = _lowered(frames.lowerings(errors.stack_of(draft.error)), stages, failure.backward)
    nodes = [node for node in nodes if failure.source is None or str(node.source) == str(failure.source)]
    if nodes:
        node, several = nodes[0], len({node.source for node in nodes}) > 1
        failure = replace(failure, op=node.op, node=node.name, source=failure.source or node.source, likely=several)
    output = draft.error[0].text if draft.error else ""
    if failure.cause == "constraint":
        guard = guard_facts.violated_guard(output, naming, symbols, decisions)
        if guard is not None:
            return guard_facts.blame_guard(
                replace(failure, expressions={}), replace(guard, source=guard.source or failure.source)
            )
    if failure.stage != "guard":
        return with_scalar_lines(failure, first, symbols, output)
    if failure.cause is None and failure.source is None:
        return guard_facts.blame_mutation(failure, first, {source for symbol in symbols for source in symbol.sources})
    return failure
