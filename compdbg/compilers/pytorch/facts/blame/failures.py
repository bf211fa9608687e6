"""Makes a failure of a compiler's error, live or in a log, and finds its line in the rest of the compile."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from compdbg.compilers.pytorch.facts import messages, stacks
from compdbg.compilers.pytorch.facts.blame.code_errors import blame_kernel
from compdbg.compilers.pytorch.facts.blame.scalar_lines import with_scalar_lines
from compdbg.compilers.pytorch.facts.blame.surroundings import explained
from compdbg.compilers.pytorch.facts.blame.users_kernels import blame_users_kernel
from compdbg.compilers.pytorch.facts.builder import CompileBuilder
from compdbg.compilers.pytorch.facts.causes import AT_RUN_TIME, cause_at, cause_of
from compdbg.compilers.pytorch.facts.decisions import origin_of
from compdbg.compilers.pytorch.facts.forms import form_in
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.model import Failure, Graph, Guard, Source
from compdbg.model.kinds import FROM_DATA, TorchStage
from compdbg.shapes import Expr, conjuncts, variables
from compdbg.shapes.parsing import parse

MAX_TRACEBACK = 60_000
GUARD_CHECK = rf"{messages.loose('Guard check failed')}|{messages.loose('Guard failed on the same frame')}"
_STAGES: tuple[tuple[TorchStage, str], ...] = (
    ("guard", rf"{GUARD_CHECK}|ConstraintViolationError|Constraints violated"),
    (
        "codegen",
        r"CppCompileError|C\+\+ compile error|CompilationError|Triton cannot compile"
        r"|No valid triton configs|out of resource: |PTXAS",
    ),
    ("runtime", "|".join(pattern for _, pattern in AT_RUN_TIME)),
    ("lowering", messages.loose("LoweringException")),
)
_PINNED = (
    r"values of (?P<dim>\w+) = (?P<source>\S+) in the specified range .* a constant \((?P<value>\d{1,18})\)",
    r"You marked (?P<dim>\S+) as dynamic but your code specialized it to be a constant \((?P<value>\d{1,18})\)",
    r"values of RelaxedUnspecConstraint\((?P<dim>\S+)\) are valid because .* constant \((?P<value>\d{1,18})\)",
)


def stage_in_words(errors: Iterable[str]) -> TorchStage | None:
    """`errors` are the class and the message of each in a chain, the first to be raised first."""
    return next((stage for each in errors for stage, pattern in _STAGES if re.search(pattern, each[:350])), None)


def bare_failure(exception: str, text: str, traceback: str) -> Failure:
    """What any error tells, whatever raised it."""
    message = ": ".join(filter(None, (exception, messages.essence(text))))
    kernel = re.search(
        r"\btriton_[a-z]{3}_fused\w*|(?<=Triton cannot compile )\w+(?=:)|(?<=in function )\w+(?=\. Try)", message
    )
    return Failure(message, exception=exception, traceback=traceback[-MAX_TRACEBACK:], kernel=kernel and kernel[0])


def classified(
    failure: Failure, places: Sequence[Place], errors: Iterable[str], stage: TorchStage | None, raising_line: str = ""
) -> Failure:
    """With its cause, its direction and its stage. `stage` is what its source knows besides the stack and the words."""
    errors = list(errors)
    worded = stage_in_words(errors)
    stage = worded if worded == "guard" and stage != "runtime" else stage or stacks.stage_of(places) or worded
    failure = replace(failure, stage=stage, backward=stacks.is_backward(places), cause=cause_of(failure.message))
    return explained(failure, raising_line, "".join(errors[:1]), places)


class Clues(NamedTuple):
    compile: CompileBuilder
    output: str
    """The error's whole text."""
    at_hand: Sequence[Expr] = ()
    """The expressions that its innermost frames were given, where they can be seen."""
    source_at: Callable[[Place], Source | None] | None = None
    """Reads a line of the user's files, where those are at hand."""


def placed(failure: Failure, clues: Clues) -> Failure:
    if failure.cause in FROM_DATA:
        failure = replace(failure, cause=cause_at(failure.compiler_source) or failure.cause)
    for applies, blame in _RULES:
        failure = blame(failure, clues) if applies(failure) else failure
    return failure


def blame_guard(failure: Failure, guard: Guard | None) -> Failure:
    if guard is None or guard.expr is None:
        return replace(failure, expressions={})
    return replace(
        failure,
        source=guard.source or failure.source,
        op=guard.op,
        backward=guard.backward,
        compiler_source=guard.compiler_source,
        expressions={"guard": guard.expr},
    )


def _narrowed_mark(failure: Failure, clues: Clues) -> Failure:
    """Blames the first decision that narrowed a size which the user had marked as dynamic."""
    naming, symbols, decisions = clues.compile.naming, clues.compile.symbols, clues.compile.decisions
    quoted = re.search(r"satisfy the generated guard (.*?)\.?$", clues.output, re.MULTILINE)
    for part in conjuncts(parse(quoted[1], naming.of_syntax)) if quoted else ():
        if origin := origin_of(part, clues.compile.origins, symbols):
            return blame_guard(failure, origin)
    marked = set(map(naming.of_text, re.findall(r"[LG]\['\w+'\][^\s,()]*\.size\(\)\[\d+\]", clues.output)))
    declared = {name: size for name, size in clues.compile.declared.items() if re.search(rf"\b{name}\b", clues.output)}
    marked |= set(declared.values())
    marked |= {symbol.sources[0] for symbol in symbols if marked.intersection(symbol.sources)}
    about = [guard for guard in decisions if marked.intersection(variables(guard.expr or 0))]
    pins = [guard for guard in about if isinstance(guard.expr, tuple) and guard.expr[0] == "eq"]
    return blame_guard(failure, next(iter(pins or about[-1:]), None))


def _pinned_dim(failure: Failure, clues: Clues) -> Failure:
    """Says which size a `Dim` stands for, and what it became."""
    said = next(filter(None, (re.search(pattern, clues.output) for pattern in _PINNED)), None)
    if said is None:
        declared = re.search(r"values of (\w+) = \S+ in the specified range", clues.output)
        hint = declared and f"Give `{declared[1]}` a range in which this guard holds, or declare it `Dim.AUTO`."
        return replace(failure, hints=(hint,)) if hint else failure
    dim, value, source = said["dim"], int(said["value"]), said.groupdict().get("source")
    size = clues.compile.declared.get(dim) or clues.compile.naming.of_text(source or dim)
    subject = (
        f"`{size}` was declared as `{dim}`" if size and dim.isidentifier() else f"`{size or dim}` was marked dynamic"
    )
    failure = replace(failure, sizes=(size,) if size else failure.sizes)
    if value > 1:
        by = "this line" if failure.source else "the code"
        rewrite = "" if failure.source and failure.source.package else f", or rewrite {by} so that it takes any size"
        hints = (f"Declare this size `Dim.AUTO` or `Dim.STATIC`{rewrite}.",)
        detail = f"{subject}, but {by} works only if it is {value}."
        return replace(failure, detail=detail, hints=hints if dim.isidentifier() else None)
    return replace(
        failure,
        source=failure.source or _first_use(clues.compile, (size or "").rpartition(".size(")[0]),
        detail=f"{subject}, but it is {value} in the example, and torch takes a size of 0 or 1 for a constant.",
        hints=(f"Give an example in which `{size or dim}` is 2 or more.",),
    )


def _first_use(compile: CompileBuilder, tensor: str) -> Source | None:
    """An exported graph does not name its inputs, so the tensor is known by its sizes."""
    graph, form = compile.stages.first_graph or Graph(), form_in(compile.example, tensor)
    inputs = [node for node in graph.nodes if node.kind == "input" and node.values and form]
    alike = [node.name for node in inputs if form and node.values[0].shape == form.shape]
    readers = (node.source for node in graph.nodes if len(alike) == 1 and alike[0] in node.inputs)
    return next(filter(None, readers), None)


def _changed_input(failure: Failure, clues: Clues) -> Failure:
    """Guards are built from the inputs as tracing left them, so a line that changed one's size can lose a symbol."""
    graph, in_guards = clues.compile.stages.first_graph, failure.stage == "guard"
    used = (in_guards and variables(("add", *clues.at_hand))) or clues.compile.example
    nodes = graph.nodes if graph else ()
    inputs = {node.name for node in nodes if node.kind == "input" and any(n.startswith(f"{node.op}.") for n in used)}
    for node in nodes:
        in_place = node.op.endswith("_") and not node.op.endswith("__")
        if in_place and node.source and inputs.intersection(node.inputs[:1]):
            return replace(failure, source=node.source, node=node.name, likely=True)
    return failure


def _guarded_array(failure: Failure, clues: Clues) -> Failure:
    """An input has no line of its own, so this takes the first that uses it."""
    name = re.search(r"___from_numpy\((?:L\[')?(\w+)", clues.output)
    nodes = (clues.compile.stages.first_graph or Graph()).nodes
    inputs = {node.name for node in nodes if name and node.kind == "input" and re.search(rf"\b{name[1]}\b", node.op)}
    return replace(failure, source=next((it.source for it in nodes if inputs.intersection(it.inputs)), None))


def _quoted_kernel(failure: Failure, clues: Clues) -> Failure:
    return blame_kernel(failure, clues.compile.stages.stages, clues.output)


def _users_kernel(failure: Failure, clues: Clues) -> Failure:
    return blame_users_kernel(failure, clues.compile, clues.output, clues.source_at)


def _arithmetic(failure: Failure, clues: Clues) -> Failure:
    compile, output, at_hand, _ = clues
    return with_scalar_lines(failure, compile.stages.first_graph, compile.symbols, output, at_hand)


_RULES: tuple[tuple[Callable[[Failure], object], Callable[[Failure, Clues], Failure]], ...] = (
    (lambda each: each.cause == "constraint", _narrowed_mark),
    (lambda each: each.cause == "constraint", _pinned_dim),
    (
        lambda each: each.stage == "guard" and each.cause not in ("constraint", "guard_raised", "guard_false"),
        _changed_input,
    ),
    (lambda each: each.cause == "array_in_inference", _guarded_array),
    (lambda each: each.source is None and re.search(r"mutat|alias", each.message), _changed_input),
    (lambda each: each.cause in ("bad_code", "out_of_resources"), _users_kernel),
    (lambda each: each.source is None and (each.cause == "bad_code" or each.kernel), _quoted_kernel),
    (lambda each: each.stage != "guard", _arithmetic),
)
"""Each rule's condition, and what it blames. All that apply are applied, in this order."""
