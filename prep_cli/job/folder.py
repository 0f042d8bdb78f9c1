"""`--output-dir`: an output for each source, with the source's relative name."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from prep_cli.build.configured import Group
from prep_cli.build.opener import Opener
from prep_cli.job.records import RecordOutput
from prep_cli.sources.compression import split_compression
from prep_cli.sources.discovery import root_of, stands_for_many
from prep_cli.sources.table import table_format
from prep_cli.system.atomic import writing
from prep_cli.system.paths import files_in, is_inside, relative
from prep_cli.system.storage import storage_of
from prep_cli.system.urls import require_bucket
from preprocessors.errors import UsageError

_SUFFIXES = {"text": ".txt", "jsonl": ".jsonl", "ids": ".ids"}


class OutputFolder:
    """The outputs of a set of sources, below one folder."""

    def __init__(
        self,
        folder: str,
        opener: Opener,
        names: Sequence[str],
        to: str | None,
        reading: Mapping[str, Any],
    ) -> None:
        """Name the outputs. `names` are the files, folders and patterns that gave the sources."""
        for source in opener.sources:
            if source.file.is_stream:
                raise UsageError(f"{source.path} has no name for --output-dir", "Use -o.")
        require_bucket(folder)
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise UsageError(f"{folder}: is not a folder", "Name a folder, or use -o.")
        self.folder = folder
        self._many = list(filter(stands_for_many, names))
        self._roots = [os.path.abspath(root_of(name)) for name in self._many]
        if files := [os.path.abspath(name) for name in names if name not in self._many]:
            self._roots.append(os.path.commonpath(list(map(os.path.dirname, files))))
        self._outputs = {
            group[0]: list(self._named(RecordOutput(opener.part(group), None, to, reading, side=0)))
            for group in opener.groups
        }
        self.paths = {
            first.path: [output.path or "" for output in outputs]
            for first, outputs in self._outputs.items()
        }
        """By the path of their source, or of the first of aligned sources."""

    def save(self, group: Group) -> list[bool]:
        """Bring a group's outputs up to date, and tell of each whether it was written."""
        for parent in map(os.path.dirname, self.paths[group[0].path]):
            with writing(parent):
                storage_of(parent).make_folder(parent)
        outputs = self._outputs[group[0]]
        with outputs[0].opener.giving_out(outputs[0].reading) as opener:
            return [replace(output, opener=opener).save() for output in outputs]

    def strays(self) -> list[str]:
        """Return the other files in the folder, if it is to mirror a folder or a pattern."""
        ours = {os.path.normpath(path) for paths in self.paths.values() for path in paths}
        found = files_in(self.folder) if self._many else []
        return [path for path in found if os.path.normpath(path) not in ours]

    def _named(self, own: RecordOutput) -> Iterator[RecordOutput]:
        """Yield the outputs of one source or parallel corpus."""
        (group,) = own.opener.groups
        if (table := own.table) and table.aligned and own.to != "rows":
            for side, field in enumerate(table.fields):
                part = "." + field.replace("/", "_").replace(os.sep, "_")
                yield replace(own, path=self._path(group[0].path, own, part), side=side)
        else:
            for side, source in enumerate(group):
                yield replace(own, path=self._path(source.path, own), side=side)

    def _path(self, source: str, output: RecordOutput, part: str = "") -> str:
        absolute = os.path.abspath(source)
        root = next((root for root in self._roots if is_inside(absolute, root)), None)
        name, compression = split_compression(relative(absolute, root or os.path.dirname(absolute)))
        if output.to != ("rows" if output.table else "text"):
            has_suffix = table_format(name) or name.lower().endswith(".txt")
            stem = os.path.splitext(name)[0] if has_suffix else name
            name = stem + part + _SUFFIXES[output.to or ""]
        return os.path.join(self.folder, name + compression)
