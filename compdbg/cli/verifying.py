"""`compdbg verify`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from compdbg.cli.options import function_option, input_command, json_option, trust_option
from compdbg.cli.output import answer, status_line
from compdbg.cli.programs import GivenInput, open_input, output_to_stderr
from compdbg.errors import CompdbgError
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Fix


@input_command
@click.option("--patch", metavar="FILE", help="A unified diff, or - for standard input. [default: git's changes]")
@click.option("--rerun", is_flag=True, help="Run the whole program again, even where a replay of its calls would do.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="The limit of one run.")
@function_option
@trust_option
@json_option
def verify(
    given: GivenInput,
    patch: str | None,
    rerun: bool,
    timeout: float | None,
    function: str | None,
    trust: bool,
    as_json: bool,
) -> int:
    """Judge your own edit: whether it keeps the results, and what it makes better or worse.

    The edit is a diff, or else git's uncommitted changes against HEAD. ARGS go to the script. No file is changed.
    The exit status is 0 if the edit is verified, 1 if it is not, and 2 for bad input.
    """
    if given.source == patch == "-":
        raise CompdbgError("standard input can be only one of INPUT and the patch")
    with _faults_of_ours(), status_line() as show, output_to_stderr():
        options = ReplayOptions(function, timeout=timeout, progress=show, rerun=rerun)
        fix = _of_program(given, patch, options) if given.is_program else _of_bundle(given, trust, patch, options)
    answer(fix, as_json)
    return 0 if fix.verified else 1


@contextmanager
def _faults_of_ours() -> Iterator[None]:
    """Python's own status after a traceback is 1, which a script would take for a verdict."""
    try:
        yield
    except CompdbgError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise CompdbgError(
            f"the edit was not judged, since compdbg itself failed with {type(error).__name__}"
        ) from None


def _of_program(given: GivenInput, patch: str | None, options: ReplayOptions) -> Fix:
    from compdbg.api.compilers import DEFAULT
    from compdbg.api.edits import edits_of_command

    arguments = given.arguments
    if patch is None and arguments[:1] and arguments[0].endswith((".diff", ".patch")):
        raise CompdbgError(f"a diff goes after --patch, as in `--patch {arguments[0]}`")
    given.refuse_options()
    words = [given.source, *arguments]
    return DEFAULT.verify(words, given.stop_after, edits_of_command(words, patch), options)


def _of_bundle(given: GivenInput, trust: bool, patch: str | None, options: ReplayOptions) -> Fix:
    from compdbg.api.compilers import is_source_file
    from compdbg.api.edits import RecordedTexts
    from compdbg.formats.edits.uncommitted import uncommitted

    source = given.source
    if is_source_file(source) or source.endswith(".ipynb"):
        raise CompdbgError(f"verify takes a Python script or a bundle, not {source}; in a notebook, use `rec.verify()`")
    recording = open_input(given, trust)
    if why := recording.refusal():
        raise CompdbgError(why)
    texts = RecordedTexts(recording.run, recording.program)
    edits = texts.matched(uncommitted(Path.cwd())) if patch is None else texts.patched(patch)
    return recording.program.verify(recording.run, edits, options)
