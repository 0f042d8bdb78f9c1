"""A source with its settings, and what its side file records of those that were not given."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from prep_cli.cache.history import Receipts
from prep_cli.cache.locations import Location, Recorded, latest_formats, locations, read_manifest
from prep_cli.cache.manifest import Inputs
from prep_cli.cache.writer import remove_others
from prep_cli.masking.placeholders import NONE
from prep_cli.sources.source import STDIN, Source
from prep_cli.stages.settings import STORES, PipelineConfig, Settings
from prep_cli.system.atomic import touch_after
from prep_cli.system.paths import restrict, same_file
from prep_cli.system.storage import is_url
from preprocessors.errors import UsageError


@dataclass(frozen=True, eq=False)
class ConfiguredSource:
    """A source, with the settings that apply to it."""

    path: str
    settings: Settings
    reference: "ConfiguredSource | None" = None
    """In a parallel corpus, the first source, whose numbers this one's placeholders take."""
    also_reusable: Sequence[Location] = ()
    """Further side files in which a build may find earlier results."""
    is_temporary: bool = False
    """Whether its side file is only for this job, or a trial."""
    peers: Sequence[Recorded] = ()
    """If it has no side file yet, what the other shards record, unless that is the default."""

    def __post_init__(self) -> None:
        first = self.reference.path if self.reference else None
        object.__setattr__(self, "settings", self.settings.for_source(self.path, first))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the locations, as another machine has another user's cache."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def changed(self, **changes: Any) -> "ConfiguredSource":
        """Return the same source with other settings."""
        return replace(self, settings=replace(self.settings, **changes))

    @cached_property
    def file(self) -> Source:
        return self.settings.source(self.path)

    @cached_property
    def all_locations(self) -> list[Location]:
        """Where its side file may be, in any format."""
        return locations(self.path, self.settings)

    @cached_property
    def locations(self) -> list[Location]:
        """Where its side file may be, in the format that is asked for."""
        format = self.settings.format
        return locations(self.path, self.settings, format) if format else self.all_locations

    @property
    def is_remote(self) -> bool:
        return any(
            is_url(p) for p in (self.path, self.settings.cache_dir, self.settings.side_file) if p
        )

    @property
    def receipts(self) -> Receipts:
        return Receipts([at for at in self.all_locations if not at.is_hidden][-1].path)

    def recorded(self) -> PipelineConfig:
        """Return the settings of its side file, fresh or not, or without one, the defaults."""
        recorded = Recorded.first_of(self.all_locations)
        return recorded.header.config if recorded else self.settings.by_suffix(PipelineConfig())

    @cached_property
    def precedents(self) -> Sequence[Recorded]:
        """What its side file records, wherever that lies, or else what its peers' do."""
        own = Recorded.first_of(self.all_locations)
        if not (own or self.file.is_stream):
            is_moved = self.settings.cache_dir or self.settings.side_file
            usual = locations(self.path, Settings()) if is_moved else []
            own = Recorded.first_of(usual) or Recorded.recall(self.path)
        if own or self.peers or self.file.is_stream:
            return [own] if own else self.peers
        shard = Recorded.recall(os.path.dirname(self.path))
        return [shard.for_peer()] if shard else []

    def maintain(self, location: Location, inputs: Inputs) -> None:
        """Make a side file its only one, no more readable than itself, and for Make no older."""
        remove_others(location, self.all_locations)
        if self.settings.side_file or not os.path.islink(location.path):
            restrict(location.path, self.path)
            touch_after(location.path, inputs)

    def config(self, *, cache: bool = True) -> PipelineConfig:
        """Return the settings of the records that a reader gets: as given, or else as recorded."""
        is_recorded = cache and not self.settings.names_pipeline
        return self.settings.over(self.recorded()) if is_recorded else self.settings.config

    def expected_config(self) -> PipelineConfig:
        """Return what was given over its first precedent. A build would be refused, or be this."""
        base = self.precedents[0].header.config if self.precedents else PipelineConfig()
        return self.settings.over(base)

    def store(self) -> str:
        """Return what its next side file keeps. Only a request makes that more than before."""
        if self.settings.store:
            return self.settings.store
        default = "masked" if self.settings.pipeline.de_identifies else "text"
        earlier = (recorded.header.store for recorded in self.precedents)
        return max([default, *earlier], key=STORES.index)

    def is_filtered_with_others(self, *, cache: bool) -> bool:
        """Tell whether other records may decide which of its own are kept: copies, or sides."""
        settings = self.settings
        recorded = filter(None, map(read_manifest, latest_formats(self.locations if cache else [])))
        if not settings.names_pipeline:
            return any(
                found.similarities or found.header.sides or (settings.sides and found.filters)
                for found in recorded
            )
        stages = settings.pipeline.stages
        return any(stage.is_dedup for stage in stages) or (
            any(stage.may_filter for stage in stages)
            and bool(settings.sides or any(found.header.sides for found in recorded))
        )

    def private_files(self, *, originals: bool) -> list[str]:
        """Return the files whose permissions limit an output's, if that has unmasked text."""
        settings = self.settings
        if not originals:
            named = settings.names_pipeline
            if settings.pipeline.may_mask if named else self.config().placeholder != NONE:
                return []
        if self.path == STDIN:
            return ["/dev/stdin"]
        return [self.path] if self.file.exists else [found.path for found in self.locations]

    def check(self) -> None:
        """Raise if the source has been named as its own side file, or as its own reference."""
        path, is_named = self.path, self.settings.side_file
        named = (found.path for found in self.locations if is_named or os.path.exists(found.path))
        if any(same_file(path, side_file) for side_file in named):
            raise UsageError(f"{path}: the side file is the source itself", "Name another one.")
        if self.reference and same_file(path, self.reference.path):
            raise UsageError(f"{path} cannot be aligned to itself", "Name its translation.")

    def require_file(self) -> None:
        if self.file.is_stream:
            raise UsageError(
                f"{self.path} can be read only once, so it has no side file",
                "Use `prep stream` without --cached, or save it to a file first.",
            )


Group = Sequence[ConfiguredSource]
"""One source, or the aligned sources of a parallel corpus, which are read side by side."""
