"""Files that a folder or a pattern would take for sources by mistake, or has left behind."""

import os
from collections.abc import Iterator, Sequence

from prep_cli.build.cached_source import CachedSource
from prep_cli.cli.console import Console
from prep_cli.sources.discovery import gone, stands_for_many
from prep_cli.sources.source import is_stream
from prep_cli.system.paths import counts_in_folder, is_inside, relative, shortest
from preprocessors.errors import UsageError


def note_gone(names: Sequence[str], console: Console) -> None:
    """Their side files still hold the unmasked text."""
    if sources := [source for name in names for source in gone(name)]:
        more = f" and {len(sources) - 1:,} more" if sources[1:] else ""
        console.note(
            f"{sources[0]}{more}: gone, so left out; `prep clean` removes what is still cached"
        )


def refuse_strays(
    names: Sequence[str], sources: Sequence[CachedSource], outputs: Sequence[str | None]
) -> None:
    """Raise if one of the command's own files is among the sources, or next time would be."""
    if not (many := list(filter(stands_for_many, names))):
        return
    own = {path for path in outputs if path and not is_stream(path)} | {*_of_pipelines(sources)}
    folders = [os.path.realpath(name) for name in many if os.path.isdir(name)]
    found = [os.path.realpath(each.source) for each in sources if own and each.source not in names]
    for path in sorted(map(os.path.realpath, own)):
        is_found = any(is_inside(source, path) for source in found)
        if is_found or any(_would_be_found(path, folder) for folder in folders):
            raise UsageError(
                f"{shortest(path)} lies among the sources, and would be taken for one",
                "Keep it elsewhere, or name the sources by a pattern that leaves it out.",
            )


def _of_pipelines(sources: Sequence[CachedSource]) -> Iterator[str]:
    """Nothing is loaded yet, so a plugin is known only by its file and its options."""
    named = [each.settings for each in sources if each.settings.preprocessors]
    for settings in {(*(each.preprocessors or ()), each.cwd): each for each in named}.values():
        for stage in settings.pipeline().stages:
            yield from stage.declared_files()
            if stage.plugin and stage.spec:
                yield from filter(None, [stage.plugin.file])
                for option, value in stage.spec.options.items():
                    path = os.path.join(stage.cwd, value)
                    if option == "state" or os.path.isfile(path):
                        yield path


def _would_be_found(path: str, folder: str) -> bool:
    steps = relative(path, folder).split(os.sep)
    return is_inside(path, folder) and all(map(counts_in_folder, steps))
