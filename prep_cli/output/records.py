"""An output of records: which sources go into it, in what form, and whether it is up to date."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from prep_cli.build.source_set import SourceSet
from prep_cli.cache.manifest import Manifest
from prep_cli.output.files import Write, open_file, private_files
from prep_cli.output.stamps import Stamp
from prep_cli.output.text import render_selection, render_source
from prep_cli.sources.compression import compressing, split_compression
from prep_cli.sources.files import is_stream
from prep_cli.sources.table import Layout, Table, table_format
from prep_cli.stages.settings import check_choice
from prep_cli.system.atomic import AtomicFile, touch_after
from prep_cli.system.permissions import restrict
from preprocessors.errors import UsageError, require_extra

FORMS = ("text", "rows", "jsonl", "ids")

_VERSION = 1
"""Raised whenever the same records come to be written as other bytes, so that no stamp matches."""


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
        if self.to == "rows" and table_format(self.path or "") == "parquet":
            require_extra("arrow", "pyarrow")

    @property
    def table(self) -> Table | None:
        return self.sources.sources[0].config(cache=self.how.get("cache", True)).table

    @property
    def has_originals(self) -> bool:
        """Whether it holds text that is not masked, as the other fields of a row are not."""
        return self.to in ("jsonl", "rows")

    def check_writable(self) -> None:
        """Raise now what would otherwise be raised after all the work."""
        if self.path and not is_stream(self.path):
            with AtomicFile(self.path), compressing(self.path, len):
                pass

    def save(self, *, force: bool = False) -> bool:
        """Write the file, unless it has these very records already. Tell whether it was written."""
        assert self.path
        stamp, members = Stamp(self.path), self.sources.sources
        is_cached = self.how.get("cache", True) and not any(c.source.is_stream for c in members)
        is_cached = is_cached and not is_stream(self.path)
        if is_cached and not force and stamp.exists and stamp.matches(self._inputs()):
            for original in private_files(members, self.has_originals):
                restrict(self.path, original)
            touch_after(self.path, (p for cached in members for p in (cached.path, *cached.inputs)))
            return False
        with open_file(self.path, members, originals=self.has_originals) as write:
            self.write(write)
        if is_cached and "limit" not in self.reading:  # Or some sources may not have been read.
            stamp.save(self._inputs())
        return True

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
        from prep_cli.output.tables import write_table

        side, reading = self.side or 0, Reading.of(**self.reading)
        render = RowRenderer([names[side] for names in self.sources.names], side)
        with closing(read_records(self.sources.groups, reading, render, **self.how)) as chunks:
            first = next(chunks, [])
            if layout := render.layout or self._layout_without_rows():
                write_table(layout, chain([first], chunks), table_format(self.path or ""), write)

    def _layout_without_rows(self) -> Layout | None:
        """Return the layout of a table of which no row was read, and that still has its header."""
        cached = self.sources.sources[self.side or 0]
        if cached.source.is_stream:
            return None
        reader = replace(cached.source, table=self.table).reader()
        next(iter(reader), None)
        return reader.layout

    def _inputs(self) -> object:
        """Return all that the output's bytes depend on."""
        manifests: list[Manifest | None] = []
        for cached in self.sources.sources:
            side_file = None if cached.manifest else cached.status(verify=False).side_file
            manifests.append(side_file.manifest if side_file else cached.manifest)
        blocks = [
            m and (m.source_digest, [block.checksum for block in m.blocks]) for m in manifests
        ]
        names = [self.path, *self.sources.names]
        first = self.sources.sources[0].filtered
        drops = first and first.drops and first.drops.digest
        return _VERSION, names, self.to, self.side, sorted(self.reading.items()), blocks, drops
