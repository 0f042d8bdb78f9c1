"""`prep restore`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command


@click.command(cls=Command)
@click.argument("source", type=options.FILE)
@click.argument("masked", type=options.FILE, default="-")
@click.option("--strict", is_flag=True, help="Exit 1 if a placeholder is missing or unknown.")
@options.written_file("--report", help="List the problems, as JSON, by line.")
@click.option(
    "--locale", metavar="NAME", help="Write amounts, dates and times as this locale does, as in de."
)
@click.option("--source-locale", metavar="NAME", help="Read them as this one does. Default: en.")
@options.output
@click.option(
    "--to",
    type=click.Choice(["text", "rows"]),
    help="For a table: what MASKED is, and so the output. Default: by its suffix; a pipe is rows.",
)
@click.option(
    "--into",
    multiple=True,
    metavar="NAME",
    help="Restore this other field of MASKED, such as a model's answer to each row. Repeatable.",
)
@click.option(
    "--id",
    metavar="NAME",
    help="Pair rows by this field, or as in custom_id=id. Default: by all unmasked ones in both.",
)
@click.option(
    "--force", is_flag=True, help="Go on although MASKED seems not to come from this side file."
)
@click.option(
    "--aligned-with",
    type=options.FILE,
    multiple=True,
    metavar="FILE",
    help="A translation that was streamed beside SOURCE, if it took part in the selection.",
)
@options.skip_mismatched
@options.selection_options
@options.order_options
@options.shared_options
def restore(
    source: str,
    masked: str,
    strict: bool,
    report: str | None,
    locale: str | None,
    source_locale: str | None,
    output: str | None,
    to: str | None,
    into: tuple[str, ...],
    id: str | None,
    force: bool,
    aligned_with: tuple[str, ...],
    **shared: Any,
) -> None:
    """Put SOURCE's entities back into MASKED (default: stdin).

    A text needs a line for each record: repeat the options with which `prep stream` chose and
    ordered them. A table's rows are paired by their unmasked fields, in any order.

    \b
    Example:
      prep stream test.en | my-model | prep restore test.en
      prep stream test.en | my-model | prep restore test.en --locale de
      prep stream tickets.csv --field body | my-model | prep restore tickets.csv --into reply
    """
    from prep_cli.cli.request import open_job
    from prep_cli.job.outputs import Outputs
    from prep_cli.restoring.files import restore_file
    from prep_cli.restoring.restorer import RestoreOptions
    from prep_cli.stages.settings import Policy

    reading = options.take_reading(shared, endless=False)
    shared["aligned"] = bool(aligned_with)
    outputs = Outputs(output, others=[report], spared=[masked])
    job, _ = open_job(
        [source, *aligned_with], shared, Policy(cached=True, as_is=True), outputs, reading
    )
    locales = job.config.locales(locale, source_locale)
    restore_file(job, masked, to, report, RestoreOptions(locales, into, id, strict, force))
