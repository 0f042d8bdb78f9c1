"""From names, folders, patterns and `prep.toml` to sources with their settings."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from prep_cli.building.configured import ConfiguredSource, Group
from prep_cli.building.messages import Observer
from prep_cli.masking.placeholders import make_key, own_key_path
from prep_cli.sources.discovery import expand, gone, left_out, root_of, stands_for_many
from prep_cli.sources.source import STDIN, is_stream, table_format
from prep_cli.stages.config_file import ConfigFile
from prep_cli.system.atomic import writing
from prep_cli.system.paths import absolute, exists, is_inside, same_file, source_of
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError, UsageError, counted


class SourceFinder(NamedTuple):
    """What turns a caller's names and settings into sources."""

    names: Sequence[str]
    """Files, folders and patterns."""
    config: ConfigFile
    given: dict[str, Any]
    """The settings that override the configured ones."""
    observer: Observer

    def find(self) -> list[str]:
        """Return the files that the names stand for, or without names, the configured ones."""
        names, observer = self.names or self.config.names(), self.observer
        # A source that has left its folder may still have its unmasked text in its side file.
        if lost := [path for name in names for path in gone(name)]:
            advice = "`prep clean` removes what is still cached"
            observer.warn(f"{listed(lost)}: gone, so left out; {advice}")
        paths = [path for name in self.names for path in expand(name)] or self.config.sources()
        for path in paths:
            if path != STDIN and os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK):
                raise PrepError(f"{path}: the folder holds no source", "Check its name.")
        may_have_fields = self.given.get("fields") or self.config.path
        others = dict.fromkeys(filter(self._lacks_fields, paths) if may_have_fields else ())
        if 0 < len(others) < len(paths):
            observer.warn(f"{listed([*others])}: skipped, as not a table by name; see --from")
            paths = [path for path in paths if path not in others]
        found = set(paths)
        for name in names:
            if unread := left_out(name, found):
                files, example = counted(len(unread), "file"), os.path.basename(unread[0])
                observer.note_once(f"{name}: left out {files}, such as {example}")
        return paths

    def configure(self, paths: Sequence[str], *, aligned: bool = False) -> list[Group]:
        """Return these files as sources with settings. Aligned ones are one group."""
        names, config, given = self.names, self.config, dict(self.given)
        paths = self._without_side_files(paths)
        if "side_file" in given and len(paths) > 1:
            raise UsageError("--side-file takes one source", "Call prep once for each.")
        first = config.settings_for(paths[0], given)
        if given.get("redacts") and (key := own_key_path()) == first.key_file and not exists(key):
            with writing(key):
                make_key(key)
            advice = "keep it, and the same value keeps its pseudonym"
            self.observer.warn(f"made the key {key}: {advice}")
        if aligned and len(first.fields or ()) > 1:
            given["aligned_fields"], aligned = True, False
        elif aligned and len(paths) < 2:
            advice = "Name the translations too, or a --field for each side of a table."
            raise UsageError("--aligned needs two sources or more", advice)
        elif aligned:
            given["sides"] = tuple(paths)
        if first.cache_dir and len(paths) > 1:
            storage_of(first.cache_dir).prefetch(first.cache_dir)
        named, sources = set(names), list[ConfiguredSource]()
        roots = {name: absolute(root_of(name)) for name in names if stands_for_many(name)}
        for path in paths:
            holders = (name for name in roots if is_inside(absolute(path), roots[name]))
            given["found_in"] = None if path in named else next(holders, None)
            reference = paths[0] if aligned and sources else None
            sources.append(_configure(path, config, given, reference))
        return [sources] if aligned else [[source] for source in sources]

    def _lacks_fields(self, path: str) -> bool:
        """Tell whether a file from a folder or pattern is no table, though fields are named."""
        if path in self.names or os.path.isdir(path) or table_format(path):
            return False
        settings = self.config.settings_for(path, self.given)
        return bool(settings.fields and not settings.source_format)

    def _without_side_files(self, paths: Sequence[str]) -> list[str]:
        sources, skipped, side_file = list[str](), list[str](), self.given.get("side_file")
        for path in paths:
            is_named = side_file and len(paths) > 1 and same_file(path, side_file)
            (skipped if is_named or source_of(path) is not None else sources).append(path)
        if skipped:
            what = "they are side files" if len(skipped) > 1 else "it is a side file"
            self.observer.note(f"{listed(skipped)}: skipped, as {what}")
        if not sources:
            advice = f"Name the source itself: {source_of(paths[0]) or 'the text file'}"
            raise UsageError("there is no source, only side files", advice)
        return sources


def _configure(
    path: str, config: ConfigFile, given: Mapping[str, Any], first: str | None
) -> ConfiguredSource:
    """Return a source with its settings, aligned to `first` or as the configuration says."""
    given = {"sides": config.sides_of(path), **given}
    reference, settings = None, config.settings_for(path, given)
    if not settings.aligned_fields and (first := first or config.reference_of(path)):
        given.pop("side_file", None)
        if os.path.isabs(path) and not is_stream(first):
            first = absolute(first)
        reference = ConfiguredSource(first, config.settings_for(first, given))
    return ConfiguredSource(path, settings, reference)


def listed(paths: Sequence[str]) -> str:
    return f"{paths[0]} and {len(paths) - 1:,} more" if len(paths) > 1 else paths[0]
