"""An export: ids for Megatron or as numpy arrays, or the records as Parquet."""

import os
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from prep_cli.building.opener import Opener
from prep_cli.dataset.dataset import Dataset
from prep_cli.dataset.selection import Selection
from prep_cli.job.outputs import Stamp, open_files
from prep_cli.output.arrays import Arrays, TokenStream
from prep_cli.output.files import Write, as_file
from preprocessors.errors import UsageError, counted, require_extra


@dataclass(frozen=True)
class Export:
    """The file to write, whose ending says what it holds, and the options of `prep export`."""

    path: str
    pack: int | None
    end_id: int | None
    ragged: bool
    truncate: int | None
    masked_only: bool

    def __post_init__(self) -> None:
        if self.ending not in (".bin", ".npy", ".npz", ".parquet"):
            advice = "End it in .bin, .npy, .npz or .parquet."
            raise UsageError(f"{self.path}: no such kind of export", advice)
        if self.ending == ".parquet":
            require_extra("arrow", "pyarrow")
            if self.ragged or self.truncate:
                advice = "Export to .npy or .npz."
                raise UsageError("--ragged and --truncate are for arrays", advice)
        if self.pack and (self.ragged or self.ending != ".npy"):
            raise UsageError("--pack gives one array of rows", "Export to .npy, without --ragged.")
        if self.end_id is not None and not (self.pack or self.ending == ".bin"):
            raise UsageError("--end-id is for packing", "Add --pack, or export to .bin.")

    @property
    def ending(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    @property
    def paths(self) -> list[str]:
        index = f"{os.path.splitext(self.path)[0]}.idx"
        return [self.path, index] if self.ending == ".bin" else [self.path]

    def save(self, opener: Opener, chosen: Mapping[str, Any]) -> str | None:
        originals = self.ending == ".parquet" and not self.masked_only
        stamps = [Stamp(path, opener, chosen, astuple(self)) for path in self.paths]
        if all(stamp.is_current() for stamp in stamps):
            for stamp in stamps:
                stamp.refresh(originals)
            return None
        with open_files(self.paths, opener, originals=originals) as writes:
            dataset = Dataset(opener.open_all(), Selection.take_from(dict(chosen)))
            description = self._write(dataset, opener, *writes)
        for stamp in stamps:
            stamp.save()
        dataset.left_out.report(opener.runtime.observer.note)
        return f"{description} -> {', '.join(self.paths)}"

    def _write(self, dataset: Dataset, opener: Opener, write: Write, *write_index: Write) -> str:
        if self.ending == ".parquet":
            from prep_cli.output.parquet import write_parquet

            file, masked_only = as_file(write), self.masked_only
            return counted(
                write_parquet(dataset, opener.names, file, masked_only=masked_only), "line"
            )
        if self.pack or self.ending == ".bin":
            tokens = TokenStream(dataset, self.end_id, self.truncate)
            ids = f"{counted(tokens.tokens, 'id')} with the end id {tokens.end_id}"
            if self.pack:
                tokens.write_packed(self.pack, as_file(write))
            else:
                tokens.write_bin(write)
                tokens.write_index(*write_index)
                ids += f", as {tokens.dtype.name}"
            return f"{counted(tokens.lines, 'line')}, {ids}"
        arrays = Arrays(dataset, ragged=self.ragged, truncate=self.truncate)
        if warning := arrays.padding_warning():
            opener.runtime.observer.warn(f"{self.path}: {warning}")
        (arrays.write_npy if self.ending == ".npy" else arrays.write_npz)(as_file(write))
        return counted(arrays.lines, "line")
