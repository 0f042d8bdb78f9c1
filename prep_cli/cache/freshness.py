"""Where a source's side file lies, and whether it holds what a clean build would give."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from prep_cli.cache.manifest import Alignment, Header, Inputs, Manifest
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.masking.placeholders import FAKE
from prep_cli.sources.source import Source
from prep_cli.stages.settings import FORMATS, OUTPUT_SETTINGS, Policy, ResolvedPipeline, Settings
from prep_cli.stages.stage import Stage, make_stage, older_keys
from prep_cli.system.paths import (
    SUFFIXES,
    absolute,
    cache_folder,
    content_digest,
    exists,
    hidden_beside,
    local_stand_in,
    path_token,
    real,
    relative,
    shortest,
    source_of,
)
from prep_cli.system.storage import StorageError, is_url, storage_of
from preprocessors.errors import PrepError


class Location(NamedTuple):
    """The path and format of a side file, from which its lock's and journal's paths follow."""

    path: str
    format: str
    is_fallback: bool = False

    @property
    def lock(self) -> str:
        return self._working_file("lock")

    @property
    def journal(self) -> str:
        return self._working_file("journal")

    @property
    def trial(self) -> str:
        """The side file of the pipeline that `prep diff` has last tried."""
        return self._working_file("trial")

    @property
    def folder(self) -> str:
        """What the paths in its header are relative to. For a URL, that is the working folder."""
        return os.getcwd() if is_url(self.path) else os.path.dirname(os.path.realpath(self.path))

    def _working_file(self, ending: str) -> str:
        """Return a working file's path. Both formats of a source share it, and so the work."""
        if is_url(self.path):
            return hidden_beside(local_stand_in(source_of(self.path) or self.path), ending)
        folder, name = os.path.split(self.path)
        if source_of(name) is None:
            return hidden_beside(os.path.realpath(self.path), ending)
        stem = os.path.splitext(name)[0]
        return hidden_beside(os.path.join(os.path.realpath(folder), stem), ending)


def beside(source: str, format: str) -> Location:
    return Location(source + SUFFIXES[format], format)


def in_user_cache(source: str, formats: Sequence[str]) -> list[Location]:
    """Return the locations for a source in a read-only folder."""
    stem = os.path.join(cache_folder("side-files"), path_token(source))
    return [Location(stem + SUFFIXES[format], format, is_fallback=True) for format in formats]


def in_folder(source: str, folder: str, format: str) -> Location:
    """Return the location under `--cache-dir`. It holds if source and folder move together."""
    path = relative(real(source), real(folder))
    name = f"{os.path.basename(source)[:48]}.{xxh3_64_hexdigest(os.fsencode(path))}"
    return Location(os.path.join(folder, name + SUFFIXES[format]), format)


def locations(source: str, settings: Settings, format: str | None = None) -> list[Location]:
    """Return where to look, in order."""
    if side_file := settings.side_file:
        by_name = "pickle" if side_file.endswith((".pickle", ".pkl")) else "msgpack"
        return [Location(side_file, format or by_name)]
    formats = [format] if format else FORMATS
    if settings.cache_dir:
        return [in_folder(source, settings.cache_dir, name) for name in formats]
    # The user's own comes first: it exists only if their last run could not write the other.
    return [*in_user_cache(source, formats), *(beside(source, name) for name in formats)]


def trials(candidates: list[Location]) -> list[Location]:
    """Return the `trial` side files that exist beside these."""
    paths = dict.fromkeys(location.trial for location in candidates)
    return [Location(path, "msgpack") for path in paths if os.path.exists(path)]


def discover(folder: str = "", depth: int = 2) -> list[str]:
    """Return the sources with side files at the shallowest level that has any."""
    folders = [folder]
    for _ in range(depth + 1):
        entries = [(parent, entry) for parent in folders for entry in _entries(parent)]
        sources = {source_of(os.path.join(parent, entry.name)) for parent, entry in entries}
        if found := sorted(filter(None, sources)):
            return found
        folders = [
            os.path.join(parent, entry.name)
            for parent, entry in entries
            if not entry.name.startswith(".") and os.path.isdir(entry)
        ]
    return []


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder or "."))
    except OSError:
        return []


_PREFERENCE = ("fresh", "stale", "damaged", "newer", "foreign", "missing")


@dataclass(frozen=True)
class CacheStatus:
    """The result of checking one location: a `state` from `_PREFERENCE`, and the reasons for it."""

    location: Location
    state: str
    reasons: list[str] = field(default_factory=list)
    header: Header | None = None
    side_file: SideFile | None = None
    """Open, if it is fresh."""
    inputs: Inputs = field(default_factory=dict)
    """If it is fresh, what it depends on."""
    upgraded: list[str] = field(default_factory=list)
    """The built-ins that now have a newer version than the one that made it."""

    @classmethod
    def unusable(cls, location: Location, error: UnusableError) -> "CacheStatus":
        return cls(location, error.state, [error.reason], error.header)

    @property
    def is_ours(self) -> bool:
        """Whether prep may replace the file unasked."""
        return self.state not in ("foreign", "newer")


@dataclass
class FreshnessChecker:
    """A check of side files against one source, as of one moment."""

    source: Source
    settings: Settings
    policy: Policy
    reference: SideFile | None
    """The fresh side file of the source that this one is to be aligned to."""

    def __post_init__(self) -> None:
        policy, settings = self.policy, self.settings
        self.pipeline = settings.pipeline if settings.names_pipeline else None
        """If None, each side file is judged by the one that it records, which is never run."""
        self._takes_older = policy.cached or policy.older_versions
        self._digest_of = cache(partial(content_digest, use_stat_cache=not policy.verify))

    def best(self, candidates: list[Location]) -> CacheStatus:
        """Return the first side file that is fresh, or else the one nearest to being so."""
        found = []
        for location in candidates if self.pipeline else latest_formats(candidates):
            status = self.check(location)
            if status.side_file and not status.upgraded:
                return status
            if status.state != "missing" or not location.is_fallback:
                found.append(status)
        return min(found, key=lambda status: _PREFERENCE.index(status.state))

    def check(self, location: Location) -> CacheStatus:
        if not exists(location.path):
            return CacheStatus(location, "missing", ["there is no side file yet"])
        if not storage_of(location.path).may_read(location.path):
            return CacheStatus(location, "missing", ["it is someone else's and cannot be read"])
        try:
            with ExitStack() as unless_fresh:
                side_file = unless_fresh.enter_context(
                    closing(SideFile(location.path, self.source.path))
                )
                if self.settings.side_file and not self.settings.format:
                    location = location._replace(format=side_file.format)
                if (status := self._check_open(location, side_file)).side_file:
                    unless_fresh.pop_all()
                return status
        except UnusableError as error:
            return CacheStatus.unusable(location, error)

    def _check_open(self, location: Location, side_file: SideFile) -> CacheStatus:
        manifest, header, upgraded = side_file.manifest, side_file.manifest.header, []
        if header.part_of and self.pipeline is None:
            whole = replace(header, config=replace(header.config, preprocessors=header.part_of))
            reason = "its pipeline was fitted, and has not run since"
            return CacheStatus(location, "stale", [reason], whole)
        try:
            pipeline = self._expected_pipeline(location, manifest)
            stages = zip(pipeline.stages, manifest.active, strict=False)
            upgraded = [now.name for now, then in stages if then.key in older_keys(now.key)]
            reasons = [*self._source_changes(manifest), *self._pipeline_changes(manifest, pipeline)]
            if manifest.has_older_reader:
                upgraded.append("fake" if header.config.placeholder == FAKE else "the table reader")
                reasons += [] if self._takes_older else [f"{upgraded[-1]} has a newer version"]
            if not self.policy.as_is:
                reasons += self._alignment_changes(manifest, pipeline)
                reasons += self._side_changes(location, manifest)
        except PrepError as error:
            if self.pipeline or isinstance(error, StorageError):
                raise
            reasons = [error.message]
        if side_file.format != location.format:
            reasons.append(f"the format was {side_file.format} and is now {location.format}")
        policy = self.policy
        if policy.is_run and not reasons:
            reasons = self._recorded_changes(location, manifest)
        if policy.verify or (
            policy.check_blocks and not (reasons or policy.cached or policy.force)
        ):
            side_file.verify(use_stat_cache=not policy.verify)
        if reasons:
            return CacheStatus(location, "stale", reasons, header, upgraded=upgraded)
        inputs = manifest.inputs(self.source.path, pipeline)
        return CacheStatus(location, "fresh", [], header, side_file, inputs, upgraded)

    def _recorded_changes(self, location: Location, manifest: Manifest) -> list[str]:
        """Return what a reader that names no pipeline would find: a plugin may have moved, say."""
        header, ours = manifest.header, self.settings.pipeline
        is_same = (recorded_cwd(location, header), header.config) == (ours.cwd, ours.config)
        if self.settings.part_of or (is_same and not header.part_of):
            return []
        settings = replace(self.settings, preprocessors=None, reference=None)
        reader = FreshnessChecker(self.source, settings, Policy(check_blocks=False), None)
        return reader.check(location).reasons

    def _expected_pipeline(self, location: Location, manifest: Manifest) -> ResolvedPipeline:
        """Return the pipeline to compare with: as it was given, and otherwise as it is recorded."""
        header, pipeline = manifest.header, self.pipeline
        if pipeline is None:
            cwd = recorded_cwd(location, header)
            stages = [
                Stage(then.name, None, then.key, cwd, release=then.revision or "")
                if spec is None
                else make_stage(spec, cwd)
                for spec, then in zip(header.config.preprocessors, manifest.active, strict=True)
            ]
            pipeline = ResolvedPipeline(stages, self.settings.over(header.config, cwd), cwd)
        table = pipeline.config.table
        if self.policy.as_is and table and header.config.table == table._replace(aligned=True):
            pipeline = replace(pipeline, config=replace(pipeline.config, table=header.config.table))
        # Only a run drops an alignment: text that was masked with it may be waiting to be restored.
        if self.policy.is_run or pipeline.reference:
            return pipeline
        path = recorded_reference(location, header)
        config = replace(pipeline.config, aligned_to=path and relative(path, pipeline.cwd))
        return replace(pipeline, config=config)

    def _source_changes(self, manifest: Manifest) -> Iterator[str]:
        source, size, digest = self.source, manifest.source_size, manifest.source_digest
        if not source.exists:
            if not self.policy.cached:
                yield "the source is gone"
        elif self._has_version(manifest.source_version, size):
            return
        elif source.size not in (size, None) or self._digest_of(source.path) != digest:
            yield "the source has changed"

    def _has_version(self, version: str | None, size: int) -> bool:
        """Tell whether the source is at a URL, and known by its version to be unchanged."""
        if not version or self.policy.verify:
            return False
        (storage := storage_of(path := self.source.path)).refresh(path)
        return storage.version(path) == (version, size)

    def _pipeline_changes(self, manifest: Manifest, pipeline: ResolvedPipeline) -> Iterator[str]:
        for setting in OUTPUT_SETTINGS:
            then, now = getattr(manifest.header.config, setting), getattr(pipeline.config, setting)
            if then != now and setting == "table":
                then, now = (shlex.join(t.flags()) if t else "no --field" for t in (then, now))
                yield f"it was read with {then}, and is now read with {now}"
            elif then != now:
                yield f"--{setting} was {then or 'not given'} and is now {now or 'not given'}"
        header, config = manifest.header, pipeline.config
        if (
            header.config.placeholder == config.placeholder
            and header.config.key_id != config.key_id
        ):
            names = ", or the list of names in Faker," if config.placeholder == FAKE else ""
            yield f"the key{names} has changed"
        if self.settings.store not in (None, header.store):
            yield f"--store was {header.store} and is now {self.settings.store}"
        if len(manifest.active) != len(pipeline.stages):
            then = ", ".join(fingerprint.name for fingerprint in manifest.active)
            now = ", ".join(stage.name for stage in pipeline.stages)
            yield f"the preprocessors were {then or 'none'} and are now {now or 'none'}"
            return
        for fingerprint, stage in zip(manifest.active, pipeline.stages, strict=True):
            if self._takes_older and fingerprint.key in older_keys(stage.key):
                fingerprint = replace(fingerprint, key=stage.key)
            yield from fingerprint.differences(stage, self._digest_of)

    def _alignment_changes(self, manifest: Manifest, pipeline: ResolvedPipeline) -> Iterator[str]:
        then = manifest.alignment
        if pipeline.reference is None:
            if then:
                yield f"it was aligned to {manifest.header.config.aligned_to}, and now is not"
            return
        reference = shortest(pipeline.reference)
        if then is None:
            yield f"it was not aligned to {reference}"
            return
        now = self._digest_of(pipeline.reference)
        if now != then.source_digest and (now or not self.policy.cached):
            yield f"{reference}, to which it is aligned, {'has changed' if now else 'is gone'}"
            return
        if self.reference:
            theirs = [self.reference]
        else:
            theirs = open_existing(
                locations(pipeline.reference, replace(self.settings, side_file=None))
            )
        if theirs and all(Alignment.to(side_file.manifest) != then for side_file in theirs):
            yield f"{reference}, to which it is aligned, now has other placeholders"

    def _side_changes(self, location: Location, manifest: Manifest) -> Iterator[str]:
        """Yield a reason if a reader of this source alone would be told of the wrong sides."""
        settings = self.settings
        if manifest.filters and self.pipeline and (settings.sides or self.policy.is_run):
            then = recorded_sides(location.path, manifest.header)
            if list(map(real, then)) != list(map(real, settings.sides)):
                yield "it was filtered beside other sources"


def latest_formats(candidates: list[Location]) -> list[Location]:
    """Return the locations without the format that was written first, wherever both exist.

    They do if a build was killed before it had removed the other, or an earlier release kept both.
    """
    kept = []
    for _, group in groupby(candidates, key=lambda location: location.is_fallback):
        formats = list(group)
        existing = [location for location in formats if exists(location.path)]
        kept += [max(existing, key=_generation)] if len(existing) > 1 else existing or formats
    return kept


def next_generation(candidates: list[Location]) -> int:
    """Return the number by which a new side file comes after all those that exist."""
    return 1 + max(0, *map(_generation, candidates))


def read_manifest(location: Location) -> Manifest | None:
    with suppress(UnusableError):
        if side_file := _open_if_readable(location):
            with closing(side_file):
                return side_file.manifest
    return None


def read_header(location: Location) -> Header | None:
    try:
        side_file = _open_if_readable(location)
    except UnusableError as error:
        return error.header
    return side_file.manifest.header if side_file else None


def open_existing(candidates: list[Location]) -> list[SideFile]:
    """Return the side files that can be opened, fresh or not."""
    side_files = []
    for location in candidates:
        with suppress(UnusableError):
            side_files.append(_open_if_readable(location))
    return list(filter(None, side_files))


def _open_if_readable(location: Location) -> SideFile | None:
    try:
        return SideFile(location.path) if exists(location.path) else None
    except (UnusableError, StorageError):
        raise
    except PrepError:
        return None


def _generation(location: Location) -> int:
    return header.generation if (header := read_header(location)) else -1


def recorded_reference(location: Location, header: Header) -> str | None:
    path = header.config.aligned_to
    return path and absolute(path, recorded_cwd(location, header))


def recorded_sides(side_file: str, header: Header) -> list[str]:
    cwd = recorded_cwd(Location(side_file, ""), header)
    return [shortest(absolute(path, cwd)) for path in header.sides]


def recorded_cwd(location: Location, header: Header) -> str:
    return os.path.normpath(os.path.join(location.folder, header.cwd))
