"""What a file holds of a Julia script: the lines that its IR came from, and those that a finding blames."""

from compdbg.formats.privacy import lone_lines
from compdbg.formats.privacy.excerpts import marked_excerpt
from compdbg.model import Run, Source


class JuliaSource:
    """A script is run as well as compiled, so unlike an IREE program it can hold anything."""

    def __init__(self, run: Run) -> None:
        graphs = (stage.graph for compile in run.compiles for stage in compile.stages if stage.graph)
        compiled = [node.source for graph in graphs for node in graph.all_nodes()]
        compiled += [compile.source for compile in run.compiles]
        blamed = [source for finding in run.findings for source in (finding.source, *finding.related)]
        self._compiled = {(source.file, source.line) for source in compiled if source}
        self._shown = self._compiled | {(source.file, source.line) for source in blamed if source}

    def line(self, source: Source) -> str:
        """A line that was not compiled has stars for its strings."""
        code = lone_lines.without_comment(source.text or "")
        if (source.file, source.line) in self._compiled:
            return code
        return lone_lines.with_strings_starred(code)

    def text(self, file: str, text: str) -> str:
        numbered = enumerate(text.split("\n"), 1)
        kept = {at: self.line(Source(file, at, line)) for at, line in numbered if (file, at) in self._shown}
        return marked_excerpt(text, kept)
