"""Decide whether a side file holds what a clean build would give, and if not, why."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby, takewhile
from typing import Literal

from prep_cli.cache.locations import Location, locations
from prep_cli.cache.manifest import Alignment, Header, Inputs
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.stages.settings import Pipeline, Settings
from prep_cli.stages.stage import Stage, make_stage
from prep_cli.system.digests import content_digest
from prep_cli.system.paths import relative, shortest
from preprocessors.errors import PrepError

_PREFERENCE = ("fresh", "stale", "damaged", "newer", "foreign", "missing")


@dataclass(frozen=True)
class CacheStatus:
    location: Location
    state: str
    reasons: list[str] = field(default_factory=list)
    header: Header | None = None
    side_file: SideFile | None = None
    """Open, if it is fresh."""
    inputs: Inputs = field(default_factory=dict)
    """If it is fresh, what it depends on."""
    upgraded: list[str] = field(default_factory=list)
    """If it passes for fresh, the built-ins that have a newer version than the one that made it."""

    @classmethod
    def fresh(
        cls, location: Location, side_file: SideFile, source: str, pipeline: Pipeline
    ) -> "CacheStatus":
        inputs = side_file.manifest.inputs(source, pipeline)
        return cls(location, "fresh", [], side_file.manifest.header, side_file, inputs)

    @classmethod
    def unusable(cls, location: Location, error: UnusableError) -> "CacheStatus":
        return cls(location, error.state, [error.reason], error.header)

    @property
    def is_ours(self) -> bool:
        """Tell whether prep may replace the file unasked."""
        return self.state not in ("foreign", "newer")


class FreshnessChecker:
    """Judges side files against one source, as of one moment.

    With no `pipeline`, each is judged by the one that it records, which is never imported or run.
    `reference` is the fresh side file of the source that this one is to be aligned to.
    With `older_versions`, the results of a built-in's older version pass for fresh.
    """

    def __init__(
        self,
        source: str,
        settings: Settings,
        pipeline: Pipeline | None,
        reference: SideFile | None,
        *,
        check_blocks: bool = False,
        use_stat_cache: bool = True,
        source_may_be_gone: bool = False,
        older_versions: bool = False,
        alignment: Literal["as asked", "as recorded", "any"] = "as asked",
    ) -> None:
        self._source = source
        self._settings = settings
        self._pipeline = pipeline
        self._reference = reference
        self._alignment = alignment
        self._check_blocks = check_blocks
        self._use_stat_cache = use_stat_cache
        self._source_may_be_gone = source_may_be_gone
        self._older_versions = older_versions
        self._digest_of = cache(partial(content_digest, use_stat_cache=use_stat_cache))

    def best(self, locations: list[Location]) -> CacheStatus:
        statuses = []
        for location in locations if self._pipeline else latest_formats(locations):
            statuses.append(self.judge(location))
            if statuses[-1].side_file and not statuses[-1].upgraded:
                break
        found = [v for v in statuses if v.state != "missing" or not v.location.is_fallback]
        return min(found, key=lambda v: (_PREFERENCE.index(v.state), bool(v.upgraded)))

    def judge(self, location: Location) -> CacheStatus:
        if not os.path.exists(location.path):
            return CacheStatus(location, "missing", ["there is no side file yet"])
        if not os.access(location.path, os.R_OK):
            return CacheStatus(
                location, "missing", ["it belongs to someone else and cannot be read"]
            )
        try:
            with ExitStack() as unless_fresh:
                side_file = unless_fresh.enter_context(closing(SideFile(location.path)))
                if self._settings.side_file and not self._settings.format:
                    location = location._replace(format=side_file.format)
                if (status := self._judge_open(location, side_file)).side_file:
                    unless_fresh.pop_all()
                return status
        except UnusableError as error:
            return CacheStatus.unusable(location, error)

    def best_for_readers(self, candidates: list[Location]) -> CacheStatus:
        """Return a fresh verdict only if a reader that names no pipeline gets the same records.

        It would not if it came first to a side file of another pipeline or a damaged one, or if
        this one's record of its pipeline no longer held: a plugin has moved, say.
        """
        status = self.best(candidates)
        if not (status.side_file and status.header and self._pipeline) or self._settings.part_of:
            return status
        reader = FreshnessChecker(self._source, replace(self._settings, reference=None), None, None)
        reader._digest_of = self._digest_of
        for location in takewhile(
            lambda location: location.path != status.location.path, candidates
        ):
            if (
                location.is_fallback != status.location.is_fallback
                and reader.judge(location).side_file
            ):
                return self.judge(location)
        formats = locations(self._source, self._settings.side_file)
        latest, *_ = latest_formats(
            [p for p in formats if p.is_fallback == status.location.is_fallback]
        )
        if len(formats) > 1 and latest != status.location and not self.judge(latest).side_file:
            reason = f"{shortest(latest.path)} was written after it"
            return CacheStatus(status.location, "stale", [reason], status.header)
        same_place = recorded_cwd(status.location, status.header) == self._pipeline.cwd
        if (
            same_place
            and status.header.config == self._pipeline.config
            and not status.header.part_of
        ):
            return status
        as_recorded = reader.judge(status.location)
        return status if as_recorded.side_file else as_recorded

    def _judge_open(self, location: Location, side_file: SideFile) -> CacheStatus:
        header = side_file.manifest.header
        if header.part_of and self._pipeline is None:
            whole = replace(header, config=replace(header.config, preprocessors=header.part_of))
            return CacheStatus(
                location, "stale", ["its pipeline was fitted, and has not run since"], whole
            )
        try:
            pipeline = self._pipeline or self._recorded(location, side_file)
            if self._alignment != "as asked" and pipeline.reference is None:
                first = recorded_reference(location, header)
                config = replace(
                    pipeline.config, aligned_to=first and relative(first, pipeline.cwd)
                )
                pipeline = replace(pipeline, config=config)
            reasons = [
                *self._source_changes(side_file),
                *self._pipeline_changes(side_file, pipeline),
            ]
            reasons += (
                () if self._alignment == "any" else self._alignment_changes(side_file, pipeline)
            )
        except PrepError as error:
            if self._pipeline:
                raise
            reasons = [error.message]
        if side_file.format != location.format:
            reasons.append(f"the format was {side_file.format} and is now {location.format}")
        if self._check_blocks and not (reasons and self._use_stat_cache):
            side_file.verify(use_stat_cache=self._use_stat_cache)
        if reasons:
            return CacheStatus(location, "stale", reasons, header)
        stages = zip(pipeline.stages, side_file.manifest.active, strict=True)
        upgraded = [
            stage.name for stage, fingerprint in stages if stage.is_upgrade_of(fingerprint.key)
        ]
        return replace(
            CacheStatus.fresh(location, side_file, self._source, pipeline), upgraded=upgraded
        )

    def _recorded(self, location: Location, side_file: SideFile) -> Pipeline:
        header = side_file.manifest.header
        cwd = recorded_cwd(location, header)
        stages = [
            Stage(fingerprint.name, None, fingerprint.key, cwd, release=fingerprint.revision or "")
            if spec is None
            else make_stage(spec, cwd)
            for spec, fingerprint in zip(
                header.config.preprocessors, side_file.manifest.active, strict=True
            )
        ]
        config = replace(self._settings, preprocessors=None).over(header.config, cwd)
        return Pipeline(stages, config, cwd)

    def _source_changes(self, side_file: SideFile) -> Iterator[str]:
        if not os.path.exists(self._source):
            if not self._source_may_be_gone:
                yield "the source is gone"
        elif (
            os.path.getsize(self._source) != side_file.manifest.source_size
            or self._digest_of(self._source) != side_file.manifest.source_digest
        ):
            yield "the source has changed"

    def _pipeline_changes(self, side_file: SideFile, pipeline: Pipeline) -> Iterator[str]:
        recorded, fingerprints = side_file.manifest.header.config, side_file.manifest.active
        for setting in ("placeholder", "encoding", "errors"):
            then, now = getattr(recorded, setting), getattr(pipeline.config, setting)
            if then != now:
                yield f"--{setting} was {then or 'not given'} and is now {now or 'not given'}"
        if len(fingerprints) != len(pipeline.stages):
            then, now = (
                ", ".join(s.name for s in each) for each in (fingerprints, pipeline.stages)
            )
            yield f"the preprocessors were {then or 'none'} and are now {now or 'none'}"
            return
        for fingerprint, stage in zip(fingerprints, pipeline.stages, strict=True):
            if self._older_versions and stage.is_upgrade_of(fingerprint.key):
                fingerprint = replace(fingerprint, key=stage.key)
            yield from fingerprint.differences(stage, self._digest_of)

    def _alignment_changes(self, side_file: SideFile, pipeline: Pipeline) -> Iterator[str]:
        then = side_file.manifest.alignment
        if pipeline.reference is None:
            if then:
                first = side_file.manifest.header.config.aligned_to or ""
                yield f"it was aligned to {first}, and now is not"
            return
        first = shortest(pipeline.reference)
        if then is None:
            yield f"it was not aligned to {first}"
            return
        now = self._digest_of(pipeline.reference)
        if now != then.source_digest and (now or not self._source_may_be_gone):
            yield f"{first}, to which it is aligned, {'has changed' if now else 'is gone'}"
            return
        references = (
            [self._reference]
            if self._reference
            else open_existing(locations(pipeline.reference, None))
        )
        if references and all(Alignment.to(reference.manifest) != then for reference in references):
            yield f"{first}, to which it is aligned, now has other placeholders"


def latest_formats(locations: list[Location]) -> list[Location]:
    """Return the places without the format that was written first, wherever both exist."""
    kept = []
    for _, group in groupby(locations, key=lambda location: location.is_fallback):
        formats = list(group)
        existing = [location for location in formats if os.path.exists(location.path)]
        kept += [max(existing, key=_write_order)] if len(existing) > 1 else existing or formats
    return kept


def next_generation(locations: list[Location]) -> int:
    """Return the number by which a new side file comes after all those that exist."""
    return 1 + max(
        (header.generation for header in map(read_header, locations) if header), default=0
    )


def read_header(location: Location) -> Header | None:
    try:
        with closing(SideFile(location.path)) as side_file:
            return side_file.manifest.header
    except PrepError as error:
        return error.header if isinstance(error, UnusableError) else None


def _write_order(location: Location) -> tuple[int, float]:
    """Files without a generation are told apart by their times. A stranger's file comes first."""
    header = read_header(location)
    return (header.generation, os.path.getmtime(location.path)) if header else (-1, 0)


def open_existing(locations: list[Location]) -> list[SideFile]:
    side_files = []
    for location in locations:
        with suppress(PrepError):
            side_files.append(SideFile(location.path))
    return side_files


def recorded_reference(location: Location, header: Header) -> str | None:
    first = header.config.aligned_to
    return first and os.path.normpath(os.path.join(recorded_cwd(location, header), first))


def recorded_cwd(location: Location, header: Header) -> str:
    return os.path.normpath(os.path.join(location.folder, header.cwd))
