"""IREE as a `Compiler`. Its parts are imported when they are needed."""

from collections.abc import Sequence
from pathlib import Path

from compdbg.compilers.file_compiler import FileCompiler
from compdbg.formats.archive import Bundle
from compdbg.model import Run
from compdbg.model.compiler import Attachments, KeptProgram


class Iree(FileCompiler):
    name = "iree"
    suffixes = (".mlir", ".mlirbc", ".onnx")

    def compile_file(self, path: Path, content: bytes, flags: Sequence[str], timeout: float | None) -> Bundle:
        from compdbg.compilers.iree.recorder import record

        return record(path, content, flags, timeout)

    def read_text(self, text: str) -> Run | None:
        from compdbg.compilers.iree.logs import read

        return read(text)

    def open(self, run: Run, attachments: Attachments) -> KeptProgram:
        from compdbg.compilers.iree.probing import KeptMlir

        return KeptMlir(run, attachments)
