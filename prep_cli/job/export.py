"""An export: ids for Megatron or as numpy arrays, or the records as Parquet."""

import os
from dataclasses import astuple, dataclass

from prep_cli.dataset.dataset import Dataset
from prep_cli.dataset.plan import EndedIds
from prep_cli.dataset.reading import Order, Reading
from prep_cli.job.job import Job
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
        if not self.needs_ids:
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

    @property
    def needs_ids(self) -> bool:
        return self.ending != ".parquet"

    def save(self, job: Job) -> str | None:
        """Write the files and describe them, or return None if they are up to date."""
        reading = Reading.of(**job.opener.reading)
        originals = self.with_originals and not self.needs_ids
        with job.giving_out() as opener:
            stamp = Stamp(self.paths, opener, astuple(self))
            if stamp.keep_if_current(originals):
                return None
            with open_files(self.paths, opener, originals=originals) as writes:
                dataset = Dataset(opener.open_all(), reading.selection)
                description = self._write(dataset, reading.order, job, *writes)
            stamp.save()
        dataset.left_out.report(job.observer.note)
        return f"{description} -> {', '.join(self.paths)}"

    def _write(self, dataset: Dataset, order: Order, job: Job, *writes: Write) -> str:
        if dataset.selection.needs_text or not self.needs_ids:
            order.prepare_text(dataset)
        file = as_file(writes[0])
        if not self.needs_ids:
            from prep_cli.output.parquet import write_parquet

            lines = write_parquet(dataset, order, job.opener.paths, file, not self.with_originals)
            return counted(lines, "line")
        if self.pack or self.ending == ".bin":
            read = EndedIds(dataset, self.end_id, self.truncate)
            tokens = TokenStream(read, order)
            if self.pack:
                tokens.write_packed(self.pack, file)
                how = f"and {-tokens.tokens % self.pack:,} to pad the last row"
            else:
                how = f"as {tokens.write_bin(*writes)}"
            ids = f"{counted(tokens.tokens, 'id')} with the end id {read.end_id}"
            return f"{counted(tokens.lines, 'line')}, {ids}, {how}"
        arrays = Arrays(dataset, order, self.ragged, self.truncate)
        if warning := arrays.padding_warning():
            job.observer.warn(f"{self.path}: {warning}")
        (arrays.write_npy if self.ending == ".npy" else arrays.write_npz)(file)
        return counted(arrays.lines, "line")
