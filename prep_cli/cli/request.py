"""From a command's arguments and `prep.toml` to the sources that it works on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from prep_cli.build.cached_source import CachedSource
from prep_cli.cache.locations import discover
from prep_cli.cli.console import Console
from prep_cli.cli.strays import note_gone, refuse_strays
from prep_cli.sources.discovery import expand, gone
from prep_cli.sources.source import STDIN
from prep_cli.stages.config_file import ConfigFile
from prep_cli.system.paths import same_file, source_of
from preprocessors.errors import NotCachedError, PrepError, UsageError, require_extra


@dataclass(frozen=True)
class Request:
    sources: list[CachedSource]
    console: Console
    aligned: bool
    """Whether the sources are the sides of one parallel corpus."""
    config_files: list[str]
    """The `prep.toml` in use, if there is one."""

    @property
    def groups(self) -> list[list[CachedSource]]:
        """The sources that are read side by side, for each that is read after the other."""
        return [self.sources] if self.aligned else [[each] for each in self.sources]

    @property
    def names(self) -> list[list[str]]:
        return [[each.source for each in group] for group in self.groups]

    def check_skipping(self, selection: dict[str, Any]) -> None:
        if selection.get("skip_mismatched") and not self.aligned:
            raise UsageError(
                "--skip-mismatched needs --aligned", "Name the translations, and add it."
            )


def open_sources(
    names: Sequence[str],
    options: dict[str, Any],
    *,
    find: bool = True,
    needed: bool = False,
    streaming: bool = False,
    several: bool = True,
    cleaning: bool = False,
    outputs: Sequence[str | None] = (),
) -> Request:
    """`options` are the shared ones, as click gives them.

    With no source named or configured, `find` takes the one nearby that has a side file, and
    `needed` says that it is an error of its own kind if there is none. Folders and patterns are
    for commands that take `several`, and must not hold its `outputs`. For `cleaning`, they stand
    also for sources that are gone.
    """
    given = {name: value for name, value in options.items() if value not in (None, (), False)}
    console = Console(
        quiet=given.pop("quiet", False), verbose=given.pop("verbose", False), streaming=streaming
    )
    config_file = ConfigFile.load(given.pop("config", None))
    config_file.warn_if_foreign(console.note)
    for path in filter(None, [*outputs, given.get("side_file")]):
        if config_file.path and same_file(path, config_file.path):
            advice = "Name another file."
            raise UsageError(f"{path}: writing it would destroy the configuration in use", advice)
    aligned = given.pop("aligned", False) or (config_file.aligned and not names)
    scheduler = given.pop("scheduler", None)
    side_file = given.get("side_file")
    typed = (names or config_file.names()) if several else ()
    if cleaning:
        names = [path for name in typed for path in _with_the_gone(name)]
    elif several:
        note_gone(typed, console)
        names = [path for name in names for path in expand(name)] or config_file.sources()
        _refuse_empty_folders(names)
    names = names or _found(side_file, find, needed)
    names = _without_side_files(names, side_file, console)
    if side_file and len(names) > 1:
        raise UsageError("--side-file takes one source", "Call prep once for each.")
    if aligned and len(names) < 2:
        raise UsageError("--aligned needs two sources or more", "Name the translations too.")

    sources = [
        CachedSource.configured(
            name, config_file, given, console, names[0] if aligned and n else None
        )
        for n, name in enumerate(names)
    ]
    if not cleaning:
        refuse_strays(typed, sources, outputs)
    if scheduler is not None or sources[1:]:
        _share_executor(sources, scheduler, console)
    return Request(sources, console, aligned, [config_file.path] if config_file.path else [])


def _share_executor(sources: list[CachedSource], scheduler: str | None, console: Console) -> None:
    """It lasts until the command ends."""
    from prep_cli.executors.executor import Executor
    from prep_cli.system.limits import allow_open_files

    allow_open_files(len(sources))
    if scheduler is None:
        executor = Executor(max(each.settings.cores for each in sources), console.note, shared=True)
    else:
        require_extra("dask", "distributed")
        console.prepare()
        from prep_cli.executors.dask.executor import DaskExecutor

        executor = DaskExecutor(scheduler, sources[0].settings.jobs, console.note)
    click.get_current_context().with_resource(executor)
    for each in sources:
        each.executor = executor
        if each.reference:
            each.reference.executor = executor


def _with_the_gone(name: str) -> list[str]:
    return [*(path for path in expand(name) if path != name), *gone(name)] or [name]


def _refuse_empty_folders(names: Sequence[str]) -> None:
    for name in names:
        if name != STDIN and os.path.isdir(name) and os.access(name, os.R_OK | os.X_OK):
            raise PrepError(f"{name}: the folder holds no source", "Check its name.")


def _without_side_files(names: Sequence[str], side_file: str | None, console: Console) -> list[str]:
    sources, skipped = list[str](), list[str]()
    for name in names:
        is_named = side_file and len(names) > 1 and same_file(name, side_file)
        (skipped if is_named or source_of(name) is not None else sources).append(name)
    if skipped[1:]:
        console.note(f"{skipped[0]} and {len(skipped) - 1:,} more: skipped, as they are side files")
    elif skipped:
        console.note(f"{skipped[0]}: skipped, as it is a side file")
    if not sources:
        advice = f"Name the source itself: {source_of(names[0]) or 'the text file'}"
        raise UsageError("there is no source, only side files", advice)
    return sources


def _found(side_file: str | None, find: bool, needed: bool) -> Sequence[str]:
    if not find:
        raise UsageError(
            "no source is named", "Run: prep run corpus.txt, or list sources in prep.toml."
        )
    if side_file:
        raise UsageError("--side-file needs its source", "Name the source too.")
    found = discover()
    if not found:
        kind: type[PrepError] = NotCachedError if needed else UsageError
        raise kind(
            "no source is named, and there is no side file in this folder or two levels below",
            "Name a source, or run: prep run SOURCE",
        )
    if len(found) > 1:
        listing = "".join(f"\n    {source}" for source in found)
        raise UsageError("several sources have side files", f"Name the ones you mean:{listing}")
    return found
