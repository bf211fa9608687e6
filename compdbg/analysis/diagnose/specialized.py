"""Findings for sizes that began symbolic and ended as one number, so that any other value will recompile."""

from collections.abc import Iterator

from compdbg.analysis.diagnose.guard_rules import for_a_pinned_size
from compdbg.analysis.diagnose.symbolic import is_size, why_symbolic
from compdbg.analysis.diagnose.wording import function_title, heading, in_users_terms, sentences
from compdbg.model import Compile, Finding, Guard, Run
from compdbg.model.text import listed
from compdbg.shapes import Scalar


def specialized_sizes(run: Run) -> Iterator[Finding]:
    recompiled = {name for finding in run.findings if finding.closest for name in finding.sizes if finding.source}
    groups: dict[object, list[tuple[Compile, int, str]]] = {}
    for compile in run.compiles:
        for index, name in _pins(run, compile) if compile.outcome == "ok" else ():
            if name not in recompiled:
                groups.setdefault((compile.frame, compile.guards[index].source), []).append((compile, index, name))
    for group in groups.values():
        compile = group[0][0]
        own = {name: index for each, index, name in group if each is compile}
        guard = compile.guards[group[0][1]]
        texts = [compile.guards[index].text for index in own.values()]
        where = f" ({guard.compiler_source})" if guard.compiler_source else ""
        stage = f" in {guard.stage}" if guard.stage else ""
        finding = Finding(
            kind="specialized",
            message=f"specialized: {' and '.join(texts)}",
            title=heading("specialized", None, listed(own, quoted=False), function_title(compile)),
            explanation=sentences(
                why_symbolic(run, compile, own),
                f"Then a guard{stage}{where} required {listed(texts)}, so any other value compiles again.",
            ),
            stage=guard.stage,
            function=compile.function or None,
            compile=compile.id,
            call=compile.call,
            backward=guard.backward,
            op=guard.op,
            source=guard.source,
            compiler_source=guard.compiler_source,
            sizes={name: compile.example.get(name) for name in own},
            expr=guard.expr,
            compiles=tuple(dict.fromkeys(each.id for each, _, _ in group)),
            guards=tuple(own.values()),
            hints=(for_a_pinned_size(listed(own), guard.source),),
        )
        yield in_users_terms(finding, compile)


def _pins(run: Run, compile: Compile) -> Iterator[tuple[int, str]]:
    symbolic = {source for symbol in compile.symbols for source in symbol.sources if source in compile.example}
    passing = _sizes_first_seen(run, compile)
    for index, guard in enumerate(compile.guards):
        match guard.expr:
            case ("eq", str(name), int(value)) if name in symbolic and is_size(name) and value not in passing:
                if guard.cause != "required" and not _fits_weights(compile, guard, value):
                    yield index, name


def _sizes_first_seen(run: Run, compile: Compile) -> set[Scalar]:
    """The sizes of a tensor that no earlier compile had, such as a mask that only some calls give.

    They start out static, and pin the symbolic sizes that must equal them. That ends when they first change.
    """
    earlier = [run.compile_by_id[id].example for id in compile.rivals]
    return {
        compile.example[name]
        for name, reason in compile.static.items()
        if earlier and reason == "unchanged" and is_size(name) and all(name not in values for values in earlier)
    }


def _fits_weights(compile: Compile, guard: Guard, value: int) -> bool:
    """Whether the size had to match a weight on the same line. Then no other value is valid, and nothing is lost."""
    nodes = compile.graph.nodes
    weights = {
        node.name
        for node in nodes
        if node.kind == "input"
        and f"{node.op}.dim()" not in compile.example
        and any(value in (v.shape or ()) for v in node.values)
    }
    return any(weights.intersection(node.inputs) for node in nodes if guard.source in (None, node.source))
