"""What a source's latest side files record, fresh or not, for settings that were not given."""

from prep_cli.cache.freshness import latest_formats, read_header, read_manifest
from prep_cli.cache.locations import Location
from prep_cli.cache.manifest import Header
from prep_cli.stages.settings import PipelineConfig, Settings


def recorded_config(locations: list[Location]) -> PipelineConfig:
    """Return the settings of the latest side file, or if there is none, the defaults."""
    header = _latest_header(locations)
    return header.config if header else PipelineConfig()


def store_for(settings: Settings, locations: list[Location]) -> str:
    """Return what a new side file keeps. One that has no text gets it back only on request."""
    if settings.store:
        return settings.store
    header = _latest_header(locations)
    return header.store if header else "text"


def is_filtered_with_others(settings: Settings, locations: list[Location]) -> bool:
    """Tell whether other records may decide which of a source's own are kept: copies, or sides."""
    recorded = filter(None, map(read_manifest, latest_formats(locations)))
    if not settings.names_pipeline:
        has_sides = bool(settings.sides)
        return any(
            found.similarities or found.header.sides or (has_sides and found.filters)
            for found in recorded
        )
    stages = settings.pipeline().stages
    return any(stage.is_dedup for stage in stages) or (
        any(stage.may_filter for stage in stages)
        and bool(settings.sides or any(found.header.sides for found in recorded))
    )


def _latest_header(locations: list[Location]) -> Header | None:
    return next(filter(None, map(read_header, latest_formats(locations))), None)
