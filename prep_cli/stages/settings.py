"""What a caller asked for, and the pipeline that follows from it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, SupportsIndex

from prep_cli.masking.placeholders import Template
from prep_cli.stages.stage import Stage, make_stage
from prep_cli.system.paths import SUFFIXES, relative
from prep_cli.system.threads import usable_cores
from preprocessors.contract import DEFAULT_TEMPLATE
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from prep_cli.sources.lines import LineReader

FORMATS = tuple(SUFFIXES)
MAX_LINE_BYTES = 16 << 20


@dataclass(frozen=True)
class PipelineConfig:
    """The settings that decide the records. A side file's header holds one."""

    preprocessors: tuple[str | None, ...] = ("rules",)
    """Specs, and None for each object passed from Python."""
    placeholder: str = DEFAULT_TEMPLATE
    encoding: str | None = None
    errors: str = "strict"
    aligned_to: str | None = None
    """The source whose numbers the placeholders take, counted from where the specs' paths are."""


@dataclass(frozen=True)
class Pipeline:
    stages: Sequence[Stage]
    config: PipelineConfig
    cwd: str
    """Where its paths count from."""

    @property
    def reference(self) -> str | None:
        aligned_to = self.config.aligned_to
        return aligned_to and os.path.normpath(os.path.join(self.cwd, aligned_to))


@dataclass(frozen=True)
class Settings:
    """None stands for "not given": the default, or what a side file records."""

    preprocessors: Sequence[object] | None = None
    """Specs or objects."""
    placeholder: str | None = None
    encoding: str | None = None
    errors: str | None = None
    format: str | None = None
    side_file: str | None = None
    jobs: int | None = None
    device: str = "auto"
    max_line_bytes: int = MAX_LINE_BYTES
    cwd: str | None = None
    """Where the specs' paths count from, if not from the working folder."""
    reference: str | None = None
    """The first source, for a later one of a parallel corpus."""
    part_of: tuple[str | None, ...] | None = None
    """The specs of a pipeline that is being fitted, of which these are the first stages."""
    needs_ids: bool = False
    """A pipeline without an encoder is refused before line one."""
    use_defaults: bool = False
    """What is not given is the default, as for `prep run`, whatever a side file records."""

    def __post_init__(self) -> None:
        check_choice("errors", self.errors, (None, "strict", "replace"))
        check_choice("format", self.format, (None, *FORMATS))
        check_choice("device", self.device, ("auto", "cpu", "gpu"))
        check_number("jobs", self.jobs)
        check_number("max_line_bytes", self.max_line_bytes)
        if self.placeholder is not None:
            Template(self.placeholder)
        if self.encoding is not None:
            from prep_cli.sources.encodings import canonical_encoding

            object.__setattr__(self, "encoding", canonical_encoding(self.encoding))

    @property
    def cores(self) -> int:
        return self.jobs or usable_cores()

    @property
    def folder(self) -> str:
        return self.cwd or os.getcwd()

    def over(self, base: PipelineConfig, cwd: str | None = None) -> PipelineConfig:
        """Return `base`, whose paths count from `cwd`, with what was given in place of its own."""
        given: dict[str, Any] = {
            name: getattr(self, name) for name in ("placeholder", "encoding", "errors")
        }
        if self.preprocessors is not None:
            specs = (p if isinstance(p, str) else None for p in self.preprocessors)
            given["preprocessors"] = tuple(specs)
        if self.reference is not None:
            given["aligned_to"] = relative(os.path.abspath(self.reference), cwd or self.folder)
        return replace(base, **{name: value for name, value in given.items() if value is not None})

    def reader(self, source: str) -> "LineReader":
        from prep_cli.sources.lines import LineReader

        return LineReader(source, self.encoding, self.errors or "strict", self.max_line_bytes)

    def pipeline(self) -> Pipeline:
        """Return the pipeline to run, with defaults for whatever was not given."""
        chosen = ("rules",) if self.preprocessors is None else self.preprocessors
        stages = [make_stage(each, self.folder) for each in chosen]
        return Pipeline(stages, self.over(PipelineConfig()), self.folder)


def check_choice(name: str, value: str | None, choices: Sequence[str | None]) -> None:
    if value not in choices:
        advice = f"Give one of {', '.join(filter(None, choices))}."
        raise UsageError(f"{name}={value!r} is not valid", advice)


def check_number(name: str, value: object, least: int = 1) -> None:
    """None stands for "not given"."""
    if value is not None and not (isinstance(value, SupportsIndex) and value.__index__() >= least):
        raise UsageError(f"{name}={value!r} is not valid", f"Give a whole number, {least} or more.")
