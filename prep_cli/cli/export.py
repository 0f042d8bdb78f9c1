"""`prep export`."""

import os
from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.terminal import counted
from preprocessors.errors import UsageError, require_extra

_ENDINGS = (".bin", ".npy", ".npz", ".parquet")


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
    from prep_cli.build.aligned import open_groups
    from prep_cli.cli.output import report_dropped, touch_for_make
    from prep_cli.cli.request import open_sources
    from prep_cli.dataset.dataset import Dataset
    from prep_cli.dataset.selection import Selection
    from prep_cli.output.arrays import Arrays
    from prep_cli.output.files import (
        as_file,
        check_writable,
        open_files,
        own_files,
        refuse_overwriting,
    )
    from prep_cli.output.stamps import Stamp
    from prep_cli.output.tokens import TokenStream

    stem, ending = os.path.splitext(output)[0], os.path.splitext(output)[1].lower()
    _check_options(output, ending, pack, end_id, ragged, truncate)
    paths = [output, f"{stem}.idx"] if ending == ".bin" else [output]
    chosen = options.take(shared, *options.SELECTION)
    shared["needs_ids"] = ending != ".parquet"
    request = open_sources(sources, shared, outputs=paths)
    request.check_skipping(chosen)
    for path in paths:
        refuse_overwriting(path, own_files(request.sources))
    given = sorted(chosen.items()), pack, end_id, ragged, truncate, masked_only
    selection, note = Selection.take_from(chosen), request.console.note
    originals, details = ending == ".parquet" and not masked_only, ""

    for path in paths:
        check_writable(path)
    request.apply_filters()
    stamps = [Stamp(path, request, given) for path in paths]
    if all(stamp.is_current() for stamp in stamps):
        for path, stamp in zip(paths, stamps, strict=True):
            stamp.refresh(originals)
            touch_for_make(path)
        note(f"{output} is up to date")
        return

    with (
        request.giving_out(chosen),
        open_files(paths, request.sources, originals=originals) as (write, *write_index),
        open_groups(request.groups) as groups,
    ):
        dataset = Dataset(groups, selection)
        if ending == ".parquet":
            from prep_cli.output.parquet import write_parquet

            lines = write_parquet(dataset, request.names, as_file(write), masked_only=masked_only)
        elif pack or ending == ".bin":
            tokens = TokenStream(dataset, end_id, truncate)
            lines = tokens.lines
            details = f", {counted(tokens.tokens, 'id')} with the end id {tokens.end_id}"
            if pack:
                tokens.write_packed(pack, as_file(write))
            else:
                tokens.write_bin(write)
                tokens.write_index(*write_index)
                details += f", as {tokens.dtype.name}"
        else:
            arrays = Arrays(dataset, ragged=ragged, truncate=truncate)
            if warning := arrays.padding_warning():
                note(f"{output}: {warning}")
            (arrays.write_npy if ending == ".npy" else arrays.write_npz)(as_file(write))
            lines = arrays.lines
    for stamp in stamps:
        stamp.save()
    report_dropped(request)
    dataset.left_out.report(note)
    note(f"{counted(lines, 'line')}{details} -> {', '.join(paths)}")


def _check_options(
    output: str,
    ending: str,
    pack: int | None,
    end_id: int | None,
    ragged: bool,
    truncate: int | None,
) -> None:
    if ending not in _ENDINGS:
        advice = "End it in .bin, .npy, .npz or .parquet."
        raise UsageError(f"{output}: no such kind of export", advice)
    if ending == ".parquet":
        require_extra("arrow", "pyarrow")
        if ragged or truncate:
            raise UsageError("--ragged and --truncate are for arrays", "Export to .npy or .npz.")
    if pack and (ragged or ending != ".npy"):
        raise UsageError("--pack gives one array of rows", "Export to .npy, without --ragged.")
    if end_id is not None and not (pack or ending == ".bin"):
        raise UsageError("--end-id is for packing", "Add --pack, or export to .bin.")
