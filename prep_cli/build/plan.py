"""What a build does to every block, and which stages can run together."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from prep_cli.cache.fingerprint import Fingerprint, encoder_among, filters_among
from prep_cli.masking.pseudonyms import Key
from prep_cli.sources.header import columns_named
from prep_cli.stages.kinds import KINDS, FilterInfo, Kind
from prep_cli.stages.settings import ResolvedPipeline
from preprocessors.contract import FieldExtractor
from preprocessors.errors import UsageError


@dataclass(frozen=True)
class BuildPlan:
    """What a build does to every block. Stages are numbered as their columns are."""

    extractors: list[int]
    whole_fields: dict[int, list[bool]]
    """For each `FieldExtractor`, which of a row's fields it masks."""
    allowlists: list[int]
    later_stages: list[tuple[int, Kind]]
    """The stages that work on the masked text, in order."""
    filters: dict[str, tuple[int, FilterInfo]]
    placeholder: str
    key: Key | None
    format: str | None
    """The side file's, or None if nothing is saved."""
    store: str
    streaming: bool
    """Whether the caller wants the masked blocks."""
    unknown_id: int | None

    @classmethod
    def of(
        cls,
        stages: Sequence[Fingerprint],
        pipeline: ResolvedPipeline,
        format: str | None,
        store: str,
        streaming: bool,
    ) -> "BuildPlan":
        """Put the stages in the order of their kinds, which must be known by now."""
        _check_combination(stages)
        ordered = [
            (number, kind)
            for kind in KINDS.values()
            for number, stage in enumerate(stages)
            if stage.kind == kind.name
        ]
        encoder = encoder_among(stages)
        return cls(
            extractors=[number for number, kind in ordered if kind.gives_spans],
            whole_fields=_whole_fields(pipeline),
            allowlists=[number for number, kind in ordered if kind.name == "allowlist"],
            later_stages=[(number, kind) for number, kind in ordered if kind.gives_text],
            filters={
                name: (n, info)
                for name, n in filters_among(stages).items()
                if (info := stages[n].filter)
            },
            placeholder=pipeline.config.placeholder,
            key=pipeline.key,
            format=format,
            store=store,
            streaming=streaming,
            unknown_id=encoder.ids["unknown_id"] if encoder else None,
        )


def _whole_fields(pipeline: ResolvedPipeline) -> dict[int, list[bool]]:
    fields = pipeline.config.table.fields if pipeline.config.table else ()
    chosen = {}
    for number, stage in enumerate(pipeline.stages):
        if isinstance(stage.instance, FieldExtractor):
            name = stage.instance.name
            if not (columns := columns_named(name, fields)):
                message = f"field: {name!r} is not among the fields that are read"
                raise UsageError(message, f"Add --field {shlex.quote(name)}.")
            chosen[number] = [column in columns for column in range(len(fields))]
    return chosen


def _check_combination(stages: Sequence[Fingerprint]) -> None:
    names = {kind: [stage.name for stage in stages if stage.kind == kind] for kind in KINDS}
    plain, encoders = names["plain"], names["encoder"]
    if plain and (
        others := [*plain[1:], *names["extractor"], *names["allowlist"], *names["rewriter"]]
    ):
        raise UsageError(
            f"{plain[0]} does its own finding, masking and rewriting, "
            f"so it cannot run with {others[0]}",
            "Run it alone, or make it a prep_cli.Extractor or Rewriter.",
        )
    if len(encoders) > 1:
        raise UsageError(f"{encoders[0]} and {encoders[1]} both give ids", "Keep one of them.")
