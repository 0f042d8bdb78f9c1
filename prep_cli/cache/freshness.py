"""Whether a side file holds what a clean build would give."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial

from prep_cli.cache.locations import Location, Recorded, latest_formats, locations, open_existing
from prep_cli.cache.manifest import Alignment, Inputs, Manifest
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.masking.placeholders import FAKE
from prep_cli.sources.source import Source
from prep_cli.stages.settings import OUTPUT_SETTINGS, Policy, ResolvedPipeline, Settings
from prep_cli.stages.stage import Stage, make_stage, older_keys, with_former_defaults
from prep_cli.system.dependencies import content_digest
from prep_cli.system.paths import exists, real, relative, shortest
from prep_cli.system.storage import StorageError, storage_of
from preprocessors.errors import PrepError

_PREFERENCE = ("fresh", "stale", "damaged", "newer", "foreign", "missing")


@dataclass(frozen=True)
class CacheStatus:
    """The result of checking one location: a `state` from `_PREFERENCE`, and the reasons for it."""

    location: Location
    state: str
    reasons: list[str] = field(default_factory=list)
    recorded: Recorded | None = None
    """The pipeline that made it, or where it has none, the one that it is expected to have."""
    side_file: SideFile | None = None
    """Open, if it is fresh."""
    inputs: Inputs = field(default_factory=dict)
    """If it is fresh, what it depends on."""
    upgraded: list[str] = field(default_factory=list)
    """The built-ins that now have a newer version than the one that made it."""

    @classmethod
    def unusable(cls, location: Location, error: UnusableError) -> "CacheStatus":
        recorded = Recorded(location, error.header) if error.header else None
        return cls(location, error.state, [error.reason], recorded)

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
        self._redefines = policy.is_run and settings.names_pipeline
        """Whether what is not given is the default, whatever a side file records."""
        self._takes_older = policy.cached or policy.older_versions
        self._digest_of = cache(partial(content_digest, use_stat_cache=not policy.verify))

    def best(self, candidates: list[Location]) -> CacheStatus:
        """Return the first side file that is fresh, or else the one nearest to being so."""
        found = []
        for location in candidates if self.pipeline else latest_formats(candidates) or candidates:
            status = self.check(location)
            if status.side_file and not status.upgraded:
                return status
            if status.state != "missing" or not location.is_fallback:
                found.append(status)
        return min(found, key=lambda status: _PREFERENCE.index(status.state), default=status)

    def check(self, location: Location) -> CacheStatus:
        if not exists(location.path):
            return CacheStatus(location, "missing", ["there is no side file yet"])
        if not storage_of(location.path).may_read(location.path):
            return CacheStatus(location, "missing", ["it is someone else's and cannot be read"])
        try:
            with ExitStack() as unless_fresh:
                side_file = SideFile(location.path, self.source.path)
                unless_fresh.callback(side_file.close)
                if self.settings.side_file and not self.settings.format:
                    location = location._replace(format=side_file.format)
                if (status := self._check_open(location, side_file)).side_file:
                    unless_fresh.pop_all()
                return status
        except UnusableError as error:
            return CacheStatus.unusable(location, error)

    def _check_open(self, location: Location, side_file: SideFile) -> CacheStatus:
        manifest, header, upgraded = side_file.manifest, side_file.manifest.header, []
        recorded = Recorded(location, header)
        if header.part_of and self.pipeline is None:
            whole = replace(header, config=replace(header.config, preprocessors=header.part_of))
            reason = "its pipeline was fitted, and has not run since"
            return CacheStatus(location, "stale", [reason], Recorded(location, whole))
        try:
            pipeline = self._expected_pipeline(recorded, manifest)
            upgraded = [stage.name for stage in _upgraded(manifest, pipeline)]
            reasons = [*self._source_changes(manifest), *self._pipeline_changes(manifest, pipeline)]
            if manifest.has_older_reader:
                upgraded.append("prep")
                reasons += [] if self._takes_older else ["prep has a newer version"]
            if not self.policy.as_is:
                reasons += self._alignment_changes(manifest, pipeline)
                reasons += self._side_changes(recorded, manifest)
        except PrepError as error:
            if self.pipeline or isinstance(error, StorageError):
                raise
            reasons = [error.message]
        if side_file.format != location.format:
            reasons.append(f"the format was {side_file.format} and is now {location.format}")
        policy = self.policy
        if self._redefines and not reasons:
            reasons = self._recorded_changes(recorded)
        may_repair = not (reasons or policy.cached or policy.force)
        if policy.verify or (policy.check_blocks and may_repair):
            side_file.verify(use_stat_cache=not policy.verify)
        if reasons:
            return CacheStatus(location, "stale", reasons, recorded, upgraded=upgraded)
        inputs = manifest.inputs(self.source.path, pipeline)
        return CacheStatus(location, "fresh", [], recorded, side_file, inputs, upgraded)

    def _recorded_changes(self, recorded: Recorded) -> list[str]:
        """Return what a reader that names no pipeline would find: a plugin may have moved, say."""
        header, ours = recorded.header, self.settings.pipeline
        is_same = (recorded.cwd, header.config) == (ours.cwd, ours.config)
        if self.settings.part_of or (is_same and not header.part_of):
            return []
        settings = replace(self.settings, preprocessors=None, reference=None)
        reader = FreshnessChecker(self.source, settings, Policy(check_blocks=False), None)
        return reader.check(recorded.location).reasons

    def _expected_pipeline(self, recorded: Recorded, manifest: Manifest) -> ResolvedPipeline:
        """Return the pipeline to compare with: as it was given, and otherwise as it is recorded."""
        old, pipeline = recorded.header.config, self.pipeline
        if pipeline is None:
            cwd = recorded.cwd
            stages = [
                Stage(then.name, None, then.key, cwd, release=then.revision or "")
                if spec is None
                else make_stage(spec, cwd)
                for spec, then in zip(old.preprocessors, manifest.active, strict=True)
            ]
            pipeline = ResolvedPipeline(stages, self.settings.over(old, cwd), cwd)
        config = pipeline.config
        aligned = config.table and config.table.as_given._replace(aligned=True)
        if self.policy.as_is and old.table and old.table.as_given == aligned:
            config = replace(config, table=old.table)
        # Only a run drops an alignment: text that was masked with it may be waiting to be restored.
        if not (self._redefines or pipeline.reference):
            path = recorded.reference
            config = replace(config, aligned_to=path and relative(path, pipeline.cwd))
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
        header, old, config = manifest.header, manifest.header.config, pipeline.config
        for setting in OUTPUT_SETTINGS:
            then, now = getattr(old, setting), getattr(config, setting)
            if setting == "table":
                then, now = (table and table.as_given for table in (then, now))
            if then != now and setting == "table":
                then, now = (shlex.join(t.flags()) if t else "no --field" for t in (then, now))
                yield f"it was read with {then}, and is now read with {now}"
            elif then != now:
                yield f"--{setting} was {then or 'not given'} and is now {now or 'not given'}"
        if old.placeholder == config.placeholder and old.key_id != config.key_id:
            names = ", or the list of names in Faker," if config.placeholder == FAKE else ""
            yield f"the key{names} has changed"
        if self.settings.store not in (None, header.store):
            yield f"--store was {header.store} and is now {self.settings.store}"
        is_unasked = self._redefines and not self.settings.store and header.store == "text"
        if is_unasked and pipeline.de_identifies:
            yield "it holds the values that are masked, and --store text is not given"
        if len(manifest.active) != len(pipeline.stages):
            then = ", ".join(fingerprint.name for fingerprint in manifest.active)
            now = ", ".join(stage.name for stage in pipeline.stages)
            yield f"the preprocessors were {then or 'none'} and are now {now or 'none'}"
            return
        for fingerprint, stage in zip(manifest.active, pipeline.stages, strict=True):
            is_older = self._takes_older and any(stage is s for s in _upgraded(manifest, pipeline))
            yield from fingerprint.differences(stage, self._digest_of, is_older)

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
        usual = locations(pipeline.reference, replace(self.settings, side_file=None))
        theirs = [self.reference] if self.reference else open_existing(usual)
        if theirs and all(Alignment.to(side_file.manifest) != then for side_file in theirs):
            yield f"{reference}, to which it is aligned, now has other placeholders"

    def _side_changes(self, recorded: Recorded, manifest: Manifest) -> Iterator[str]:
        """Yield a reason if a reader of this source alone would be told of the wrong sides."""
        sides = self.settings.sides
        is_asked = manifest.filters and self.pipeline and (sides or self.policy.is_run)
        if is_asked and list(map(real, recorded.sides)) != list(map(real, sides)):
            yield "it was filtered beside other sources"


def _upgraded(manifest: Manifest, pipeline: ResolvedPipeline) -> Iterator[Stage]:
    """Yield the built-ins whose older version, or former defaults, made a side file."""
    header = manifest.header
    recorded = zip(header.config.preprocessors, manifest.active, strict=True)
    for now, (spec, then) in zip(pipeline.stages, recorded, strict=False):
        is_older = header.version < 3 and now.is_built_in and now.key not in (then.key, None)
        is_same_spec = is_older and now.spec and with_former_defaults(now.spec.text) == spec
        if is_same_spec or then.key in older_keys(now.key):
            yield now
