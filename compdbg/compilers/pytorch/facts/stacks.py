"""Reads a stage, a direction and the line to blame off a stack. It needs no torch, so it serves logs too."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from compdbg.compilers.pytorch.facts import roots
from compdbg.model.kinds import GuardCause, TorchStage, Wrapper


class Place(NamedTuple):
    file: str
    line: int
    function: str


_MACHINERY = frozenset(
    {"torch", "compdbg", "sympy", "mpmath", "triton", "IPython", "ipykernel", "_pytest", "pluggy", "click"}
)
"""The installed packages that compile a program or start it. Any other is part of the program."""
_MADE_UP = ("<frozen", "<eval_with_key", "<lambda", "<template")
_GENERATED = re.compile(r"/[a-z0-9]{2}/c[a-z0-9]{51}\.py$")

# Code that only carries out a question about a size, on behalf of the line that asked it.
_SIZE_HELPERS = re.compile(
    r"^(?:__init__\.py|fx/experimental/(?:sym_node|symbolic_shapes|recording)\.py|utils/_sympy/|utils/_stats\.py"
    r"|_inductor/(?:sizevars|virtualized)\.py|_ops\.py|_dynamo/(?:exc|eval_frame)\.py|_guards\.py)"
)

COMPILE_STARTS = frozenset({"_compile", "_backward_impl"})
_BACKWARD = frozenset(
    {"compile_fx_backward", "_aot_stage2b_bw_compile", "bw_compiler", "_engine_run_backward", "_backward_impl"}
)
_CALLS_INTO_CPP = frozenset({"_engine_run_backward", "run_node", "__torch_function__"})
_CODEGEN = frozenset({"compile_to_module", "compile_to_fn", "codegen", "codegen_with_cpp_wrapper"})
_DISK_CACHE = frozenset(
    {"_lookup_graph", "find_guarded_entry", "cache_hit_post_compile", "evaluate_guards", "_check_guards"}
)
_WRAPPERS: dict[str, Wrapper] = {
    "nn/parallel/distributed.py": "DDP",
    "distributed/_composable/replicate.py": "DDP",
    "distributed/fsdp/": "FSDP",
}


@lru_cache(maxsize=4096)
def in_torch(file: str) -> str | None:
    """The path of a file within torch, such as `_inductor/graph.py`; None for any other file."""
    package, _, path = (roots.installed_path(file) or "").partition("/")
    return path if package == "torch" else None


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed package, and so is not the user's to edit."""
    return roots.installed_path(file) is not None


def package_of(file: str) -> str | None:
    path = roots.installed_path(file)
    return None if path is None else path.partition("/")[0].removesuffix(".py")


def is_generated(file: str) -> bool:
    """Whether Inductor wrote this file."""
    return bool(_GENERATED.search(file.replace("\\", "/")))


@lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    """Whether a file holds the user's program, which includes the models that they import."""
    package = (roots.installed_path(file) or "").partition("/")[0]
    return not (package in _MACHINERY or file.startswith(_MADE_UP) or is_generated(file) or roots.is_standard(file))


def users_place(places: Sequence[Place]) -> Place | None:
    """The innermost line of the user's. Like all stacks here, `places` starts with the outermost."""
    return next((place for place in reversed(places) if is_users(place.file)), None)


def own_place(places: Sequence[Place]) -> Place | None:
    """The same, but a library's line only where the stack has none that the user can change."""
    written = [place for place in places if not is_installed(place.file) and place.file != "<string>"]
    return users_place(written) or users_place(places)


def wrapper_at_work(places: Sequence[Place]) -> Wrapper | None:
    """The wrapper of torch's that a stack is in. None once that has handed on to a module or to the user's code."""
    for place in reversed(places):
        path = in_torch(place.file) or ""
        if is_users(place.file) or path.startswith("nn/modules/"):
            return None
        for folder, wrapper in _WRAPPERS.items():
            if path.startswith(folder):
                return wrapper
    return None


def is_compilers(place: Place) -> bool:
    """Whether a line made a decision of its own, as opposed to evaluating a size for its caller."""
    path = in_torch(place.file)
    return not _SIZE_HELPERS.match(path) if path else is_users(place.file)


def deciding_place(places: Sequence[Place]) -> Place | None:
    """The compiler's line that asked or raised. None where that is C++, and the last line of Python only called it."""
    place = next((place for place in reversed(places) if is_compilers(place)), None)
    return None if place is None or (in_torch(place.file) and place.function in _CALLS_INTO_CPP) else place


def compile_start(places: Sequence[Place]) -> int:
    """Where in a stack the innermost compile begins; 0 if the stack does not show that."""
    for index in reversed(range(len(places))):
        file, _, function = places[index]
        if function in COMPILE_STARTS and starts_compile(file, function):
            return index
    return 0


def starts_compile(file: str, function: str) -> bool:
    path = in_torch(file)
    return (path, function) == ("_dynamo/convert_frame.py", "_compile") or bool(path and function == "_backward_impl")


def stage_of(places: Sequence[Place]) -> TorchStage | None:
    """The stage that a stack is in. None within a backend that is not torch's, or outside a compile."""
    return _stage_among(frozenset(_within_torch(places[compile_start(places) :])))


def _stage_among(seen: frozenset[tuple[str, str]]) -> TorchStage | None:
    """By torch's files and functions."""

    def has(prefix: str | tuple[str, ...], *functions: str) -> bool:
        return any(path.startswith(prefix) and (not functions or name in functions) for path, name in seen)

    # A later stage runs code of the earlier ones, never the reverse, so the latest one that shows is the right one.
    if has("_dynamo/guards.py", "__init__", "build_guards", "SHAPE_ENV") and not has("_dynamo/symbolic_convert.py"):
        return "guard"
    if has("_inductor/graph.py", *_CODEGEN) or has(("_inductor/scheduler.py", "_inductor/codegen/")):
        return "codegen"
    if has(("_inductor/graph.py", "_inductor/fx_passes/")) or has("_inductor/compile_fx.py", "_compile_fx_inner"):
        return "lowering"
    if has("export/_trace.py", "_non_strict_export"):
        return "trace"
    if has("_functorch/aot_autograd.py") or has("_functorch/partitioners.py"):
        return "aot"
    if has("_dynamo/output_graph.py", "call_user_compiler", "_call_user_compiler"):
        return "lowering" if has("_inductor/") else None
    return (
        "trace"
        if has(("export/_trace.py", "_dynamo/symbolic_convert.py", "_dynamo/convert_frame.py", "_dynamo/variables/"))
        else None
    )


def is_backward(places: Sequence[Place]) -> bool:
    """Whether a stack is tracing, compiling or running a backward graph."""
    seen = _within_torch(places[compile_start(places) :])
    return stage_of(places) != "trace" and any(name in _BACKWARD for _, name in seen)


def decision_cause(places: Sequence[Place]) -> GuardCause:
    """`required` where an op states what it needs. Inductor pins sizes for its own convenience in the same way."""
    asserted = any(place.function == "expect_true" for place in places)
    return "required" if asserted and stage_of(places) not in ("lowering", "codegen") else "decision"


def is_disk_cache(places: Sequence[Place]) -> bool:
    return any(name in _DISK_CACHE for _, name in _within_torch(places))


def parse_places(text: str) -> list[Place]:
    """The frames of a formatted traceback, or of a node's `stack_trace`."""
    return [Place(m[1], int(m[2]), m[3]) for m in re.finditer(r'File "([^"\n]+)", line (\d+), in (\S+)', text)]


def _within_torch(places: Iterable[Place]) -> Iterable[tuple[str, str]]:
    return ((path, place.function) for place in places if (path := in_torch(place.file)))


def place_in_comment(comment: str, files: Sequence[str]) -> Place | None:
    """The user's line in a guard's comment. torch shortens the path, so it is matched with the traced files."""
    match = re.search(r"# +(\S[^#]*?):(\d+) in (\S+)", comment)
    file = next((file for file in files if file.endswith(match[1])), None) if match else None
    return Place(file, int(match[2]), match[3]) if match and file and is_users(file) else None
