"""The report as plain text."""

from compdbg.model import Run
from compdbg.model.text import counted, describe, printable, wrapped


def report(run: Run) -> str:
    blocks = [describe(finding) for finding in run.findings] or ["No findings."]
    footer = [summary(run), *(wrapped(f"note: {note}", later="  ") for note in run.notes)]
    return ("\n\n" + "-" * 40 + "\n\n").join(blocks) + "\n\n" + printable("\n".join(footer))


def summary(run: Run) -> str:
    """Such as `4 calls, 3 compiles (2.1 s), 2 findings`."""
    seconds = sum(compile.seconds or 0 for compile in run.compiles)
    compared = "" if run.compared is None else f" ({run.compared} compared with eager mode)"
    counts = [
        *([counted(run.call_count, "call") + compared] if run.calls or run.origin == "recording" else []),
        counted(len(run.compiles), "compile") + (f" ({seconds:.1f} s)" if seconds else ""),
        counted(len(run.findings), "finding"),
    ]
    return ", ".join(counts)
