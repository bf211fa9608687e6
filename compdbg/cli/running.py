"""`compdbg run`."""

from __future__ import annotations

import functools
import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
import platformdirs

from compdbg.analysis.failing import for_this_rank, matching
from compdbg.cli.options import check_option, no_source_option, stop_option, values_option
from compdbg.errors import CompdbgError
from compdbg.model import KINDS
from compdbg.model.options import RecordOptions
from compdbg.model.text import printable

if TYPE_CHECKING:
    from compdbg.api.recording import Recording

_OWN_OPTIONS = ("--fail-on", "--check", "--cold", "--no-source", "--baseline", "--update-baseline", "--stop-after")
"""Those that a script is unlikely to have itself."""


class _Run(click.Command):
    """What follows a script is the script's. Among the flags that follow another compiler's file, ours are ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        from compdbg.api.compilers import is_source_file

        options = {name: each for each in self.params if isinstance(each, click.Option) for name in each.opts}
        given = self.make_parser(ctx).parse_args(list(args))[0]
        script, flags = given.get("script"), given.get("arguments")
        if not (isinstance(script, str) and isinstance(flags, tuple) and is_source_file(script)) or "-m" in args:
            return super().parse_args(ctx, args)
        ours: list[str] = []
        theirs: list[str] = []
        for word in (words := iter(flags)):
            option = options.get(word.partition("=")[0])
            if option is None:
                theirs += [word, *(words if word == "--" else ())]
            elif option.is_flag or "=" in word:
                ours.append(word)
            elif (value := next(words, None)) is None:
                raise click.UsageError(f"Option '{word}' requires an argument.")
            else:
                ours += [word, value]
        return super().parse_args(ctx, [*ours, *args[: len(args) - len(flags)], *theirs])


@click.command(cls=_Run, context_settings={"allow_interspersed_args": False})
@click.option(
    "-o", "--output", metavar="OUT", help="Where to save the recording. [default: SCRIPT's name, as .compdbg]"
)
@check_option
@click.option("--cold", is_flag=True, help="Compile again what a cache would have served.")
@click.option(
    "--fail-on",
    multiple=True,
    metavar="KIND",
    type=click.Choice(KINDS),
    help="Exit with 1 if there is a finding of this kind, such as recompile or graph_break.",
)
@click.option("--baseline", metavar="FILE", help="Exit with 1 on a finding that FILE lacks, or that got worse.")
@click.option("--update-baseline", is_flag=True, help="Write this run's findings to the baseline.")
@stop_option
@click.option("--traffic", metavar="FILE", help="Write the sizes of every call there, for `compdbg forecast`.")
@values_option
@no_source_option
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module.")
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def run(
    output: str | None,
    check: bool,
    cold: bool,
    fail_on: tuple[str, ...],
    baseline: str | None,
    update_baseline: bool,
    stop_after: int | None,
    traffic: str | None,
    values: bool,
    no_source: bool,
    is_module: bool,
    script: str,
    arguments: tuple[str, ...],
) -> int:
    """Run a script, report on it and save the recording.

    The report goes to standard error, and the exit status is the script's. Its child processes are recorded too.
    """
    from compdbg.api.compilers import is_source_file
    from compdbg.api.opening import record_program, traffic_path
    from compdbg.cli.gating import Gate
    from compdbg.process.signals import signals_held

    if update_baseline and baseline is None:
        raise CompdbgError("--update-baseline needs --baseline FILE")
    gate = None if baseline is None else Gate(baseline, update_baseline)
    words = [*(["-m"] if is_module else []), script, *arguments]
    name = for_this_rank(output or f"{_stem(words)}.compdbg")
    destination = _destination(name, script)
    if traffic is not None:
        others = {"the script itself": script, "where the recording goes": name, "the baseline": baseline}
        traffic = str(traffic_path(traffic, others))
    # The script decides what a signal means, and what it recorded is saved whatever comes.
    with ExitStack() as stack:
        signals = stack.enter_context(signals_held()) if not is_source_file(words[0]) else []
        options = RecordOptions(cold, check, must_finish=gate is not None, stop_after=stop_after, traffic=traffic)
        recording, status, unrecorded = record_program(words[0], words[1:], options)
        is_saved, where = _save(recording, destination, name, values, not no_source, signals)
    _say(f"\n{recording}\n{where}")
    if misplaced := [word for word in _OWN_OPTIONS if any(each.partition("=")[0] == word for each in arguments)]:
        _say(f"compdbg: {misplaced[0]} went to the script. As an option of compdbg, it goes before it.")
    if status != 0:
        if arguments[:1] == ("--",):
            _say("compdbg: `--` went to the script too. After `compdbg run SCRIPT`, its arguments need none.")
        if update_baseline:
            _say(f"compdbg: the script failed, so {baseline} stays as it was.")
        return status
    if gate:
        status, lines = gate.judge(recording, unrecorded)
        _say(printable("\n".join(lines)))
        if status != 0:
            return status
    if found := matching(recording.findings, fail_on):
        _say(f"compdbg: --fail-on matches {found[0].title}")
        return 1
    if fail_on and unrecorded:
        _say(f"compdbg: --fail-on cannot pass. {unrecorded[0]}")
        return 2
    return 0 if is_saved else 2


def _stem(words: list[str]) -> str:
    if words[0] == "-m":
        return "".join(words[1:2])
    return "stdin" if words[0] == "-" else Path(os.path.abspath(words[0])).stem


def _destination(name: str, script: str) -> Path:
    """Refuses at once what would otherwise fail only after a long run."""
    from compdbg.api.saving import check_destination

    destination = check_destination(name).absolute()
    if destination.exists() and Path(script).exists() and destination.samefile(script):
        raise CompdbgError(f"{name} is the script itself; choose another name")
    try:
        tempfile.TemporaryFile(dir=destination.resolve().parent).close()
    except (OSError, RuntimeError) as error:
        raise CompdbgError(
            f"cannot write {name}: {getattr(error, 'strerror', error)}; choose another with -o"
        ) from None
    return destination


def _save(
    recording: Recording, destination: Path, name: str, values: bool, source: bool, signals: list[int]
) -> tuple[bool, str]:
    """Whether it went where it should, and what to tell the user."""
    is_empty = not (recording.calls or recording.compiles or recording.findings) and recording.run.origin == "recording"
    if is_empty and destination.exists():
        return True, f"Nothing was compiled, so {name} stays as it was."
    signals.clear()

    def stop_if_asked(step: str) -> None:
        if {signal.SIGINT, signal.SIGTERM}.intersection(signals):
            raise CompdbgError(f"{name} was interrupted")

    try:
        reproduction = recording.save(destination, values=values, source=source, progress=stop_if_asked)
        return True, f"Saved {name}" + (f"\n{reproduction}" if reproduction else "")
    except CompdbgError as error:
        problem = f"compdbg: {error}"
    own = functools.partial(platformdirs.user_state_dir, "compdbg", ensure_exists=True)
    folders: list[Callable[[], str]] = [lambda: str(destination.parent), os.getcwd, own, tempfile.gettempdir]
    for folder in folders:
        with suppress(OSError, CompdbgError):
            spare = _spare_bundle(recording, folder(), destination.stem, values, source)
            return False, f"{problem}\nSaved {spare} instead"
    return False, f"{problem}\nNo other folder could take the recording either."


def _spare_bundle(recording: Recording, folder: str, stem: str, values: bool, source: bool) -> str:
    """Under a new name, and for its owner alone, since the folder may be a shared one."""
    descriptor, path = tempfile.mkstemp(".compdbg", f"{stem[:100]}-", folder)
    os.close(descriptor)
    try:
        recording.save(path, values=values, source=source)
    except CompdbgError:
        os.unlink(path)
        raise
    return path


def _say(text: str) -> None:
    """The terminal may have closed, which must not change the exit status."""
    try:
        click.echo(text, err=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
