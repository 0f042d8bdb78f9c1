"""A job's outputs. Each is checked before the work, and appears only when it is whole."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, filterfalse
from typing import Any, NamedTuple

import xxhash

from prep_cli.building.configured import Group
from prep_cli.building.opened import Opened
from prep_cli.building.opener import Opener
from prep_cli.cache.container import pack, unpack
from prep_cli.cache.locations import locations
from prep_cli.job.sources import SourceFinder
from prep_cli.output.files import Write
from prep_cli.sources.compression import compressing
from prep_cli.sources.discovery import stands_for_many
from prep_cli.sources.source import is_stream
from prep_cli.stages.settings import Settings
from prep_cli.system.atomic import AtomicFile, touch_after, without_index, writing
from prep_cli.system.paths import (
    Hint,
    counts_in_folder,
    file_digest,
    is_file,
    is_folder,
    is_inside,
    real,
    relative,
    restrict,
    same_file,
    shortest,
    signature,
)
from prep_cli.system.storage import is_url
from preprocessors.errors import NotCachedError, UsageError


class Outputs(NamedTuple):
    """All that a job writes, besides side files."""

    path: str | None = None
    folder: str | None = None
    to: str | None = None
    """The form of the records."""
    depfile: str | None = None
    dropped: str | None = None
    others: Sequence[str | None] = ()
    """Files that its caller writes, such as a report."""
    spared: Sequence[str] = ()
    """Files that its caller reads, besides the sources."""
    prune: bool = False
    """Whether to delete prep's outputs in the folder that no source accounts for."""
    renamer: Callable[[Settings], Callable[[str], str]] | None = None
    """Makes the function that gives each file and folder in the folder its name."""

    @property
    def files(self) -> list[str]:
        named = filter(None, [self.path, self.depfile, self.dropped, *self.others])
        return list(filterfalse(is_stream, named))


def check_outputs(
    outputs: Outputs, in_folder: Mapping[str, list[str]], opener: Opener, finder: SourceFinder
) -> None:
    """Raise unless every output may be written where it is to go.

    `in_folder` has each source's files in the output folder.
    """
    files, first, config = outputs.files, opener.sources[0].settings, finder.config.path
    for path in filter(None, [*files, first.side_file]):
        if config and same_file(path, config):
            advice = "Name another file."
            raise UsageError(f"{path}: writing it would destroy the configuration in use", advice)
    if opener.policy.reads:
        _check_outside_folders([*files, outputs.folder, first.cache_dir], opener, finder.names)
    inputs = [*_own_files(opener.sources), *outputs.spared] if files or in_folder else []
    if outputs.depfile and any(map(is_url, [*inputs, outputs.path or "", outputs.folder or ""])):
        raise UsageError("--depfile cannot name URLs, as Make does not see them", "Leave it out.")
    for number, path in enumerate(files):
        _refuse_overwriting(path, [*inputs, *files[:number]])
    others = [*inputs, *files, config] if in_folder else []
    taken = {os.path.realpath(path): path for path in others if path}
    for source, paths in in_folder.items():
        for path in paths:
            if other := taken.get(target := os.path.realpath(path)):
                message = f"{path}: writing it for {source} would destroy {other}"
                advice = "Name another folder, or the sources' parent."
                if outputs.renamer and other.startswith("the output of"):
                    advice = "Rename one of the sources, as their names are masked alike."
                raise UsageError(message, advice)
            taken[target] = f"the output of {source}"
    if opener.policy.reads and not opener.policy.as_is:
        _check_still_hidden([*files, *chain(*in_folder.values())], opener)
    for path in files:  # Try each, so that one that cannot be written fails before the work.
        with AtomicFile(path), compressing(path, len):
            pass


@contextmanager
def open_files(paths: Sequence[str], opener: Opener, *, originals: bool) -> Iterator[list[Write]]:
    """Open an output and then any indexes of it. Each is compressed if its suffix says so.

    A file is no more readable than the one that it replaces. If it holds `originals`, as any does
    under `--placeholder none`, it is also no more readable than any of the sources.
    """
    files, private = dict[str, AtomicFile](), opener.private_files(originals=originals)
    with ExitStack() as uncommitted:
        for path in filterfalse(is_stream, paths):  # A device or a pipe must not be renamed over.
            file = AtomicFile(path, as_private_as=[path, *private])
            files[path] = uncommitted.enter_context(file)
        with ExitStack() as stack:
            yield [stack.enter_context(_writer(path, files.get(path))) for path in paths]
        for path, file in files.items():
            _refuse_overwriting(path, opener.inputs)
            file.flush()
        for index in paths[1:]:
            uncommitted.enter_context(without_index(index, paths[0]))
        for file in files.values():
            file.commit()


@contextmanager
def _writer(path: str, file: AtomicFile | None) -> Iterator[Write]:
    if file:
        with compressing(path, file.write) as write:
            yield write
    else:
        with writing(path), open(path, "ab") as device, compressing(path, device.write) as write:
            yield write


def _refuse_overwriting(output: str, inputs: Iterable[str]) -> None:
    for path in inputs:
        if same_file(output, path):
            raise UsageError(f"{output}: writing it would destroy {path}", "Name another file.")


def _check_still_hidden(outputs: Sequence[str], opener: Opener) -> None:
    """Raise if a pipeline that nobody has named would undo a de-identifying one, or mix with it."""
    unnamed = [first for first, *_ in opener.groups if not first.settings.names_pipeline]
    if not (outputs or (len(unnamed) > 1 and not opener.policy.is_run)):
        return
    configs = {source: source.expected_config() for source in unnamed}
    hiding = [source for source in configs if configs[source].de_identifies]
    if not (others := [source for source in configs if not configs[source].de_identifies]):
        return
    origins = ((path, Origin.of(path, only_hidden=True)) for path in outputs)
    found = [(f"{s.path} was run", configs[s].spec_flags) for s in hiding[:1]]
    found += [(f"{path} was written", origin.hidden_by) for path, origin in origins if origin]
    for what, flags in found:
        message = f"{what} with {flags}, and {others[0].path} would not be masked so"
        raise NotCachedError(message, f"Add {flags} to this command, or name another pipeline.")


def _own_files(sources: Group) -> list[str]:
    """Return the sources, their keys, and every path at which one of them may have a side file."""
    paths, usual = [source.path for source in sources], Settings()
    paths += filter(None, {source.settings.key_file for source in sources})
    for source in sources:
        paths += [found.path for found in (*source.locations, *locations(source.path, usual))]
    return paths


def _check_outside_folders(paths: list[str | None], opener: Opener, names: Sequence[str]) -> None:
    """Raise if an output or a pipeline's file lies in a folder or pattern among `names`."""
    if not (many := list(filter(stands_for_many, names))):
        return
    files = {*filterfalse(is_stream, filter(None, paths)), *_pipeline_files(opener.sources)}
    folders = [real(name) for name in many if is_folder(name)]
    found = [real(s.path) for s in opener.sources if files and s.path not in names]
    for path in sorted(map(real, files)):
        is_found = any(is_inside(source, path) for source in found)
        if is_found or any(_would_be_found(path, folder) for folder in folders):
            raise UsageError(
                f"{shortest(path)} is inside a source folder and would be read as input",
                "Keep it elsewhere, or name the sources by a pattern that leaves it out.",
            )


def _pipeline_files(sources: Group) -> Iterator[str]:
    """Yield the key, and the files that the stages are known to use before they are loaded."""
    yield from filter(None, {source.settings.key_file for source in sources})
    named = [source.settings for source in sources if source.settings.preprocessors]
    for settings in {id(settings): settings for settings in named}.values():
        for stage in settings.pipeline.stages:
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


_VERSION = 2
"""Raised whenever the same records come to be written as other bytes, so that no stamp matches."""


class Origin(NamedTuple):
    """What an output was made from, and the bytes that it then had."""

    records: str | None
    """A digest of the records and options, or None if that would not tell what it holds."""
    content: str
    source: str
    recipe: str | None
    """See `recipe_of`."""
    hidden_by: str
    """If its pipeline de-identifies, the flags that name it."""

    @classmethod
    def of(cls, output: str, *, only_hidden: bool = False) -> "Origin | None":
        """Return the origin of a file, if prep wrote it and it has not been changed since."""
        with suppress(ValueError, TypeError):
            origin = cls(*unpack(Hint(output, "output").load()))
            is_wanted = origin.hidden_by or not only_hidden
            return origin if is_wanted and origin.content == _content(output) else None
        return None


def recipe_of(opened: Opened | None, reading: Mapping[str, Any], is_renamed: bool) -> str | None:
    """Return what outputs share if the same pipeline and split have made and named them."""
    split = sorted(item for item in reading.items() if "split" in item[0] or "fraction" in item[0])
    return f"{opened.manifest.pipeline_digest} {split}{' renamed' * is_renamed}" if opened else None


def _content(output: str) -> str:
    return ascii(signature(output) if is_url(output) else file_digest(output))


@dataclass(frozen=True)
class Stamp:
    """What saves and checks the `Origin` of an output, and of any indexes of it.

    An origin is kept in the user's cache, so that a folder of outputs holds nothing else.
    """

    paths: Sequence[str]
    opener: Opener
    options: object
    """What else the bytes depend on."""

    def keep_if_current(self, has_originals: bool) -> bool:
        """Tell whether the files have what the sources and options would give now.

        If so, leave them as private as new ones, and no older than their inputs.
        """
        if not (self._is_repeatable() and all(map(self._is_current, self.paths))):
            return False
        for path in self.paths:
            for original in self.opener.private_files(originals=has_originals):
                restrict(path, original)
            touch_after(path, self.opener.inputs)
            if "MAKELEVEL" in os.environ:  # Its rule may have prerequisites unknown to prep.
                with suppress(OSError):
                    os.utime(path)
        return True

    def save(self, *, is_renamed: bool = False) -> None:
        opened = self.opener.opened.get(first := self.opener.sources[0])
        for path in filterfalse(is_stream, self.paths):
            recipe = recipe_of(opened, self.opener.reading, is_renamed)
            config = opened.manifest.header.config if opened else first.config()
            hidden_by = config.spec_flags if config.de_identifies else ""
            records = self._records(path) if self._is_repeatable() else None
            origin = Origin(records, _content(path), real(first.path), recipe, hidden_by)
            Hint(path, "output").save(pack(origin))

    def _is_repeatable(self) -> bool:
        has_pipe = any(source.file.is_stream for source in self.opener.sources)
        # With a limit, some sources may not have been read.
        return self.opener.policy.cache and not (has_pipe or "limit" in self.opener.reading)

    def _is_current(self, path: str) -> bool:
        is_fresh = is_file(path) and all(map(self.opener.if_fresh, self.opener.sources))
        origin = Origin.of(path) if is_fresh else None
        return origin is not None and origin.records == self._records(path)

    def _records(self, path: str) -> str:
        facts = [_VERSION, path, (sorted(self.opener.reading.items()), self.options)]
        # Other drops show in the blocks' checksums, and only some readers work them out.
        has_drops = any(self.opener.opened[source].drops for source in self.opener.sources)
        is_together = has_drops and self.opener.is_filtered_together()
        for source in self.opener.sources:
            opened = self.opener.opened[source]
            checksums = [block.checksum for block in opened.manifest.blocks]
            drops = opened.drops.digest if opened.drops and is_together else None
            facts += opened.manifest.source_digest, checksums, source.path, drops
            facts += [stage.ids for stage in opened.manifest.active if stage.ids]  # In no block.
        return xxhash.xxh3_128_hexdigest(ascii(facts).encode())
