"""Julia as a `Compiler`. Its parts are imported when they are needed."""

from collections.abc import Sequence
from pathlib import Path

from compdbg.compilers.file_compiler import FileCompiler
from compdbg.formats.archive import Bundle
from compdbg.model import Run
from compdbg.model.compiler import Attachments, KeptProgram


class Julia(FileCompiler):
    name = "julia"
    suffixes = (".jl",)

    def compile_file(self, path: Path, content: bytes, flags: Sequence[str], timeout: float | None) -> Bundle:
        from compdbg.compilers.julia.recorder import record

        return record(path, content, flags, timeout)

    def read_text(self, text: str) -> Run | None:
        from compdbg.compilers.julia.logs import read

        return read(text)

    def open(self, run: Run, attachments: Attachments) -> KeptProgram:
        return KeptProgram(
            attachments, "Julia compiles for types, not for sizes, so this recording has no sizes to try."
        )
