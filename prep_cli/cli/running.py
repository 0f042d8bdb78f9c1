"""The commands that write records: `run`, `stream`, `export`, `redact` and `restore`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.options import Command
from preprocessors.errors import UsageError, counted


@click.command(cls=Command)
@options.sources
@click.option("--force", is_flag=True, help="Start from nothing.")
@options.output_options
@options.written_file("--depfile", help="Write Make rules that name the code and data files used.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON summary of each source.")
@options.cluster_options
@options.shared_options
def run(
    sources: tuple[str, ...],
    force: bool,
    output: str | None,
    to: str | None,
    dropped: str | None,
    depfile: str | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Bring each source's side file up to date.

    A SOURCE may be a folder or a quoted pattern. One that fails does not stop the others.

    \b
    Example:
      prep run corpus.txt -p 'rules labels=URL,EMAIL' -o masked.txt
      prep run 'shards/*.txt' --json
      prep run docs/ --field text --output-dir masked/
    """
    from prep_cli.cli.console import PrintedReport, open_job
    from prep_cli.job.outputs import Outputs
    from prep_cli.stages.settings import Policy

    if as_json and "-" in (output, depfile, dropped):
        raise UsageError("--json needs stdout for itself", "Write the rest to a file.")
    policy = Policy(is_run=True, force=force, on_cluster=True)
    outputs = Outputs(
        output, shared.pop("output_dir"), to, depfile, dropped, prune=shared.pop("prune")
    )
    reading = options.take(shared, "skip_mismatched")
    job, console = open_job(sources, shared, policy, outputs, reading, find="named")
    job.run(PrintedReport(job, console, as_json=as_json))


@click.command(cls=Command)
@options.sources
@click.option("--cached", is_flag=True, help="Never regenerate: exit 3 if nothing is fresh.")
@options.no_cache
@click.option("--force", is_flag=True, help="Always regenerate, from nothing.")
@options.output_options
@options.selection_options
@options.order_options
@click.option("--in-memory", is_flag=True, help="Serve the epochs after the first from memory.")
@options.shared_options
def stream(
    sources: tuple[str, ...],
    cached: bool,
    no_cache: bool,
    force: bool,
    output: str | None,
    to: str | None,
    dropped: str | None,
    **shared: Any,
) -> None:
    """Print the records, from a fresh side file or while regenerating it.

    With no SOURCE, takes the one nearby that has a side file. `-` is stdin.

    \b
    Example:
      prep stream corpus.txt --to jsonl | head -3
      prep stream tickets.csv --field subject --field body -o shared.csv
    """
    from prep_cli.cli.console import open_job, report_dropped, report_folder
    from prep_cli.job.outputs import Outputs
    from prep_cli.stages.settings import Policy

    policy = Policy(cached=cached, cache=not no_cache, force=force)
    outputs = Outputs(
        output, shared.pop("output_dir"), to, dropped=dropped, prune=shared.pop("prune")
    )
    streaming = output in (None, "-") and not outputs.folder
    reading = options.take_reading(shared, streaming) | options.take(shared, "in_memory")
    job, console = open_job(sources, shared, policy, outputs, reading, streaming=streaming)
    report_folder(job, job.write())
    read = list(filter(None, map(job.opener.opened.get, job.sources)))
    for opened in read:
        summary = opened.summary
        if summary.rebuilt and (job.opener.aligned or console.lists(len(job.sources))):
            console.summarise(summary)
        elif summary.mismatched and (job.opener.aligned or opened.manifest.side_count > 1):
            console.note(f"{summary.source}: {counted(summary.mismatched, 'mismatched line')}")
    if len(job.opener.groups) > 1 or not (read and read[0].summary.rebuilt):
        report_dropped(job)


@click.command(cls=Command)
@options.sources
@options.written_file(
    "-o", "--output", required=True, help="Its name ends in .bin, .npy, .npz or .parquet."
)
@options.number("--pack", ".npy: put the ids end to end, as in .bin, in rows of this many.")
@options.number("--end-id", "The id after each record when packing. Default: the encoder's.", 0)
@click.option("--ragged", is_flag=True, help="Arrays: put the ids end to end, without padding.")
@options.number("--truncate", "Keep only this many ids of each line.")
@click.option(
    "--with-originals/--masked-only",
    help="Parquet: add the original text and the entities' values. Default: leave them out.",
)
@options.selection_options
@options.shuffle_options
@options.aligned
@options.skip_mismatched
@options.shared_options
def export(sources: tuple[str, ...], output: str, **shared: Any) -> None:
    """Write the ids for Megatron or as numpy arrays, or the records as Parquet.

    A .bin has the ids end to end, with an end id after each record, and a .idx beside it.

    \b
    Example:
      prep export corpus.txt -o corpus.parquet
    """
    from prep_cli.cli.console import open_job, report_dropped
    from prep_cli.job.export import Export
    from prep_cli.job.outputs import Outputs
    from prep_cli.stages.settings import Policy

    form = options.take(shared, "pack", "end_id", "ragged", "truncate", "with_originals")
    wanted = Export(output, **form)
    chosen = options.take(shared, *options.SELECTION, "shuffle", "seed", "window")
    policy = Policy(needs_ids=wanted.ending != ".parquet")
    job, console = open_job(sources, shared, policy, Outputs(others=wanted.paths), chosen)
    if description := job.export(wanted):
        report_dropped(job)
    console.note(description or f"{output} is up to date")


@click.command(cls=Command)
@options.sources
@options.destination_options
@options.shared_options
def redact(sources: tuple[str, ...], output: str | None, **shared: Any) -> None:
    """Hide names, contact details, identifiers and secrets, for sharing.

    This is `prep run` with pii and names, on every string of a table, and with pseudonyms such as
    <PER_e4905b96efe840c0>. A text file of up to 1 MB is one record, and file names in --output-dir
    are masked too: -v lists them. -p adds to pii and names, and the other options override these
    defaults. Without a key, it makes one in ~/.config/prep. Some names are missed, so read the
    output before you share it.

    \b
    Example:
      prep redact tickets.csv -o shared.csv
      prep restore tickets.csv shared.csv -o restored.csv
      prep redact docs/ --output-dir shared/ -p 'allow pattern=.*@example.com'
    """
    from prep_cli.api.redact import POLICY, name_masker, tally
    from prep_cli.cli.console import RedactionReport, open_job
    from prep_cli.job.outputs import Outputs

    folder, prune = shared.pop("output_dir"), shared.pop("prune")
    outputs = Outputs(output or (None if folder else "-"), folder, prune=prune, renamer=name_masker)
    job, console = open_job(sources, shared | {"redacts": True}, POLICY, outputs, find="named")
    job.run(report := RedactionReport(job, console, as_json=False))
    report.show(tally(job))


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
      prep run tickets.csv --field body -o shared.csv
      prep restore tickets.csv shared.csv -o restored.csv
    """
    from prep_cli.cli.console import open_job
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
