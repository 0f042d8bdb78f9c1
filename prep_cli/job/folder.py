"""An output folder: the name of each source's output, and what else lies there."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from prep_cli.building.configured import Group
from prep_cli.building.opener import Opener
from prep_cli.job.outputs import Origin, Outputs, recipe_of
from prep_cli.job.records import RecordOutput
from prep_cli.job.sources import listed
from prep_cli.sources.compression import split_compression
from prep_cli.sources.discovery import root_of, stands_for_many
from prep_cli.sources.source import table_format
from prep_cli.system.atomic import writing
from prep_cli.system.paths import Hint, exists, files_in, is_inside, real, relative
from prep_cli.system.storage import require_bucket, storage_of
from preprocessors.errors import PrepError, UsageError

_SUFFIXES = {"text": ".txt", "jsonl": ".jsonl", "ids": ".ids"}


class OutputFolder:
    """The outputs of a set of sources, below one folder."""

    def __init__(self, outputs: Outputs, opener: Opener, names: Sequence[str]) -> None:
        """Name the outputs. `names` are the files, folders and patterns that gave the sources."""
        self.folder = folder = outputs.folder or ""
        for source in opener.sources:
            if source.file.is_stream:
                raise UsageError(f"{source.path} has no name for --output-dir", "Use -o.")
        require_bucket(folder)
        if os.path.lexists(folder) and not os.path.isdir(folder):
            raise UsageError(f"{folder}: is not a folder", "Name a folder, or use -o.")
        self._opener, self._prunes = opener, outputs.prune
        self._rename = outputs.renamer(opener.sources[0].settings) if outputs.renamer else None
        self._many = list(filter(stands_for_many, names))
        self._roots = [os.path.abspath(root_of(name)) for name in self._many]
        if files := [os.path.abspath(name) for name in names if name not in self._many]:
            self._roots.append(os.path.commonpath(list(map(os.path.dirname, files))))
        self._outputs = {
            group[0].path: [*self._named(group, outputs.to)] for group in opener.groups
        }
        self.paths = {name: [one.path or "" for one in own] for name, own in self._outputs.items()}
        """By the path of their source, or of the first of aligned sources."""

    def save(self, group: Group) -> list[bool]:
        """Bring a group's outputs up to date, and tell of each whether it was written."""
        for parent in map(os.path.dirname, self.paths[group[0].path]):
            with writing(parent):
                storage_of(parent).make_folder(parent)
        with self._opener.part(group).giving_out() as opener:
            return [replace(one, opener=opener).save() for one in self._outputs[group[0].path]]

    @cached_property
    def leftovers(self) -> dict[str, Origin]:
        """The outputs that prep wrote in the folder, and that these sources would not write."""
        ours = {os.path.normpath(path) for paths in self.paths.values() for path in paths}
        others = (path for path in files_in(self.folder) if os.path.normpath(path) not in ours)
        origins = {path: Origin.of(path) for path in others}
        if self._many and (foreign := [path for path in origins if not origins[path]]):
            message = f"{listed(foreign)}: not from these sources, and left as it is"
            self._opener.observer.warn(message)
        inputs = {real(source.path) for source in self._opener.sources} if origins else ()
        return {
            path: origin for path, origin in origins.items() if origin and real(path) not in inputs
        }

    def clear_leftovers(self) -> None:
        """Delete them if so asked. Otherwise raise if they do not go with what is to be written."""
        if not self.leftovers:
            return
        opener, observer = self._opener, self._opener.observer
        opener.open_all()
        opened = [opener.opened[source] for source in opener.sources]
        recipes = {recipe_of(one, opener.reading, bool(self._rename)) for one in opened}
        sources = {real(source.path) for source in opener.sources}
        has_dedup = any(one.manifest.similarities for one in opened)
        conflicts, orphans = {}, []
        for path, origin in self.leftovers.items():
            if origin.recipe not in recipes:
                conflicts[path] = "another pipeline or split made it"
            elif has_dedup and origin.source not in sources:
                conflicts[path] = "dedup has not seen it"
            elif not exists(origin.source):
                orphans.append(path)
        deleted = [*conflicts, *orphans] if self._prunes else []
        for path in deleted:
            with writing(path):
                storage_of(path).remove(path)
            Hint(path, "output").forget()
        if deleted:
            observer.note(f"{listed(deleted)}: deleted")
        elif conflicts:
            raise PrepError(
                f"{listed([*conflicts])}: no source accounts for this output, and "
                f"{next(iter(conflicts.values()))}",
                "Add --prune to delete such outputs, or move them, or name another --output-dir.",
            )
        if self._many and (left := [path for path in self.leftovers if path not in deleted]):
            observer.warn(f"{listed(left)}: not from these sources, and left as it is")

    def _named(self, group: Group, to: str | None) -> Iterator[RecordOutput]:
        """Yield the outputs of one source or parallel corpus."""
        opener, is_renamed = self._opener.part(group), bool(self._rename)
        own = RecordOutput(opener, None, to, side=0, is_renamed=is_renamed)
        if (table := own.table) and table.aligned and own.to != "rows":
            for side, name in enumerate(table.fields):
                part = "." + name.replace("/", "_").replace(os.sep, "_")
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
        if self._rename:
            name = os.path.join(*map(self._rename, name.split(os.sep)))
        return os.path.join(self.folder, name + compression)
