"""An export: ids for Megatron or as numpy arrays, or the records as Parquet."""

import os
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from prep_cli.building.opener import Opener
from prep_cli.dataset.dataset import Dataset
from prep_cli.dataset.plan import EndedIds
from prep_cli.dataset.reading import Order, Reading
from prep_cli.job.outputs import Stamp, open_files
from prep_cli.output.arrays import Arrays, TokenStream
from prep_cli.output.files import Write, as_file
from prep_cli.stages.settings import check_number
from preprocessors.errors import UsageError, counted, require_extra


@dataclass(frozen=True)
class Export:
    """The file to write, whose ending says what it holds, and the options of `prep export`."""

    path: str
    pack: int | None = None
    end_id: int | None = None
    ragged: bool = False
    truncate: int | None = None
    with_originals: bool = False

    def __post_init__(self) -> None:
        check_number("pack", self.pack)
        check_number("truncate", self.truncate)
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
        reading, originals = Reading.of(**chosen), self.ending == ".parquet" and self.with_originals
        stamps = [Stamp(path, opener, chosen, astuple(self)) for path in self.paths]
        if all(stamp.is_current() for stamp in stamps):
            for stamp in stamps:
                stamp.refresh(originals)
            return None
        with open_files(self.paths, opener, originals=originals) as writes:
            dataset = Dataset(opener.open_all(), reading.selection)
            if self.ending == ".parquet" or reading.selection.needs_text:
                reading.order.prepare_text(dataset)
            description = self._write(dataset, reading.order, opener, *writes)
        for stamp in stamps:
            stamp.save()
        dataset.left_out.report(opener.runtime.observer.note)
        return f"{description} -> {', '.join(self.paths)}"

    def _write(self, dataset: Dataset, order: Order, opener: Opener, *writes: Write) -> str:
        file = as_file(writes[0])
        if self.ending == ".parquet":
            from prep_cli.output.parquet import write_parquet

            lines = write_parquet(dataset, order, opener.names, file, not self.with_originals)
            return counted(lines, "line")
        if self.pack or self.ending == ".bin":
            read = EndedIds(dataset, self.end_id, self.truncate, in_memory=False)
            tokens = TokenStream(read, order)
            ids = f"{counted(tokens.tokens, 'id')} with the end id {read.end_id}"
            if self.pack:
                tokens.write_packed(self.pack, file)
            else:
                tokens.write_bin(*writes)
                ids += f", as {tokens.dtype.name}"
            return f"{counted(tokens.lines, 'line')}, {ids}"
        arrays = Arrays(dataset, order, self.ragged, self.truncate)
        if warning := arrays.padding_warning():
            opener.runtime.observer.warn(f"{self.path}: {warning}")
        (arrays.write_npy if self.ending == ".npy" else arrays.write_npz)(file)
        return counted(arrays.lines, "line")
