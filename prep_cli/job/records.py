"""An output of records, as one file or stream: its form, and writing it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from prep_cli.building.opener import Opener
from prep_cli.building.runtime import SAME_FILES, Runtime
from prep_cli.cache.side_file import text_of
from prep_cli.job.outputs import Stamp, open_files
from prep_cli.masking.masked_block import MaskedBlock, with_masked_title
from prep_cli.output.files import Write
from prep_cli.sources.compression import split_compression
from prep_cli.sources.discovery import partitions
from prep_cli.sources.source import Layout, Partition, Table, is_stream, table_format
from prep_cli.system.paths import StatCache, absolute, file_digest, signature
from prep_cli.system.storage import storage_of
from preprocessors.breaks import with_newlines
from preprocessors.errors import PrepError, UsageError, require_extra

FORMS = ("text", "rows", "jsonl", "ids")


@dataclass(frozen=True)
class RecordOutput:
    """The records of some sources, to be written to one file or stream."""

    opener: Opener
    path: str | None
    to: str | None = None
    """One of `FORMS`. By default a table gives rows, unless the path ends in .txt."""
    side: int | None = None
    """Of a parallel corpus, the only side that is wanted."""
    names: Sequence[str] = ()
    """The files, folders and patterns that gave the sources."""
    is_renamed: bool = False
    """Whether its name is masked, so that it must not lie beside one whose name is not."""

    def __post_init__(self) -> None:
        is_one_table = self.side is not None or not self.opener.aligned
        if self.to is None:
            is_text = split_compression(self.path or "")[0].lower().endswith(".txt")
            is_text &= not (self.table and self.table.format == "documents")
            form = "rows" if self.table and is_one_table and not is_text else "text"
            object.__setattr__(self, "to", form)
        elif self.to == "rows" and not self.table:
            raise UsageError("--to rows is for tables", "Name its format with --from.")
        elif self.to == "rows" and not is_one_table:
            raise UsageError("one table cannot hold aligned sources", "Use --output-dir.")
        if table_format(self.path or "") == "parquet":
            if self.to != "rows":
                advice = "Read the source as a table, with --from, or use `prep export`."
                raise UsageError(f"{self.path}: only rows can be written as Parquet", advice)
            require_extra("arrow", "pyarrow")
        if (self.path or "").lower().endswith((".xlsx", ".xls", ".ods")):
            raise UsageError(f"{self.path}: prep writes no workbooks", "End the name in .csv.")

    @property
    def table(self) -> Table | None:
        source, policy = self.opener.sources[0], self.opener.policy
        config = source.config(cache=policy.cache)
        implied = source.settings.by_suffix(config)
        # A table that was recorded as plain lines stays so only while that side file is served.
        is_served = implied == config or policy.cached or self.opener.if_fresh(source)
        return (config if is_served else implied).table

    @property
    def has_originals(self) -> bool:
        """Whether it holds text that is not masked, as the other fields of a row are not."""
        return self.to in ("jsonl", "rows")

    def save(self) -> bool:
        """Write the file, unless it has these very records already. Tell whether it was written."""
        assert self.path
        options = self.to, self.side, self._partitions() if self.to == "rows" else None
        stamp = Stamp([self.path], self.opener, options)
        if not self.opener.policy.force and stamp.keep_if_current(self.has_originals):
            self.opener.observer.detail(f"{self.path} is up to date")
            return False
        if self.opener.runtime.is_for_workers(self.opener.sources) and not is_stream(self.path):
            self._write_on_worker(self.path)
        else:
            self._write_file(self.path)
        stamp.save(is_renamed=self.is_renamed)
        return True

    def write(self, write: Write) -> None:
        opener, table = self.opener, self.table
        if self.to == "rows":
            self._write_rows(write)
        elif opener.reading or opener.aligned or (table and table.aligned):
            self._write_lines(write)
        else:  # Nothing is chosen, ordered or paired, so whole blocks will do.
            for source in opener.sources:
                name = source.path if len(opener.groups) > 1 else None
                render = text_of if self.to == "text" else partial(self._render_block, name)
                with closing(opener.blocks(source, render)) as blocks:
                    for data in blocks:
                        write(data)

    def _render_block(self, name: str | None, first_line: int, masked: MaskedBlock) -> bytes:
        """Return a block's kept records as ids, or as JSON that says their source's `name`."""
        if self.to == "ids":
            from prep_cli.output.arrays import spell_ids

            return masked.kept_lines(spell_ids(masked.ids or masked.outputs["encoder"], b" "))
        from prep_cli.output.jsonl import fits_kernel, kept_jsonl

        executor = self.opener.runtime.executor
        call = executor.call_here if fits_kernel(masked) else executor.call
        return call(kept_jsonl, first_line, masked, name)

    def _write_lines(self, write: Write) -> None:
        from prep_cli.dataset.reading import read_records
        from prep_cli.output.lines import to_lines

        assert self.to
        render = partial(to_lines, self.opener.paths, self.to, self.side)
        with closing(read_records(self.opener, render)) as chunks:
            for lines in chunks:
                write(with_newlines(b"\n".join([*lines, b""])))

    def _write_file(self, path: str) -> None:
        with open_files([path], self.opener, originals=self.has_originals) as (write,):
            self.write(write)

    def _write_on_worker(self, path: str) -> None:
        opener, names = self.opener, list(map(absolute, self.names))
        opened = {source: opener.opened[source] for source in opener.sources}
        sent = replace(self, opener=replace(opener, opened=opened), names=names)
        theirs = opener.runtime.call(partial(sent._as_task, path), opener.sources, [path])
        (storage := storage_of(path)).refresh(path)
        if theirs != (storage.version(path) or file_digest(path)):
            message = f"{path}: a worker has written it, but not where it is seen here"
            raise PrepError(message, SAME_FILES)

    def _as_task(self, path: str, runtime: Runtime) -> object:
        """Write the file, and return what the client can know it by."""
        opened = {source: one.reopened() for source, one in self.opener.opened.items()}
        replace(self, opener=replace(self.opener, runtime=runtime, opened=opened))._write_file(path)
        if version := storage_of(path).version(path):
            return version
        StatCache(path, "digest").remember(signature(path), digest := file_digest(path))
        return digest

    def _write_rows(self, write: Write) -> None:
        from prep_cli.dataset.reading import read_records
        from prep_cli.output.tables import RowRenderer, add_columns, widened, write_table

        side = self.side or 0
        render = RowRenderer([names[side] for names in self.opener.paths], side)
        columns = self._partitions()

        def rows_of(selected: Any) -> list[Any]:
            rows = render(selected)
            if rows and render.layout and columns[0]:
                return add_columns(render.layout, rows, columns[selected.group])
            return rows

        with closing(read_records(self.opener, rows_of)) as chunks:
            first = next(chunks, [])
            if layout := render.layout or self._layout_without_rows():
                layout = widened(layout, columns[0])
                write_table(layout, chain([first], chunks), table_format(self.path or ""), write)

    def _partitions(self) -> list[Partition]:
        """Return the columns that each group's folders name, and that one file would lose."""
        return partitions([names[self.side or 0] for names in self.opener.paths], self.names)

    def _layout_without_rows(self) -> Layout | None:
        """Return the layout of a table of which no row was read, and that still has its header."""
        source = self.opener.sources[self.side or 0]
        layout = not source.file.is_stream and replace(source.file, table=self.table).layout()
        is_unsearched = layout and layout.columns and not layout.fields and layout.delimiter
        return with_masked_title(layout, None) if layout and not is_unsearched else None
