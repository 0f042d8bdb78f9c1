"""`prep export`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command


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
    "--masked-only", is_flag=True, help="Parquet: leave out the originals and the entities' values."
)
@options.selection_options
@options.aligned
@options.skip_mismatched
@options.shared_options
def export(
    sources: tuple[str, ...],
    output: str,
    pack: int | None,
    end_id: int | None,
    ragged: bool,
    truncate: int | None,
    masked_only: bool,
    **shared: Any,
) -> None:
    """Write the ids for Megatron or as numpy arrays, or the records as Parquet.

    A .bin has the ids end to end, with an end id after each record, and a .idx beside it.

    \b
    Example:
      prep export corpus.txt -o corpus.parquet --masked-only
    """
    from prep_cli.cli.request import open_job
    from prep_cli.cli.run_report import report_dropped
    from prep_cli.job.export import Export
    from prep_cli.job.outputs import Outputs
    from prep_cli.stages.settings import Policy

    wanted = Export(output, pack, end_id, ragged, truncate, masked_only)
    chosen = options.take(shared, *options.SELECTION)
    policy = Policy(needs_ids=wanted.ending != ".parquet")
    job, console = open_job(sources, shared, policy, Outputs(others=wanted.paths), chosen)
    if description := job.export(wanted):
        report_dropped(job)
    console.note(description or f"{output} is up to date")
