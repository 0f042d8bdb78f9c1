"""From a command's arguments and `prep.toml` to the sources that it works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from prep_cli.build.source_set import SourceSet, find_sources
from prep_cli.cache.locations import discover
from prep_cli.cli.console import Console
from prep_cli.sources.discovery import expand, gone
from prep_cli.stages.config_file import ConfigFile
from prep_cli.system import urls
from prep_cli.system.paths import same_file
from preprocessors.errors import NotCachedError, PrepError, UsageError


@dataclass(frozen=True)
class Request(SourceSet):
    """A command's sources, with the console that reports on them."""

    console: Console
    config_files: list[str]
    """The `prep.toml` in use, if there is one."""

    given_names: Sequence[str]
    """The files, folders and patterns that stand for the sources."""
    output_dir: str | None


def open_sources(
    names: Sequence[str],
    options: dict[str, Any],
    *,
    find: bool = True,
    needed: bool = False,
    streaming: bool = False,
    several: bool = True,
    cleaning: bool = False,
    reading: bool = True,
    outputs: Sequence[str | None] = (),
) -> Request:
    """Return a command's request, given its shared options as click has parsed them.

    With no source named or configured, `find` takes the one nearby that has a side file, and
    `needed` makes it a `NotCachedError` if there is none. Folders and patterns are for commands
    that take `several`, and must not hold its `outputs`. For `cleaning`, they also stand for
    sources that are gone. `reading` is false for a command that only looks at side files.
    """
    urls.forget()
    given = {name: value for name, value in options.items() if value not in (None, (), False)}
    quiet, verbose = given.pop("quiet", False), given.pop("verbose", False)
    console = Console(quiet=quiet, verbose=verbose, streaming=streaming)
    config_file = ConfigFile.load(given.pop("config", None))
    config_file.warn_if_foreign(console.note)
    for path in filter(None, [*outputs, given.get("side_file")]):
        if config_file.path and same_file(path, config_file.path):
            advice = "Name another file."
            raise UsageError(f"{path}: writing it would destroy the configuration in use", advice)
    aligned = given.pop("aligned", False) or (config_file.aligned and not names)
    output_dir = given.pop("output_dir", None)
    if output_dir and outputs[0]:
        raise UsageError("-o excludes --output-dir", "Keep one of them.")
    if "output_dir" in options and not (output_dir or outputs[0] or streaming):
        output_dir = config_file.output_dir

    typed, paths = names or config_file.names(), names
    if cleaning:
        paths = [path for name in typed for path in _with_lost_sources(name)]
    elif several:
        paths = find_sources(names, config_file, given, console)
    paths = paths or _nearby_source(given, find, needed)
    found = SourceSet.of(paths, config_file, given, console, aligned=aligned)
    if several and not cleaning:
        found.check_outside_folders(
            typed, [*outputs, output_dir, found.sources[0].settings.cache_dir]
        )
    if reading:
        found.check_read_alike()
    on_cluster = "scheduler" in options and found.names_cluster()
    if on_cluster or len(found.sources) > 1:
        click.get_current_context().with_resource(found.sharing_scheduler(on_cluster=on_cluster))
    config_files = [config_file.path] if config_file.path else []
    return Request(found.sources, found.aligned, console, config_files, typed or paths, output_dir)


def _with_lost_sources(name: str) -> list[str]:
    return [*(path for path in expand(name) if path != name), *gone(name)] or [name]


def _nearby_source(given: dict[str, Any], find: bool, needed: bool) -> Sequence[str]:
    if not find:
        advice = "Run: prep run corpus.txt, or list sources in prep.toml."
        raise UsageError("no source is named", advice)
    for option in given.keys() & {"side_file", "cache_dir"}:
        raise UsageError(f"--{option.replace('_', '-')} needs its source", "Name the source too.")
    found = discover()
    if not found:
        error: type[PrepError] = NotCachedError if needed else UsageError
        raise error(
            "no source is named, and there is no side file in this folder or two levels below",
            "Name a source, or run: prep run SOURCE",
        )
    if len(found) > 1:
        listing = "".join(f"\n    {source}" for source in found)
        raise UsageError("several sources have side files", f"Name the ones you mean:{listing}")
    return found
