"""Decide whether a side file holds what a clean build would give, and if not, why."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby, takewhile
from typing import Literal

from prep_cli.cache.locations import Place, places
from prep_cli.cache.manifest import Alignment, Header, Inputs
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.stages.settings import Pipeline, Settings
from prep_cli.stages.stage import Stage, make_stage
from prep_cli.system.digests import content_digest
from prep_cli.system.paths import relative, shortest
from preprocessors.errors import PrepError

_PREFERENCE = ("fresh", "stale", "damaged", "newer", "foreign", "missing")


@dataclass(frozen=True)
class Verdict:
    place: Place
    state: str
    reasons: list[str] = field(default_factory=list)
    header: Header | None = None
    side: SideFile | None = None
    """Open, if it is fresh."""
    inputs: Inputs = field(default_factory=dict)
    """If it is fresh, what it depends on."""
    upgraded: list[str] = field(default_factory=list)
    """If it passes for fresh, the built-ins that have a newer version than the one that made it."""

    @classmethod
    def fresh(cls, place: Place, side: SideFile, source: str, pipeline: Pipeline) -> "Verdict":
        inputs = side.manifest.inputs(source, pipeline)
        return cls(place, "fresh", [], side.manifest.header, side, inputs)

    @classmethod
    def unusable(cls, place: Place, error: UnusableError) -> "Verdict":
        return cls(place, error.state, [error.reason], error.header)

    @property
    def is_ours(self) -> bool:
        """Tell whether prep may replace the file unasked."""
        return self.state not in ("foreign", "newer")


class Inspector:
    """Judges side files against one source, as of one moment.

    With no `pipeline`, each is judged by the one that it records, which is never imported or run.
    `leader` is the fresh side file of the source that this one is to be aligned to.
    With `older_versions`, the results of a built-in's older version pass for fresh.
    """

    def __init__(
        self,
        source: str,
        settings: Settings,
        pipeline: Pipeline | None,
        leader: SideFile | None,
        *,
        check_blocks: bool = False,
        trust_hints: bool = True,
        source_may_be_gone: bool = False,
        older_versions: bool = False,
        alignment: Literal["as asked", "as recorded", "any"] = "as asked",
    ) -> None:
        self._source = source
        self._settings = settings
        self._pipeline = pipeline
        self._leader = leader
        self._alignment = alignment
        self._check_blocks = check_blocks
        self._trust_hints = trust_hints
        self._source_may_be_gone = source_may_be_gone
        self._older_versions = older_versions
        self._digest_of = cache(partial(content_digest, trust_hint=trust_hints))

    def best(self, places: list[Place]) -> Verdict:
        verdicts = []
        for place in places if self._pipeline else latest_formats(places):
            verdicts.append(self.judge(place))
            if verdicts[-1].side and not verdicts[-1].upgraded:
                break
        found = [v for v in verdicts if v.state != "missing" or not v.place.is_fallback]
        return min(found, key=lambda v: (_PREFERENCE.index(v.state), bool(v.upgraded)))

    def judge(self, place: Place) -> Verdict:
        if not os.path.exists(place.path):
            return Verdict(place, "missing", ["there is no side file yet"])
        if not os.access(place.path, os.R_OK):
            return Verdict(place, "missing", ["it belongs to someone else and cannot be read"])
        try:
            with ExitStack() as unless_fresh:
                side = unless_fresh.enter_context(closing(SideFile(place.path)))
                if self._settings.side_file and not self._settings.format:
                    place = place._replace(format=side.format)
                if (verdict := self._judge_open(place, side)).side:
                    unless_fresh.pop_all()
                return verdict
        except UnusableError as error:
            return Verdict.unusable(place, error)

    def best_for_readers(self, candidates: list[Place]) -> Verdict:
        """Return a fresh verdict only if a reader that names no pipeline gets the same records.

        It would not if it came first to a side file of another pipeline or a damaged one, or if
        this one's record of its pipeline no longer held: a plugin has moved, say.
        """
        verdict = self.best(candidates)
        if not (verdict.side and verdict.header and self._pipeline) or self._settings.part_of:
            return verdict
        reader = Inspector(self._source, replace(self._settings, leader=None), None, None)
        reader._digest_of = self._digest_of
        for place in takewhile(lambda place: place.path != verdict.place.path, candidates):
            if place.is_fallback != verdict.place.is_fallback and reader.judge(place).side:
                return self.judge(place)
        formats = places(self._source, self._settings.side_file)
        latest, *_ = latest_formats(
            [p for p in formats if p.is_fallback == verdict.place.is_fallback]
        )
        if len(formats) > 1 and latest != verdict.place and not self.judge(latest).side:
            reason = f"{shortest(latest.path)} was written after it"
            return Verdict(verdict.place, "stale", [reason], verdict.header)
        same_place = recorded_cwd(verdict.place, verdict.header) == self._pipeline.cwd
        if (
            same_place
            and verdict.header.recipe == self._pipeline.recipe
            and not verdict.header.part_of
        ):
            return verdict
        as_recorded = reader.judge(verdict.place)
        return verdict if as_recorded.side else as_recorded

    def _judge_open(self, place: Place, side: SideFile) -> Verdict:
        header = side.manifest.header
        if header.part_of and self._pipeline is None:
            whole = replace(header, recipe=replace(header.recipe, preprocessors=header.part_of))
            return Verdict(
                place, "stale", ["its pipeline was fitted, and has not run since"], whole
            )
        try:
            pipeline = self._pipeline or self._recorded(place, side)
            if self._alignment != "as asked" and pipeline.leader is None:
                first = recorded_leader(place, header)
                recipe = replace(
                    pipeline.recipe, aligned_to=first and relative(first, pipeline.cwd)
                )
                pipeline = replace(pipeline, recipe=recipe)
            reasons = [*self._source_changes(side), *self._pipeline_changes(side, pipeline)]
            reasons += () if self._alignment == "any" else self._alignment_changes(side, pipeline)
        except PrepError as error:
            if self._pipeline:
                raise
            reasons = [error.message]
        if side.format != place.format:
            reasons.append(f"the format was {side.format} and is now {place.format}")
        if self._check_blocks and not (reasons and self._trust_hints):
            side.verify(trust_hint=self._trust_hints)
        if reasons:
            return Verdict(place, "stale", reasons, header)
        stages = zip(pipeline.stages, side.manifest.active, strict=True)
        upgraded = [stage.name for stage, stamp in stages if stage.is_upgrade_of(stamp.key)]
        return replace(Verdict.fresh(place, side, self._source, pipeline), upgraded=upgraded)

    def _recorded(self, place: Place, side: SideFile) -> Pipeline:
        header = side.manifest.header
        cwd = recorded_cwd(place, header)
        stages = [
            Stage(stamp.name, None, stamp.key, cwd, release=stamp.revision or "")
            if spec is None
            else make_stage(spec, cwd)
            for spec, stamp in zip(header.recipe.preprocessors, side.manifest.active, strict=True)
        ]
        recipe = replace(self._settings, preprocessors=None).over(header.recipe, cwd)
        return Pipeline(stages, recipe, cwd)

    def _source_changes(self, side: SideFile) -> Iterator[str]:
        if not os.path.exists(self._source):
            if not self._source_may_be_gone:
                yield "the source is gone"
        elif (
            os.path.getsize(self._source) != side.manifest.source_size
            or self._digest_of(self._source) != side.manifest.source_digest
        ):
            yield "the source has changed"

    def _pipeline_changes(self, side: SideFile, pipeline: Pipeline) -> Iterator[str]:
        recorded, stamps = side.manifest.header.recipe, side.manifest.active
        for setting in ("placeholder", "encoding", "errors"):
            then, now = getattr(recorded, setting), getattr(pipeline.recipe, setting)
            if then != now:
                yield f"--{setting} was {then or 'not given'} and is now {now or 'not given'}"
        if len(stamps) != len(pipeline.stages):
            then, now = (", ".join(s.name for s in each) for each in (stamps, pipeline.stages))
            yield f"the preprocessors were {then or 'none'} and are now {now or 'none'}"
            return
        for stamp, stage in zip(stamps, pipeline.stages, strict=True):
            if self._older_versions and stage.is_upgrade_of(stamp.key):
                stamp = replace(stamp, key=stage.key)
            yield from stamp.differences(stage, self._digest_of)

    def _alignment_changes(self, side: SideFile, pipeline: Pipeline) -> Iterator[str]:
        then = side.manifest.alignment
        if pipeline.leader is None:
            if then:
                yield f"it was aligned to {side.manifest.header.recipe.aligned_to}, and now is not"
            return
        first = shortest(pipeline.leader)
        if then is None:
            yield f"it was not aligned to {first}"
            return
        now = self._digest_of(pipeline.leader)
        if now != then.source_digest and (now or not self._source_may_be_gone):
            yield f"{first}, to which it is aligned, {'has changed' if now else 'is gone'}"
            return
        leaders = [self._leader] if self._leader else openable(places(pipeline.leader, None))
        if leaders and all(Alignment.to(leader.manifest) != then for leader in leaders):
            yield f"{first}, to which it is aligned, now has other placeholders"


def latest_formats(places: list[Place]) -> list[Place]:
    """Return the places without the format that was written first, wherever both exist."""
    kept = []
    for _, group in groupby(places, key=lambda place: place.is_fallback):
        formats = list(group)
        existing = [place for place in formats if os.path.exists(place.path)]
        kept += [max(existing, key=_write_order)] if len(existing) > 1 else existing or formats
    return kept


def next_generation(places: list[Place]) -> int:
    """Return the number by which a new side file comes after all those that exist."""
    return 1 + max((header.generation for header in map(read_header, places) if header), default=0)


def read_header(place: Place) -> Header | None:
    try:
        with closing(SideFile(place.path)) as side:
            return side.manifest.header
    except PrepError as error:
        return error.header if isinstance(error, UnusableError) else None


def _write_order(place: Place) -> tuple[int, float]:
    """Files without a generation are told apart by their times. A stranger's file comes first."""
    header = read_header(place)
    return (header.generation, os.path.getmtime(place.path)) if header else (-1, 0)


def openable(places: list[Place]) -> list[SideFile]:
    sides = []
    for place in places:
        with suppress(PrepError):
            sides.append(SideFile(place.path))
    return sides


def recorded_leader(place: Place, header: Header) -> str | None:
    first = header.recipe.aligned_to
    return first and os.path.normpath(os.path.join(recorded_cwd(place, header), first))


def recorded_cwd(place: Place, header: Header) -> str:
    return os.path.normpath(os.path.join(place.folder, header.cwd))
