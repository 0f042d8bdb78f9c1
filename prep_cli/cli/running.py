"""The commands that write records: `run`, `stream`, `export`, `redact` and `restore`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.options import FILE, Command, choice, flag, number, option, written_file
from preprocessors.errors import UsageError, counted


@options.source_command
@flag("--force", "Start from nothing.")
@options.output_options
@written_file("--depfile", "Write Make rules that name the code and data files used.")
@flag("--json as_json", "Print a JSON summary of each source.")
@options.cluster_options
def run(sources: tuple[str, ...], as_json: bool, **shared: Any) -> None:
    """Bring each source's side file up to date.

    A SOURCE may be a folder or a quoted pattern. One that fails does not stop the others.

    \b
    Example:
      prep run corpus.txt -p 'rules labels=URL,EMAIL' -o masked.txt
      prep run 'shards/*.txt' --json
      prep run docs/ --field text --output-dir masked/
    """
    from prep_cli.cli.console import PrintedReport, open_job

    if as_json and "-" in (shared["output"], shared["depfile"], shared["dropped"]):
        raise UsageError("--json needs stdout for itself", "Write the rest to a file.")
    job, console = open_job(sources, find="named", is_run=True, on_cluster=True, **shared)
    job.run(PrintedReport(job, console, as_json=as_json))


@options.source_command
@flag("--cached", "Never regenerate: exit 3 if nothing is fresh.")
@options.no_cache
@flag("--force", "Always regenerate, from nothing.")
@options.output_options
@options.selection_options
@options.order_options
@flag("--in-memory", "Serve the epochs after the first from memory.")
def stream(sources: tuple[str, ...], **shared: Any) -> None:
    """Print the records, from a fresh side file or while regenerating it.

    With no SOURCE, takes the one nearby that has a side file. `-` is stdin.

    \b
    Example:
      prep stream corpus.txt --to jsonl | head -3
      prep stream tickets.csv --field subject --field body -o shared.csv
    """
    from prep_cli.cli.console import open_job, report_dropped, report_folder

    streaming = shared["output"] in (None, "-") and not shared["output_dir"]
    job, console = open_job(sources, streaming=streaming, **shared)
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


@options.source_command
@written_file("-o --output", "Its name ends in .bin, .npy, .npz or .parquet.", required=True)
@number("--pack", ".npy: put the ids end to end, as in .bin, in rows of this many.")
@number("--end-id", "The id after each record when packing. Default: the encoder's.", least=0)
@flag("--ragged", "Arrays: put the ids end to end, without padding.")
@number("--truncate", "Keep only this many ids of each line.")
@flag(
    "--with-originals/--masked-only",
    "Parquet: add the original text and the entities' values. Default: leave them out.",
)
@options.selection_options
@options.shuffle_options
@options.aligned
@options.skip_mismatched
def export(sources: tuple[str, ...], output: str, **shared: Any) -> None:
    """Write the ids for Megatron or as numpy arrays, or the records as Parquet.

    A .bin has the ids end to end, with an end id after each record, and a .idx beside it.

    \b
    Example:
      prep export corpus.txt -o corpus.parquet
      prep export corpus.txt -p 'tokenizer model=openai-community/gpt2' --split train -o train.bin
    """
    from prep_cli.cli.console import open_job, report_dropped
    from prep_cli.job.export import Export

    wanted = Export(output, **options.take(shared, *Export.__annotations__))
    job, console = open_job(sources, needs_ids=wanted.needs_ids, others=wanted.paths, **shared)
    if description := wanted.save(job):
        report_dropped(job)
    console.note(description or f"{output} is up to date")


@options.source_command
@options.destination_options
def redact(sources: tuple[str, ...], **shared: Any) -> None:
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
    from prep_cli.api.redact import name_masker, tally
    from prep_cli.cli.console import RedactionReport, open_job, report_dropped

    if not (shared["output"] or shared["output_dir"]):
        shared["output"] = "-"
    shared |= {"redacts": True, "renamer": name_masker}
    job, console = open_job(sources, find="named", is_run=True, on_cluster=True, **shared)
    job.run(report := RedactionReport(job, console, as_json=False))
    report.show(tally(job))
    report_dropped(job)


@click.command(cls=Command)
@click.argument("source", type=FILE)
@click.argument("masked", type=FILE, default="-")
@flag("--strict", "Exit 1 if a placeholder is missing or unknown.")
@written_file("--report", "List the problems, as JSON, by line.")
@option("--locale", "NAME", "Write amounts, dates and times as this locale does, as in de.")
@option("--source-locale", "NAME", "Read them as this one does. Default: en.")
@options.output
@choice(
    "--to",
    ["text", "rows"],
    "For a table: what MASKED is, and so the output. Default: by its suffix; a pipe is rows.",
)
@option(
    "--into",
    "NAME",
    "Restore only this field of MASKED, such as a column of answers that was added. Repeatable.",
    multiple=True,
)
@option(
    "--id",
    "NAME",
    "Pair rows by this field. If it was renamed, give NAME_IN_MASKED=NAME_IN_SOURCE. "
    "Default: by all the unmasked fields that both files have.",
)
@flag("--force", "Go on although MASKED seems not to come from this side file.")
@option(
    "--aligned-with",
    "FILE",
    "The other side of SOURCE, if --skip-mismatched or --max-length left lines out by it.",
    type=FILE,
    multiple=True,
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
    to: str | None,
    into: tuple[str, ...],
    id: str | None,
    force: bool,
    aligned_with: tuple[str, ...],
    **shared: Any,
) -> None:
    """Put SOURCE's entities back into MASKED (default: stdin).

    A text needs a line for each record: repeat the options with which `prep stream` chose and
    ordered them. A table's rows are paired by their unmasked fields, in any order. For aligned
    fields, MASKED gets the first field's values, unless --field names another.

    \b
    Example:
      prep stream test.en | my-model | prep restore test.en
      prep stream test.en | my-model | prep restore test.en --locale de
      prep run tickets.csv --field body -o shared.csv
      prep restore tickets.csv shared.csv -o restored.csv
    """
    from prep_cli.cli.console import open_job
    from prep_cli.restoring.files import restore_file
    from prep_cli.restoring.restorer import RestoreOptions

    shared |= {"aligned": bool(aligned_with), "others": [report], "spared": [masked]}
    job, _ = open_job([source, *aligned_with], cached=True, as_is=True, **shared)
    locales = job.config.locales(locale, source_locale)
    restore_file(job, masked, to, report, RestoreOptions(locales, into, id, strict, force))
