"""The `prep` command, and the one place that turns a failure into text and an exit status."""

import os
import sys
from contextlib import suppress

import click

from prep_cli import __version__
from prep_cli.cli.inspecting import clean, diff, show, stats, status
from prep_cli.cli.installation import doctor, list_preprocessors
from prep_cli.cli.learning import evaluate, fit, train
from prep_cli.cli.running import export, redact, restore, run, stream
from prep_cli.cli.terminal import say, silence
from prep_cli.system.process import exhaustion_behind
from prep_cli.system.signals import raise_if_interrupted
from preprocessors.errors import PrepError

_SECTIONS: dict[str, list[click.Command]] = {
    "Common commands": [run, stream, redact, restore],
    "Looking at a corpus": [show, stats, diff, status],
    "Training": [export, fit, train, evaluate],
    "Housekeeping": [list_preprocessors, clean, doctor],
}


class _Commands(click.Group):
    """The group of commands, which turns their failures into messages and exit statuses."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            rows = [(f"{each.name:{width}}", each.get_short_help_str(200)) for each in commands]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # The reader has seen enough, which is not a failure.
            silence(sys.stdout)
            ctx.exit(0)
        except KeyboardInterrupt:
            say("interrupted")
            ctx.exit(130)
        except Exception as error:
            raise_if_interrupted()
            if not isinstance(failure := exhaustion_behind(error) or error, PrepError):
                raise
            say(failure.message, failure.advice)
            ctx.exit(failure.exit_status)


@click.group(
    cls=_Commands,
    commands=[command for section in _SECTIONS.values() for command in section],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="prep", message="%(prog)s %(version)s")
def cli() -> None:
    """Mask entities and drop junk in corpora, with a cache that is never stale.

    A source is a text with a sentence on each line, a table, or a folder of them.

    \b
    Example:
      prep run corpus.txt
      prep stream --cached | head
    """


def main() -> None:
    if sys.stdout is None:  # It is closed. Writing to a read-only descriptor fails as it should.
        sys.stdout = open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115
    try:
        cli(prog_name="prep")
    except SystemExit as stop:
        if not stop.code:
            raise
        # Everything is cleared away by now, but a thread may still be deep in a model.
        for output in (sys.stdout, sys.stderr):
            with suppress(OSError, AttributeError):
                output.flush()
        os._exit(stop.code if isinstance(stop.code, int) else 1)
