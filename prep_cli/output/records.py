"""An output of records: which sources go into it, in what form, and whether it is up to date."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

from prep_cli.build.source_set import SourceSet
from prep_cli.masking.title import with_masked_title
from prep_cli.output.files import Write, open_file
from prep_cli.output.stamps import Stamp
from prep_cli.output.text import render_selection, render_source
from prep_cli.sources.compression import split_compression
from prep_cli.sources.discovery import partitions
from prep_cli.sources.files import is_stream
from prep_cli.sources.table import Layout, Partition, Table, table_format
from prep_cli.stages.settings import check_choice
from prep_cli.system.paths import absolute
from preprocessors.errors import UsageError, require_extra

FORMS = ("text", "rows", "jsonl", "ids")


@dataclass(frozen=True)
class RecordOutput:
    """The records of some sources, to be written to one file or stream."""

    sources: SourceSet
    path: str | None
    to: str | None = None
    """One of `FORMS`. By default a table gives rows, unless the path ends in .txt."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of a `Reading`."""
    how: Mapping[str, bool] = field(default_factory=dict)
    """`cached`, `cache` and `force`."""
    side: int | None = None
    """Of a parallel corpus, the only side that is wanted."""
    names: Sequence[str] = ()
    """The files, folders and patterns that gave the sources."""

    def __post_init__(self) -> None:
        check_choice("to", self.to, (None, *FORMS))
        is_one_table = self.side is not None or not self.sources.aligned
        if self.to is None:
            is_text = split_compression(self.path or "")[0].lower().endswith(".txt")
            form = "rows" if self.table and is_one_table and not is_text else "text"
            object.__setattr__(self, "to", form)
        elif self.to == "rows" and not self.table:
            raise UsageError("--to rows is for tables", "Name the --field with the text.")
        elif self.to == "rows" and not is_one_table:
            raise UsageError("one table cannot hold aligned sources", "Use --output-dir.")
        if table_format(self.path or "") == "parquet":
            if self.to != "rows":
                advice = "Name the --field of a table, or use `prep export`."
                raise UsageError(f"{self.path}: only rows can be written as Parquet", advice)
            require_extra("arrow", "pyarrow")
        if (self.path or "").lower().endswith((".xlsx", ".xls", ".ods")):
            raise UsageError(f"{self.path}: prep writes no workbooks", "End the name in .csv.")

    @property
    def table(self) -> Table | None:
        return self.sources.sources[0].config(cache=self.how.get("cache", True)).table

    @property
    def has_originals(self) -> bool:
        """Whether it holds text that is not masked, as the other fields of a row are not."""
        return self.to in ("jsonl", "rows")

    def save(self, *, force: bool = False) -> bool:
        """Write the file, unless it has these very records already. Tell whether it was written."""
        assert self.path
        stamp, members = Stamp(self.path, self.sources, self._options()), self.sources.sources
        is_cached = self.how.get("cache", True)
        if is_cached and not force and stamp.is_current():
            stamp.refresh(self.has_originals)
            return False
        if all(cached.is_on_shared_storage for cached in members) and not is_stream(self.path):
            from prep_cli.output.shared_storage import write_on_worker

            names = list(map(absolute, self.names))
            write = partial(_write_file, self.path, self.to, self.reading, self.side, names)
            write_on_worker(write, self.sources, self.path)
        else:
            self.write_file()
        if is_cached and "limit" not in self.reading:  # Or some sources may not have been read.
            stamp.save()
        return True

    def write_file(self) -> None:
        assert self.path
        with open_file(self.path, self.sources.sources, originals=self.has_originals) as write:
            self.write(write)

    def write(self, write: Write) -> None:
        assert self.to
        members, table = self.sources.sources, self.table
        if self.to == "rows":
            self._write_rows(write)
            return
        if self.reading or self.sources.aligned or (table and table.aligned):
            parts = [render_selection(self.sources, self.to, self.side, self.reading, **self.how)]
        else:
            named = len(members) > 1
            parts = [render_source(cached, self.to, named=named, **self.how) for cached in members]
        for part in parts:
            with closing(part):
                for data in part:
                    write(data)

    def _write_rows(self, write: Write) -> None:
        from prep_cli.dataset.reading import Reading, read_records
        from prep_cli.output.rows import RowRenderer
        from prep_cli.output.tables import add_columns, widened, write_table

        side, reading = self.side or 0, Reading.of(**self.reading)
        render = RowRenderer([names[side] for names in self.sources.names], side)
        columns = self._partitions()

        def rows_of(selected: Any) -> list[Any]:
            rows = render(selected)
            if rows and render.layout and columns[0]:
                return add_columns(render.layout, rows, columns[selected.group])
            return rows

        with closing(read_records(self.sources.groups, reading, rows_of, **self.how)) as chunks:
            first = next(chunks, [])
            if layout := render.layout or self._layout_without_rows():
                layout = widened(layout, columns[0])
                write_table(layout, chain([first], chunks), table_format(self.path or ""), write)

    def _partitions(self) -> list[Partition]:
        """Return the columns that each group's folders name, and that one file would lose."""
        return partitions([names[self.side or 0] for names in self.sources.names], self.names)

    def _layout_without_rows(self) -> Layout | None:
        """Return the layout of a table of which no row was read, and that still has its header."""
        cached = self.sources.sources[self.side or 0]
        layout = not cached.source.is_stream and replace(cached.source, table=self.table).layout()
        return with_masked_title(layout, None) if layout else None

    def _options(self) -> object:
        """Return what the output's bytes depend on, besides the records."""
        columns = self._partitions() if self.to == "rows" else None
        return self.to, self.side, sorted(self.reading.items()), columns


def _write_file(
    path: str,
    to: str | None,
    reading: Mapping[str, Any],
    side: int | None,
    names: Sequence[str],
    sources: SourceSet,
) -> None:
    RecordOutput(sources, path, to, reading, {"cached": True}, side, names).write_file()
