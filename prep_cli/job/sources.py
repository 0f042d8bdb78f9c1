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
from prep_cli.system.paths import (
    absolute,
    exists,
    is_inside,
    same_file,
    source_of,
)
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError, UsageError, counted


class SourceSet(NamedTuple):
    """Sources that are worked on together, and how they were named."""

    groups: Sequence[Group]
    """Shards follow each other. Aligned sources are one group, and aligned fields one source."""
    names: Sequence[str]
    """The files, folders and patterns that stand for them."""
    config: ConfigFile


def configure_sources(
    paths: Sequence[str],
    names: Sequence[str],
    config: ConfigFile,
    given: Mapping[str, Any],
    observer: Observer,
    *,
    aligned: bool = False,
) -> list[Group]:
    """Return these sources, each with the settings `given` or else the configured ones.

    `names` are the files, folders and patterns that stand for them.
    """
    paths = _without_side_files(paths, given.get("side_file"), observer)
    if "side_file" in given and len(paths) > 1:
        raise UsageError("--side-file takes one source", "Call prep once for each.")
    first = config.settings_for(paths[0], given)
    if given.get("redacts") and (key := own_key_path()) == first.key_file and not exists(key):
        with writing(key):
            make_key(key)
        observer.warn(f"made the key {key}: keep it, and the same value keeps its pseudonym")
    if aligned and len(first.fields or ()) > 1:
        given, aligned = {**given, "aligned_fields": True}, False
    if aligned and len(paths) < 2:
        advice = "Name the translations too, or a --field for each side of a table."
        raise UsageError("--aligned needs two sources or more", advice)
    if aligned:
        given = {**given, "sides": tuple(paths)}
    if first.cache_dir and len(paths) > 1:
        storage_of(first.cache_dir).prefetch(first.cache_dir)
    named = set(names)
    roots = {name: absolute(root_of(name)) for name in names if stands_for_many(name)}

    def found_in(path: str) -> dict[str, str | None]:
        holders = (name for name in roots if is_inside(absolute(path), roots[name]))
        return {"found_in": None if path in named else next(holders, None)}

    sources = [
        _configure(
            path, config, {**given, **found_in(path)}, paths[0] if aligned and number else None
        )
        for number, path in enumerate(paths)
    ]
    return [sources] if aligned else [[source] for source in sources]


def find_sources(
    names: Sequence[str], config_file: ConfigFile, given: Mapping[str, Any], observer: Observer
) -> list[str]:
    """Return the files that these names, folders and patterns stand for, or the configured ones."""
    # A source that has left its folder may still have its unmasked text in its side file.
    if lost := [path for name in names or config_file.names() for path in gone(name)]:
        more = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
        observer.warn(
            f"{lost[0]}{more}: gone, so left out; `prep clean` removes what is still cached"
        )
    paths = [path for name in names for path in expand(name)] or config_file.sources()
    for path in paths:
        if path != STDIN and os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK):
            raise PrepError(f"{path}: the folder holds no source", "Check its name.")

    def is_other_file(path: str) -> bool:
        if path in names or os.path.isdir(path) or table_format(path):
            return False
        settings = config_file.settings_for(path, given)
        return bool(settings.fields and not settings.source_format)

    others = dict.fromkeys(
        filter(is_other_file, paths) if given.get("fields") or config_file.path else ()
    )
    if others and len(others) < len(paths):
        more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
        observer.warn(f"{next(iter(others))}{more}: skipped, as not a table by name; see --from")
        paths = [path for path in paths if path not in others]
    listed = set(paths)
    for name in names or config_file.names():
        if unread := left_out(name, listed):
            example = os.path.basename(unread[0])
            observer.note_once(
                f"{name}: left out {counted(len(unread), 'file')}, such as {example}"
            )
    return paths


def _configure(
    path: str, config: ConfigFile, given: Mapping[str, Any], first: str | None
) -> ConfiguredSource:
    """Return a source with its settings, aligned to `first` or as the configuration says."""
    given = {"sides": config.sides_of(path), **given}
    reference, settings = None, config.settings_for(path, given)
    if not settings.aligned_fields and (first := first or config.reference_of(path)):
        shared = {name: value for name, value in given.items() if name != "side_file"}
        if os.path.isabs(path) and not is_stream(first):
            first = absolute(first)
        reference = ConfiguredSource(first, config.settings_for(first, shared))
    return ConfiguredSource(path, settings, reference)


def _without_side_files(
    paths: Sequence[str], side_file: str | None, observer: Observer
) -> list[str]:
    sources, skipped = list[str](), list[str]()
    for path in paths:
        is_named = side_file and len(paths) > 1 and same_file(path, side_file)
        (skipped if is_named or source_of(path) is not None else sources).append(path)
    if len(skipped) > 1:
        observer.note(
            f"{skipped[0]} and {len(skipped) - 1:,} more: skipped, as they are side files"
        )
    elif skipped:
        observer.note(f"{skipped[0]}: skipped, as it is a side file")
    if not sources:
        advice = f"Name the source itself: {source_of(paths[0]) or 'the text file'}"
        raise UsageError("there is no source, only side files", advice)
    return sources
