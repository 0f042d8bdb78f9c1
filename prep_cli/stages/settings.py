"""What a caller asked for, and the pipeline that follows from it."""

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, SupportsIndex

from prep_cli.masking.placeholders import KEY_VARIABLE, MAKE_A_KEY, NONE, Key, Template
from prep_cli.sources.source import (
    MAX_LINE_BYTES,
    SOURCE_FORMATS,
    Source,
    Table,
    checked_delimiter,
    checked_fields,
    reading_format,
    require_table_format,
    table_format,
)
from prep_cli.stages.registry import BUILT_INS, built_in
from prep_cli.stages.stage import Spec, Stage, make_stage
from prep_cli.system.paths import SUFFIXES, absolute, relative
from preprocessors.contract import (
    DEFAULT_TEMPLATE,
    Extractor,
    FieldExtractor,
    Heading,
    Plain,
    RowFilter,
    any_heading,
)
from preprocessors.errors import UsageError

FORMATS = tuple(SUFFIXES)

PSEUDONYM = "<{label}_{hash}>"
STORES = ("text", "masked", "spans")
"""What a side file may keep of its source, from the most to the least."""

OUTPUT_SETTINGS = ("placeholder", "encoding", "errors", "table")
"""The fields of `PipelineConfig` that change the records, besides stages, alignment and key."""


@dataclass(frozen=True)
class PipelineConfig:
    """The settings that decide the records. A side file's header holds one."""

    preprocessors: tuple[str | None, ...] = ("rules",)
    """Specs, and None for each object passed from Python."""
    placeholder: str = DEFAULT_TEMPLATE
    encoding: str | None = None
    errors: str = "strict"
    aligned_to: str | None = None
    """The source whose numbers the placeholders take, relative to the same folder as the specs."""
    table: Table | None = None
    key_id: str | None = None
    """For pseudonyms, a digest that tells one key from another."""
    as_lines: bool = False
    """Whether --from lines has overruled a table's suffix."""

    @property
    def is_default(self) -> bool:
        """Whether a command with no flags gives these settings."""
        return self.without_default_table() == PipelineConfig()

    def without_default_table(self) -> "PipelineConfig":
        return replace(self, table=None) if self.table and self.table.is_default else self

    @property
    def de_identifies(self) -> bool:
        """Whether its purpose is to hide values, as far as its specs show."""
        names = (Spec.parse(spec).target for spec in self.preprocessors if spec)
        hides = any(built_in(name).de_identifies for name in names if name in BUILT_INS)
        return (hides or bool(self.key_id)) and self.placeholder != NONE

    @property
    def spec_flags(self) -> str:
        return shlex.join(word for spec in self.preprocessors if spec for word in ("-p", spec))

    def flags(self, setting: str) -> list[str]:
        """Return the words of a command that give one of the `OUTPUT_SETTINGS` its value."""
        if setting == "table" and self.as_lines:
            return ["--from", "lines"]
        value = getattr(self, setting)
        if isinstance(value, Table):
            return value.flags()
        return [f"--{setting}", value] if value else []


@dataclass(frozen=True)
class ResolvedPipeline:
    """The stages that a source goes through, and the settings that decide its records."""

    stages: Sequence[Stage]
    config: PipelineConfig
    cwd: str
    """The folder that its paths are relative to."""
    key: Key | None = None

    @property
    def stage_with_pipe(self) -> Stage | None:
        return next((stage for stage in self.stages if stage.pipe), None)

    @property
    def may_mask(self) -> bool:
        """Whether it has a placeholder, and a stage that is not known to get only masked text."""
        stages = (stage.instance for stage in self.stages)
        finds = any(found is None or isinstance(found, Extractor | Plain) for found in stages)
        return finds and self.config.placeholder != NONE

    @property
    def de_identifies(self) -> bool:
        """Whether its purpose is to hide values, of which a side file then keeps none unasked."""
        hides = any(stage.instance and stage.instance.de_identifies for stage in self.stages)
        return self.may_mask and (hides or self.key is not None)

    @property
    def views(self) -> dict[int, tuple[str, ...]]:
        """By stage, the fields that a filter gets in place of the record."""
        instances = enumerate(stage.instance for stage in self.stages)
        return {n: one.fields for n, one in instances if isinstance(one, RowFilter) and one.fields}

    @property
    def headings(self) -> tuple[Heading, ...]:
        built_ins = (stage.instance for stage in self.stages if stage.is_built_in)
        return tuple(h for one in built_ins if isinstance(one, Extractor) for h in one.headings())

    @property
    def reference(self) -> str | None:
        aligned_to = self.config.aligned_to
        return aligned_to and absolute(aligned_to, self.cwd)


@dataclass(frozen=True)
class Settings:
    """The options that a caller gave. None means "not given": the default, or what is recorded."""

    preprocessors: Sequence[object] | None = None
    """Specs or objects."""
    placeholder: str | None = None
    key_file: str | None = None
    encoding: str | None = None
    errors: str | None = None
    format: str | None = None
    store: str | None = None
    side_file: str | None = None
    cache_dir: str | None = None
    fields: Sequence[str] | None = None
    skip_fields: Sequence[str] | None = None
    source_format: str | None = None
    suffix_format: str | None = None
    """The one that the source's name implies. `for_source` sets it."""
    delimiter: str | None = None
    aligned_fields: bool = False
    jobs: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    """The address of a Dask cluster, for `run` and `fit`."""
    shared_storage: bool = False
    """Whether that cluster's workers read and write the files themselves."""
    max_line_bytes: int = MAX_LINE_BYTES
    cwd: str | None = None
    """The folder that the specs' paths are relative to, if it is not the working folder."""
    reference: str | None = None
    """The first source, for a later one of a parallel corpus."""
    sides: tuple[str, ...] = ()
    """All the sources of the parallel corpus that it belongs to. Filters drop from them all."""
    part_of: tuple[str | None, ...] | None = None
    """The specs of a pipeline that is being fitted, of which these are the first stages."""
    found_in: str | None = None
    """The folder or pattern that stands for the source, if it was not named itself."""
    must_mask: bool = False
    """Whether it inherits neither `--placeholder none` nor a table that was read as lines."""

    def __post_init__(self) -> None:
        check_choice("errors", self.errors, (None, "strict", "replace"))
        check_choice("format", self.format, (None, *FORMATS))
        check_choice("store", self.store, (None, *STORES))
        check_choice("device", self.device, ("auto", "cpu", "gpu"))
        check_number("jobs", self.jobs)
        check_number("max_line_bytes", self.max_line_bytes)
        check_choice("from", self.source_format, (None, *SOURCE_FORMATS))
        for name in "fields", "skip_fields":
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checked_fields(getattr(self, name)))
        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", checked_delimiter(self.delimiter))
        if self.placeholder is not None:
            Template(self.placeholder)
        if self.encoding is not None:
            from prep_cli.sources.lines import canonical_encoding

            object.__setattr__(self, "encoding", canonical_encoding(self.encoding))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "pipeline"}

    @property
    def names_pipeline(self) -> bool:
        """Whether they decide the pipeline. If not, a reader gets the one that is recorded."""
        return self.preprocessors is not None

    @property
    def folder(self) -> str:
        return self.cwd or os.getcwd()

    @property
    def names_table(self) -> bool:
        """Whether they say how to read the source. If not, the side file or the suffix does."""
        is_skipping = self.skip_fields and self.suffix_format
        return bool(self.fields or self.source_format or self.delimiter or is_skipping)

    @property
    def table(self) -> Table | None:
        format = reading_format(self.source_format or self.suffix_format)
        if format in (None, "lines"):
            return None
        fields, skip = tuple(self.fields or ()), tuple(self.skip_fields or ())
        return Table(fields, format or "", self.delimiter, self.aligned_fields, skip)

    def for_source(self, path: str, reference: str | None) -> "Settings":
        """Return the settings with this source's reference, and the format of its suffix."""
        if self.source_format in ("lines", "documents"):
            if self.fields or self.skip_fields or self.delimiter:
                message = f"--from {self.source_format} has no fields or delimiter"
                raise UsageError(message, "Leave those options out.")
        elif (self.fields or self.delimiter) and not self.source_format:
            require_table_format(path)
        is_same = (format := table_format(path), reference) == (self.suffix_format, self.reference)
        return self if is_same else replace(self, suffix_format=format, reference=reference)

    def for_lines(self) -> "Settings":
        """Return the settings for a file that is no table, whatever the others are."""
        return replace(self, fields=None, skip_fields=None, source_format="lines", delimiter=None)

    @property
    def config(self) -> PipelineConfig:
        """What was given, and for the rest, the defaults."""
        return self.over(self.by_suffix(PipelineConfig()))

    def by_suffix(self, base: PipelineConfig) -> PipelineConfig:
        """Return `base` with the table that the source's name implies, unless it says otherwise."""
        format = None if base.table or base.as_lines else reading_format(self.suffix_format)
        return replace(base, table=Table((), format)) if format else base

    def over(self, base: PipelineConfig, cwd: str | None = None) -> PipelineConfig:
        """Return `base`, whose paths are relative to `cwd`, overridden by what was given."""
        given: dict[str, Any] = {name: getattr(self, name) for name in OUTPUT_SETTINGS}
        if self.preprocessors is not None:
            specs = (p if isinstance(p, str) else None for p in self.preprocessors)
            given["preprocessors"] = tuple(specs)
        if self.must_mask and base.placeholder == NONE:
            base = replace(base, placeholder=DEFAULT_TEMPLATE)
        if self.names_table:
            as_lines = self.source_format == "lines" and self.suffix_format is not None
            base = replace(base, table=None, as_lines=as_lines)
        else:
            base, given["table"] = self.by_suffix(base) if self.must_mask else base, None
        if self.reference is not None:
            given["aligned_to"] = relative(absolute(self.reference), cwd or self.folder)
        config = replace(base, **{name: v for name, v in given.items() if v is not None})
        if not Template(config.placeholder).keyed:
            return replace(config, key_id=None)
        key = Key.find(self.key_file)  # Without one, a reader is served the recorded pseudonyms.
        return replace(config, key_id=key.id_for(config.placeholder)) if key else config

    def source(self, path: str) -> Source:
        return Source(path, self.encoding, self.errors or "strict", self.max_line_bytes, self.table)

    @cached_property
    def pipeline(self) -> ResolvedPipeline:
        """The pipeline to run, with defaults for whatever was not given.

        It is resolved once, so each job makes its own copy of the settings.
        """
        chosen = ("rules",) if self.preprocessors is None else self.preprocessors
        stages = [make_stage(preprocessor, self.folder) for preprocessor in chosen]
        config = self.config
        if config.table and not config.table.fields:
            whole = (s.instance.name for s in stages if isinstance(s.instance, FieldExtractor))
            config = replace(config, table=config.table._replace(also=tuple(dict.fromkeys(whole))))
        if config.table and config.table.format in ("jsonl", "parquet"):
            numbers = any_heading(ResolvedPipeline(stages, config, "").headings)
            config = replace(config, table=config.table._replace(numbers=numbers))
        if not Template(config.placeholder).keyed:
            return ResolvedPipeline(stages, config, self.folder)
        if not (key := Key.find(self.key_file)):
            advice = f"Give --key-file FILE, or set {KEY_VARIABLE}. {MAKE_A_KEY}"
            raise UsageError(f"the placeholder {config.placeholder} needs a key", advice)
        config = replace(config, key_id=key.id_for(config.placeholder))
        return ResolvedPipeline(stages, config, self.folder, key)


@dataclass(frozen=True)
class Policy:
    """What a job accepts of a side file, and what it may do if there is none that it accepts."""

    is_run: bool = False
    """Beside a named pipeline, what is not given is the default, and not what is recorded."""
    cached: bool = False
    """Never build. The source may be gone."""
    cache: bool = True
    """If false, no side file is read or kept."""
    force: bool = False
    """Build from nothing."""
    older_versions: bool = False
    """The results of a built-in's older version pass for fresh, as they do if `cached`."""
    as_is: bool = False
    """Take the side file whatever has become of the source or the pipeline, as `restore` must."""
    needs_ids: bool = False
    """A pipeline without an encoder is refused before line one."""
    check_blocks: bool = True
    """Look for damage before the first block is read, unless there could be no repair."""
    verify: bool = False
    """Read every byte, even of large files that seem untouched."""
    reads: bool = True
    """False for a job that only looks at side files, or removes them."""
    on_cluster: bool = False
    """Use the cluster that the settings name, if they do."""
    shows_progress: bool = False
    """Also while a side file is read. A build always shows it."""
    command: tuple[str, ...] = ()
    """The words that the user typed after `prep`, which advice repeats."""

    def __post_init__(self) -> None:
        if self.cached and (self.force or not self.cache):
            raise UsageError("--cached excludes --force and --no-cache", "Keep one of them.")

    def for_reference(self) -> "Policy":
        """Return the policy for the source that another is aligned to, which is needed whole."""
        return replace(self, cache=True, force=False, check_blocks=True, verify=False)


class WholePipeline(tuple[object, ...]):
    """Preprocessors that are not added to the configured ones: those to score, or to learn from."""


def as_preprocessors(given: Iterable[object] | object | None) -> tuple[object, ...] | None:
    """Return what the Python API takes, one spec or object or several, as a tuple."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return given if isinstance(given, tuple) else tuple(given)
    return None if given is None else (given,)


def check_choice(name: str, value: str | None, choices: Sequence[str | None]) -> None:
    if value not in choices:
        advice = f"Give one of {', '.join(filter(None, choices))}."
        raise UsageError(f"{name}={value!r} is not valid", advice)


def check_number(name: str, value: object, least: int = 1) -> None:
    """Raise unless a value is a whole number of at least `least`, or None for "not given"."""
    if value is not None and not (isinstance(value, SupportsIndex) and value.__index__() >= least):
        raise UsageError(f"{name}={value!r} is not valid", f"Give a whole number, {least} or more.")
