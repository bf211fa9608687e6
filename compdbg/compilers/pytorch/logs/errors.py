"""Reads the facts of a failure from the text of its error."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts import messages, stacks
from compdbg.compilers.pytorch.facts.blame.failures import GUARD_CHECK, bare_failure, classified, stage_in_words
from compdbg.compilers.pytorch.facts.blame.refusals import with_refusal
from compdbg.compilers.pytorch.facts.blame.surroundings import is_known
from compdbg.compilers.pytorch.facts.messages import loose
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.logs import frames
from compdbg.compilers.pytorch.logs.tracebacks import EXCEPTION, Raised, frames_in
from compdbg.compilers.pytorch.logs.wrapping import expression_at
from compdbg.model import Failure, Source
from compdbg.model.kinds import FROM_DATA, TorchStage
from compdbg.shapes import Expr, variables
from compdbg.shapes.parsing import parse
from compdbg.shapes.syntax import nodes_on

# Each phrase is followed by an expression, up to the pattern beside it or else to the end of a line.
_EXPRESSION_PHRASES = (
    ("cannot determine truth value of Relational:", None),
    ("should be of numeric type, got", r"\.(?!\s*\d)"),
    ("from data-dependent expression", r"\(\s*" + loose("unhinted")),
    ("Could not guard on data-dependent expression", r"\(\s*" + loose("unhinted")),
)
_COMPILERS_OWN = re.compile(
    r"^torch\.(?:_dynamo|_inductor|_functorch|_subclasses|_export|fx)\.|BackendCompilerFailed|InductorError"
    r"|TorchRuntimeError|TorchDynamoError|GuardOnDataDependent|^Unsupported\b|truth\s*value\s*of\s*Relational"
)
ADVICE = re.compile(r"Set TORCHDYNAMO_VERBOSE=1|Set TORCH_LOGS=|You can suppress this exception and fall back")
"""Dynamo ends each of its errors with this."""
_ABOUT_COMPILING = re.compile(
    r"torch\.compile\b|\b_orig_mod\b|torchinductor|\bDynamo\b|OptimizedModule|Triton Error \["
)
_LIMITS = re.compile(r"(?:Recompile|Cache)Limit(?:Hit|Exceeded)$")
_CUT_OFF = "The text is cut off where the error's own words were, so it shows where that arose, but not why."
_OF_TRACING = ("Unsupported", "TorchRuntimeError", "UncapturedHigherOrderOpError", "GuardOnDataDependentSymNode")
_OF_BACKENDS = ("BackendCompilerFailed", "InductorError")
_TRACING_FILES = ("torch/_subclasses/", "torch/fx/experimental/")
_COMPILERS_FILES = ("torch/_dynamo/", "torch/_inductor/", "torch/_functorch/", "torch/_export/", "torch/export/")
_USER_STACKS = re.compile(
    rf"{loose('from user code:')}|Found from ?:|Original traceback:|Stack trace:"
    r"|User [Ss]tack[^\n:]{0,40}:|user code at:"
)
_STACK_END = re.compile(r"\n\s*\n(?=\S)|\. To prevent ")
_WRAPPER = re.compile(r"(?:backend=\S{1,200}|\w+) raised:?\s*")
_TARGET = re.compile(r"target:\s*([\w.\n]{1,200}?)\s*args\[|target:\s*([\w.]+)")
_EXECUTING = re.compile(r"While executing %(\w+).*?target=(?:torch\.ops\.)?([\w.]+)\]")
_RUNNING = re.compile(r"Error in op: torch\.ops\.([\w.]+)")
_TRACING = re.compile(r"(?:running|fake tensors:) call_(?:function|method) (?:<(?:built-in )?\w+ )?([\w.]+)")
_DERIVATIVE = re.compile(r"Error detected in (\w+?)Backward\d*\. Traceback of forward call[^\n]*((?:\n +.*)+)")


def is_compilers(chain: Sequence[Raised]) -> bool:
    """Whether an error has anything to do with compiling."""
    said = [str(each).partition("\n\n")[0] for each in chain]
    return (
        is_wrapped(chain)
        or bool(stage_in_words(map(str, chain)))
        or any(_ABOUT_COMPILING.search(message) or is_known(message) for message in said)
        or any("\nWhile executing %" in str(each) for each in chain)
        or passes_compiler(chain)
    )


def passes_compiler(chain: Sequence[Raised]) -> bool:
    """Whether it has a frame of the compiler's, or of code that the compiler wrote."""
    files = (*_COMPILERS_FILES, *_TRACING_FILES)
    return is_at_start(chain) or any(
        it.file.startswith(files) or stacks.is_generated(it.file) for it in stack_of(chain)
    )


def is_at_start(chain: Sequence[Raised]) -> bool:
    """Whether `torch.compile` itself raised it. That only wraps a function, and traces nothing."""
    return any((line.file, line.function) == ("torch/__init__.py", "compile") for line in stack_of(chain))


def is_wrapped(chain: Sequence[Raised]) -> bool:
    """Whether torch says that the error came from compiling, even if not from where."""
    texts = [str(each) for each in chain]
    return any(_COMPILERS_OWN.search(it[:550]) or ADVICE.search(it[:5000]) or "from user code:" in it for it in texts)


def is_limit(chain: Sequence[Raised]) -> bool:
    """Whether torch raised it for reaching the recompile limit."""
    return any(_LIMITS.search(each.name) or "recompile limit exceeded" in each.text for each in chain)


def kind_of(chain: Sequence[Raised]) -> str:
    """The class of the error that the user saw."""
    return chain[-1].name.rpartition(".")[2]


def failure_of(chain: Sequence[Raised], exact: bool) -> Failure:
    """Its expressions are in torch's symbols. `exact` says that nothing but the error is in the text."""
    chain = _passed_on(chain)
    name, text = _innermost(chain[0])
    if quoting := next((each for each in chain[1:] if each.name.endswith("errors.CompilationError")), None):
        name, text = "CompilationError", f"{quoting.text}\n{text}"
    stack = stack_of(chain)
    text, expr = _with_expression(text)
    whole_text = exact or messages.compiler_error(text) is not None
    failure = bare_failure(name, text if whole_text else re.split(r"\n\s*\n", text, maxsplit=1)[0], printed(chain))
    if not name:
        failure = replace(failure, message="", exception=None, detail=_CUT_OFF)
    first = next((index for index, each in enumerate(stack) if each.file.startswith(_COMPILERS_FILES)), 0)
    inner = stack[max(stacks.compile_start(frames.places(stack)), first) :]
    running: TorchStage | None = "runtime" if _was_running(inner) else None
    failure = classified(failure, frames.places(stack), map(str, chain), running, (stack and stack[-1].text) or "")
    if failure.stage == "trace" and kind_of(chain) in _OF_BACKENDS:
        # The frames below Dynamo's have been cut out.
        failure = replace(failure, stage=None)
    stage, cause = (
        failure.stage or _likely_stage(chain, inner),
        "guard_raised" if _guard_raised(text) else failure.cause,
    )
    asked = frames.compilers_frame(inner) if cause not in ("bad_code", "guard_raised", "constraint") else None
    whole = "\n".join(each.text for each in chain)
    target, executing = _TARGET.search(whole) or _RUNNING.search(whole), _EXECUTING.search(whole)
    if cause == "refused_compile":
        refused = replace(failure, stage="runtime", source=frames.users_frame(stack))
        return with_refusal(refused, text, Naming(), None if "torch_dynamo_resume_in" in text else {})
    traced = found[1] if cause is None and (found := _TRACING.search(whole)) else None
    # An export runs the user's lines as it traces, so they are on its stack.
    may_be_users = stage in (None, "trace") and not target
    return replace(
        failure,
        stage=stage,
        op=target[target.lastindex or 0].replace("\n", "") if target else executing[2] if executing else traced,
        node=executing[1] if executing else None,
        source=_blamed_line(chain) or (frames.users_frame(inner) if may_be_users else None),
        compiler_source=asked,
        expressions={} if expr is None else _named(expr, asked, cause),
        cause=cause,
    )


def with_derivative(failure: Failure, before: str) -> Failure:
    """Only a warning printed before the error says which derivative failed."""
    warned = _DERIVATIVE.findall(before) if failure.backward and failure.source is None else []
    if not warned:
        return failure
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[A-Z][a-z])", "_", warned[-1][0]).lower()
    return replace(failure, source=frames.users_frame(frames_in(warned[-1][1])), op=failure.op or f"aten.{words}")


def printed(chain: Sequence[Raised]) -> str:
    return "\n\n".join("\n".join([*each.printed, f"{each.name}: {_up_to_prose(each.text)}"]) for each in chain)


def stack_of(chain: Sequence[Raised]) -> list[Source]:
    """From the user's program to the line that raised first."""
    stack = [line for each in reversed(chain) for line in each.frames]
    # A report may quote the frames that matter below the message.
    return stack or frames_in(_USER_STACKS.split(chain[0].text)[0])


def _up_to_prose(text: str) -> str:
    """A paragraph that follows an error in a report starts at the margin, and is not torch's advice."""
    paragraphs = re.split(r"\n\s*\n", text)
    ours = re.compile(r"\s|from user code|Found from|User [Ss]tack|Original traceback|Command:|Output:|Set TORCH|For ")
    return "\n\n".join([paragraphs[0], *(each for each in paragraphs[1:] if ours.match(each))])


def _passed_on(chain: Sequence[Raised]) -> Sequence[Raised]:
    """The errors that only pass a cause on. One that was merely being handled at the time is not that."""
    first = len(chain) - 1
    while first > 0:
        error, before = chain[first], chain[first - 1]
        quoted = before.text.partition("\n")[0] or before.name.rpartition(".")[2]
        # Triton's error has its cause's words, and the kernel's line besides.
        if (
            before.name.startswith(("subprocess.", "concurrent."))
            or _is_tritons(error)
            or not (error.link == "cause" or quoted in error.text)
        ):
            break
        first -= 1
    return chain[first:]


def _is_tritons(error: Raised) -> bool:
    return error.name.startswith("triton.compiler.errors.") and not error.text.rstrip().endswith("^")


def _innermost(error: Raised) -> tuple[str, str]:
    """The class and the message of the error that wrappers quote."""
    name, text = error.name, error.text
    for _ in range(8):
        wrapper = _WRAPPER.match(text)
        inner = EXCEPTION.match(text, wrapper.end() if wrapper else 0) or (
            wrapper and re.compile(r"([A-Z]\w*):\s?").match(text, wrapper.end())
        )
        if not inner:
            break
        name, text = inner[1], text[inner.end() :].lstrip()
    if quoted := re.search(r"\): got (\w+)\((['\"])(.*)\2\)(?:$| from user code)", text[:20_000], re.MULTILINE):
        name, text = quoted[1], quoted[3].replace("\\n", "\n")
    return name.rpartition(".")[2], text


def _was_running(inner: Sequence[Source]) -> bool:
    """`inner` are the frames that belong to the compiler or to its code."""
    compiling = any(
        each.file.endswith(("/convert_frame.py", "/output_graph.py", "/symbolic_convert.py"))
        or ("compile" in (each.function or "") and each.file == "torch/_inductor/compile_fx.py")
        for each in inner
    )
    return not compiling and any(
        stacks.is_generated(each.file) or "runtime_wrapper" in (each.function or "") for each in inner
    )


def _likely_stage(chain: Sequence[Raised], inner: Sequence[Source]) -> TorchStage | None:
    """For a traceback that somebody has cut short."""
    if any(each.file == "torch/_inductor/lowering.py" for each in inner):
        return "lowering"
    traced = any("from user code" in each.text for each in chain) or kind_of(chain) in _OF_TRACING
    return "trace" if traced and kind_of(chain) not in _OF_BACKENDS else None


def _guard_raised(text: str) -> bool:
    """torch gives the code of a guard that is false, and the message of one that raised, which is not Python."""
    match = re.search(rf"(?:{GUARD_CHECK}).*?\d+/\d+: (.*)", text[:2000], re.DOTALL)
    reason = parse(match[1].partition("\n")[0].partition("  # ")[0]) if match else 0
    return isinstance(reason, tuple) and reason[0] == "unknown" and "mismatch" not in reason[1]


def _with_expression(text: str) -> tuple[str, Expr | None]:
    """The expression that the message quotes, and the message with that part on one line again."""
    for phrase, ending in _EXPRESSION_PHRASES:
        match = re.search(loose(phrase), text[:2000])
        if match is None:
            continue
        found = expression_at(text, match.end(), ending)
        if found is None or not variables(found[0]):
            return f"{text[: match.start()]}{phrase}{text[match.end() :]}", None
        rest = text[found[2] :]
        return f"{text[: match.start()]}{phrase} {found[1]}{' ' * rest.startswith('(')}{rest}", found[0]
    return text, None


def _named(expr: Expr, asked: Source | None, cause: str | None) -> dict[str, Expr]:
    """Under the name that the compiler's line has for it, where the line leaves no doubt."""
    nodes = nodes_on(asked.text or "") if asked and cause not in FROM_DATA else []
    if cause == "not_concrete":
        calls = [node for node in nodes if isinstance(node, ast.Call) and len(node.args) == 1]
        arguments = [ast.unparse(call.args[0]) for call in calls if ast.unparse(call.func).endswith("Integer")]
        return {arguments[0] if len(arguments) == 1 else "size": expr}
    tests = [parse(ast.unparse(node)) for node in nodes if isinstance(node, ast.Compare)]
    match tests, expr:
        case [(sign, str(name), int(bound))], (same_sign, left, same_bound) if (sign, bound) == (same_sign, same_bound):
            return {name: left}
    return {"condition": expr}


def _blamed_line(chain: Sequence[Raised]) -> Source | None:
    """torch's messages quote the stack that was being traced. The traceback itself only shows who called."""
    for error in reversed(chain):
        for section in reversed(_USER_STACKS.split(error.text)[1:]):
            if found := frames.users_frame(frames_in(_STACK_END.split(section.lstrip("\n"))[0])):
                return found
    return None
