"""From a command's arguments and `prep.toml` to its `Job`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import click

from prep_cli.cache.locations import discover
from prep_cli.cli.console import Console
from prep_cli.job.job import Job
from prep_cli.job.outputs import Outputs
from prep_cli.job.sources import SourceSet, configure_sources, find_sources
from prep_cli.sources.discovery import expand, gone
from prep_cli.stages.config_file import ConfigFile
from prep_cli.stages.settings import Policy
from prep_cli.system import urls
from prep_cli.system.limits import keep_freed_memory
from preprocessors.errors import NotCachedError, PrepError, UsageError


def open_job(
    names: Sequence[str],
    options: dict[str, Any],
    policy: Policy = Policy(),  # noqa: B008
    outputs: Outputs = Outputs(),  # noqa: B008
    reading: Mapping[str, Any] = {},
    *,
    streaming: bool = False,
    find: Literal["nearby", "named", "as typed", "also gone"] = "nearby",
) -> tuple[Job, Console]:
    """Return a command's job, which ends with the command, given the options that click has parsed.

    Unless the sources must be `named` or configured, the one nearby that has a side file will do.
    """
    urls.forget()
    given = {name: value for name, value in options.items() if value not in (None, (), False)}
    quiet, verbose = given.pop("quiet", False), given.pop("verbose", False)
    console = Console(quiet=quiet, verbose=verbose, streaming=streaming)
    config = ConfigFile.load(given.pop("config", None))
    config.warn_if_foreign(console.note)
    aligned = given.pop("aligned", False) or (config.aligned and not names)
    typed, paths = names or config.names(), names
    if find == "also gone":
        paths = [path for name in typed for path in _with_lost_sources(name)]
    elif find != "as typed":
        paths = find_sources(names, config, given, console)
    paths = paths or _nearby_source(given, find != "named", needed=policy.cached)
    groups = configure_sources(paths, config, given, console, aligned=aligned)
    job = Job(SourceSet(groups, typed or paths, config), console, policy, outputs, reading)
    keep_freed_memory()
    if outputs.to == "jsonl":  # While this process renders, a worker must not wait long for it.
        sys.setswitchinterval(0.0003)
    return click.get_current_context().with_resource(job), console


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
