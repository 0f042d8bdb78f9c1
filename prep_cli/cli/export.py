"""`prep export`."""

import io
import os
from collections.abc import Callable
from typing import IO, Any, cast

import click

from prep_cli.cli import options
from prep_cli.cli.terminal import counted
from preprocessors.errors import UsageError, require_extra


@click.command()
@options.sources
@options.written_file(
    "-o", "--output", required=True, help="Its name ends in .npy, .npz or .parquet."
)
@click.option("--ragged", is_flag=True, help="Arrays: put the ids end to end, without padding.")
@options.number("--truncate", "Arrays: keep only this many ids of each line.")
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
    ragged: bool,
    truncate: int | None,
    masked_only: bool,
    **shared: Any,
) -> None:
    """Write the ids as numpy arrays, or the records as Parquet.

    \b
    Example:
      prep export corpus.txt -o corpus.parquet --masked-only
    """
    from prep_cli.build.aligned import open_groups
    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources
    from prep_cli.dataset.dataset import Dataset
    from prep_cli.dataset.selection import Selection
    from prep_cli.output.arrays import Arrays

    ending = os.path.splitext(output)[1].lower()
    if ending not in (".npy", ".npz", ".parquet"):
        raise UsageError(f"{output}: no such kind of export", "End it in .npy, .npz or .parquet.")
    if ending == ".parquet":
        require_extra("arrow", "pyarrow")
        if ragged or truncate:
            raise UsageError("--ragged and --truncate are for arrays", "Export to .npy or .npz.")
    chosen = options.take(shared, *options.SELECTION)
    shared["needs_ids"] = ending != ".parquet"
    request = open_sources(sources, shared, outputs=[output])
    request.check_skipping(chosen)
    out.refuse_overwriting(output, out.own_files(request.sources))
    selection = Selection.take_from(chosen)
    originals = ending == ".parquet" and not masked_only

    with (
        out.opened(output, request.sources, originals=originals) as write,
        open_groups(request.groups) as groups,
    ):
        dataset, file = Dataset(groups, selection), cast(IO[bytes], _Sink(write))
        if ending == ".parquet":
            from prep_cli.output.parquet import write_parquet

            lines = write_parquet(dataset, request.names, file, masked_only=masked_only)
        else:
            arrays = Arrays(dataset, ragged=ragged, truncate=truncate)
            (arrays.write_npy if ending == ".npy" else arrays.write_npz)(file)
            lines = arrays.lines
    dataset.left_out.report(request.console.note)
    request.console.note(f"{counted(lines, 'line')} -> {output}")


class _Sink(io.RawIOBase):
    """A file for libraries that want one. It cannot seek."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._size = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._write(chunk := bytes(data))
        self._size += len(chunk)
        return len(chunk)

    def tell(self) -> int:
        return self._size
