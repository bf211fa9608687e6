"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Any

import click

from compdbg.cli.answering import diff, report, whatif
from compdbg.cli.doctor import doctor
from compdbg.cli.exporting import export
from compdbg.cli.lab import lab
from compdbg.cli.probing import advise, explore, forecast, probe, profile
from compdbg.cli.running import run
from compdbg.cli.verifying import verify
from compdbg.errors import CompdbgError


class _Commands(click.Group):
    """Gives bad usage and bad input alike one line and exit status 2."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            status = super().main(*args, **{**kwargs, "standalone_mode": False})
        except (CompdbgError, click.ClickException) as error:
            message = error.format_message() if isinstance(error, click.ClickException) else str(error)
            click.echo(f"compdbg: {' '.join(message.split())}", err=True)
            status = 2
        except click.Abort:
            status = 130
        sys.exit(status)


@click.group(cls=_Commands, invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="compdbg")
@click.pass_context
def main(context: click.Context) -> None:
    """Find out why torch.compile failed, recompiled or broke its graph.

    INPUT is a saved recording, - for standard input, or a Python program, which is run and recorded first.
    A program's arguments go after `--`, and so does a whole command, such as `-- torchrun --standalone train.py`.
    """
    from compdbg.process.scratch import sweep

    sweep()
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


for _command in (run, report, whatif, probe, explore, forecast, profile, advise, verify, export, diff, lab, doctor):
    main.add_command(_command)
