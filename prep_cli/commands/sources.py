"""From a command's arguments to the sources that it works on."""

from collections.abc import Sequence
from typing import Any

from prep_cli.cache.places import discover, source_of
from prep_cli.cached_source import CachedSource
from prep_cli.commands.console import Console
from prep_cli.pipeline.settings import Settings
from prep_cli.system.paths import same_file
from preprocessors.errors import NotCachedError, UsageError


def open_sources(
    names: Sequence[str], options: dict[str, Any], *, streaming: bool = False
) -> tuple[list[CachedSource], Console]:
    """`options` are the shared ones, as click gives them."""
    console = Console(
        quiet=options.pop("quiet"), verbose=options.pop("verbose"), streaming=streaming
    )
    given = {name: value for name, value in options.items() if value not in (None, ())}
    settings = Settings(**given, loaded={})
    sources = []
    for name in names:
        is_named_side_file = len(names) > 1 and same_file(name, settings.side_file or "")
        if source_of(name) is not None or (settings.side_file and is_named_side_file):
            console.note(f"{name}: skipped, as it is a side file")
        else:
            sources.append(name)
    if not sources:
        advice = f"Name the source itself: {source_of(names[0]) or 'the text file'}"
        raise UsageError("there is no source, only side files", advice)
    if settings.side_file and len(sources) > 1:
        raise UsageError("--side-file takes one source", "Call prep once for each.")
    return [CachedSource(source, settings, console) for source in sources], console


def given_or_found(
    names: Sequence[str], side_file: str | None, *, needed: bool = False
) -> Sequence[str]:
    """Return `names`, or else the one source nearby that has a side file."""
    if names:
        return names
    if side_file:
        raise UsageError("--side-file needs its source", "Name the source too.")
    found = discover()
    if not found:
        raise (NotCachedError if needed else UsageError)(
            "no source is named, and there is no side file in this folder or two levels below",
            "Name a source, or run: prep run SOURCE",
        )
    if len(found) > 1:
        listing = "".join(f"\n    {source}" for source in found)
        raise UsageError("several sources have side files", f"Name the ones you mean:{listing}")
    return found
