"""Places an error that has no stack, by finding the line of the installed torch that has its words."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compdbg.compilers.pytorch.facts.blame.failures import bare_failure
from compdbg.compilers.pytorch.facts.roots import torch_folders
from compdbg.compilers.pytorch.logs import frames
from compdbg.compilers.pytorch.logs.tracebacks import chains_in
from compdbg.model import Failure
from compdbg.model.kinds import TorchStage

MAX_SOUGHT = 3
_MIN_OWN_CHARACTERS = 20
"""Fewer could be anybody's words."""
_STAGES: dict[str, TorchStage | None] = {
    "_functorch/partitioners.py": "aot",
    "_functorch/aot_autograd.py": "aot",
    "_functorch/_aot_autograd/*.py": None,
    "_inductor/scheduler.py": "codegen",
    "_inductor/codegen/*.py": "codegen",
    "_inductor/fx_passes/*.py": "lowering",
    "_inductor/*.py": None,
    "_dynamo/*.py": None,
    "_dynamo/variables/*.py": "trace",
    "export/*.py": None,
    "_export/**/*.py": None,
    "fx/experimental/symbolic_shapes.py": None,
}
"""The first that fits a file counts. Some files serve several stages."""
_OF_TORCH = ("AssertionError", "RuntimeError", "NotImplementedError")
"""The compiler imitates Python's other errors, word for word."""


def recognized(lines: Sequence[str]) -> Iterator[Failure]:
    bare = [chain[-1] for chain in chains_in(lines) if not chain[-1].frames and chain[-1].name in _OF_TORCH]
    for error in bare[:MAX_SOUGHT]:
        if len(places := dict(_raisers(error.name, error.text.partition("\n")[0][:500]))) == 1:
            [((file, line), stage)] = places.items()
            who = (
                "An internal check of the compiler's fails"
                if error.name == "AssertionError"
                else "The compiler raises it"
            )
            detail = f"{who}. The text has no stack, but the torch that is installed here has these words in `{file}`."
            failure = bare_failure(error.name, error.text.partition("\n\n")[0], "")
            yield replace(failure, stage=stage, compiler_source=frames.frame(file, line), detail=detail)


def _raisers(exception: str, message: str) -> Iterator[tuple[tuple[str, int], TorchStage | None]]:
    folders, seen = torch_folders(), set[Path]()
    phrases = {
        " ".join(words).encode() for words in re.findall(r"(?=\b([a-z]{2,}) ([a-z]{2,}) ([a-z]{2,})\b)", message)
    }
    if not (folders and phrases):
        return
    root = Path(folders[0])
    for pattern, stage in _STAGES.items():
        for path in sorted({*root.glob(pattern)} - seen):
            seen.add(path)
            source = path.read_bytes()
            for node in ast.walk(ast.parse(source)) if any(words in source for words in phrases) else ():
                if _has_words(node, exception, message):
                    yield (f"torch/{path.relative_to(root).as_posix()}", node.lineno), stage  # type: ignore[attr-defined]


def _has_words(node: ast.AST, exception: str, message: str) -> bool:
    match node:
        case ast.Raise(ast.Call(ast.Name(name), [text, *_])) if name == exception:
            pass
        case ast.Assert(_, ast.expr() as text) if exception == "AssertionError":
            pass
        case _:
            return False
    parts = text.values if isinstance(text, ast.JoinedStr) else [text]
    fixed = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
    pieces, rest = [piece.strip().partition("\n")[0].strip() for piece in fixed], message
    if sum(map(len, pieces)) < _MIN_OWN_CHARACTERS:
        return False
    for piece in filter(None, pieces):
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return True
