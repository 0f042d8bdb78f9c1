"""What a side file says of itself: its header, its stages' fingerprints, and its index."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import xxhash

from prep_cli.cache.container import from_map
from prep_cli.sources.source import Table
from prep_cli.stages.settings import OUTPUT_SETTINGS, PipelineConfig, ResolvedPipeline
from prep_cli.stages.stage import (
    KINDS,
    DependencyPath,
    FilterInfo,
    Stage,
    dependency_paths,
    with_former_defaults,
)
from prep_cli.system.dependencies import content_digest, describe_dependency
from preprocessors.breaks import BREAKS

Digester = Callable[[str], str | None]


@dataclass
class Fingerprint:
    """Everything that one preprocessor's cached results depend on, apart from the lines."""

    name: str
    key: str | None
    revision: str | None
    files: dict[DependencyPath, str | None] = field(default_factory=dict)
    """Code and data, with their digests. None is a file that was looked for and not found."""
    seconds: float = 0.0
    """What the spans cost. The costliest are kept after their extractor has left the pipeline."""
    kind: str | None = None
    """Known once it has been loaded, in this build or an earlier one."""
    ids: dict[str, int | None] = field(default_factory=dict)
    """An encoder's `pad_id`, `unknown_id`, `id_count` and, since format 2, `end_id`."""
    filter: FilterInfo | None = None
    score_key: str | None = None
    """A filter's key without its thresholds."""
    warning: str | None = None
    """What every user of its results is to be told."""

    def dump(self) -> dict[str, Any]:
        fields = dict(vars(self), files=[[*path, digest] for path, digest in self.files.items()])
        del fields["filter"], fields["score_key"]
        if self.filter:
            fields["filter"] = self.filter._asdict() | {"score_key": self.score_key}
        return fields

    @classmethod
    def load(cls, data: dict[str, Any]) -> "Fingerprint":
        files = {DependencyPath(*path): digest for *path, digest in data["files"]}
        loaded = from_map(cls, data, files=files)
        if info := data.get("filter"):
            loaded.filter, loaded.score_key = from_map(FilterInfo, info), info["score_key"]
        return loaded

    @property
    def breaks(self) -> bytes:
        """Where a table's rows are cut into the texts by which its results are cached."""
        if self.filter and self.filter.sees in ("pair", "fields"):
            return b""
        return KINDS[self.kind].breaks if self.kind else BREAKS

    def is_reusable_by(self, stage: Stage, digest_of: Digester) -> bool:
        """Tell whether these results are what `stage` would give. Scores outlast a threshold."""
        if self.filter and stage.key_without(self.filter.thresholds) == self.score_key:
            return not replace(self, key=stage.key).differences(stage, digest_of)
        return not self.differences(stage, digest_of)

    def differences(self, stage: Stage, digest_of: Digester, is_older: bool = False) -> list[str]:
        """Say why these results may not be what `stage`, or its older version, would give now."""
        if stage.key is None:
            return [f"the identity of {stage.name} cannot be established"]
        if stage.key != self.key and not is_older:
            return [f"the preprocessor was {self.key} and is now {stage.key}"]
        if (revision := stage.revision()) not in (None, self.revision):
            return [f"{stage.name} was {self.revision or 'unversioned'} and is now {revision}"]
        declared = (dependency_paths(stage, path)[0] for path in stage.declared_files())
        known = {dependency.locate(stage) for dependency in self.files}
        new = [] if is_older else [path for path in declared if path.locate(stage) not in known]
        files = dict.fromkeys(new) | self.files
        changes = []
        for dependency, then in files.items():
            path = dependency.locate(stage)
            if (now := digest_of(path)) != then and (dependency.primary or now is not None):
                change = "is gone" if now is None else "is new" if then is None else "has changed"
                what = describe_dependency(path)
                changes.append(f"{what}, which {stage.name} depends on, {change}")
        return list(dict.fromkeys(changes))

    @property
    def identity(self) -> tuple[str | None, ...]:
        """What decides the results, wherever the files lie."""
        return self.key, self.revision, *sorted(set(filter(None, self.files.values())))

    def agrees_with(self, other: "Fingerprint") -> bool:
        """Tell whether both can hold at once, so that their spans may share a column."""
        return (self.key, self.revision) == (other.key, other.revision) and all(
            self.files.get(dependency, digest) == digest
            for dependency, digest in other.files.items()
        )

    def absorb(self, other: "Fingerprint") -> None:
        self.revision, self.kind, self.ids = other.revision, other.kind, other.ids
        self.files |= other.files
        self.warning = self.warning or other.warning
        self.seconds = max(self.seconds, other.seconds)


def encoder_among(fingerprints: Iterable[Fingerprint]) -> Fingerprint | None:
    return next((found for found in fingerprints if found.kind == "encoder"), None)


def filters_among(fingerprints: Iterable[Fingerprint]) -> dict[str, int]:
    """Return the filters' stage numbers by name. A name's second use is as in `dedup#2`."""
    filters, uses = {}, Counter[str]()
    for number, stage in enumerate(fingerprints):
        if stage.filter:
            uses[stage.name] += 1
            filters[f"{stage.name}#{uses[stage.name]}".removesuffix("#1")] = number
    return filters


Inputs = dict[str, str | None]
"""The source, then the code and data files, each with its digest or None if it was absent."""

READER_VERSIONS = {"csv": 2, "tsv": 2, "parquet": 2}
"""Raised whenever a table's reader comes to give other rows for the same bytes."""

_PSEUDONYM_CHANGES = 2
"""Raised whenever a value gets another hash or stand-in. It adds to the reader's version."""

_REPEAT_CHANGES = 2
"""Likewise, raised whenever other repeats, or other values under headings, are masked."""


class Totals(NamedTuple):
    """The counts that a summary reports, for one block or for a whole side file."""

    entities: int = 0
    mismatched: int = 0
    """Lines whose placeholders are not those of the source that this one is aligned to."""
    tokens: int = 0
    unknown: int = 0
    dropped: tuple[int, ...] = ()
    """For each filter, the records that it is the first to drop, by their own scores alone."""

    @classmethod
    def sum(cls, parts: Iterable["Totals"]) -> "Totals":
        columns = zip_longest(*(part.dump() for part in (cls(), *parts)), fillvalue=0)
        return cls.load(list(map(sum, columns)))

    @classmethod
    def load(cls, counts: list[int]) -> "Totals":
        entities, mismatched, tokens, unknown, *dropped = counts
        return cls(entities, mismatched, tokens, unknown, tuple(dropped))

    def dump(self) -> list[int]:
        return [self.entities, self.mismatched, self.tokens, self.unknown, *self.dropped]


class BlockEntry(NamedTuple):
    """One block's entry in the index of a side file."""

    size: int
    checksum: int
    lines: int
    totals: Totals
    key: bytes
    """The digest of its original lines."""
    samples: bytes
    """Hashes of a few lines, by which an edited block finds the one that it came from."""
    masking: int
    """The checksum of its masked lines and entities, whatever later phases made of them."""

    @property
    def identity(self) -> tuple[bytes, int, tuple[int, ...]]:
        """What decides its placeholders, their values, and which records are kept."""
        return self.key, self.masking, self.totals.dropped

    def dump(self) -> list[Any]:
        totals = self.totals.dump()
        return [self.size, self.checksum, self.lines, totals, self.key, self.samples, self.masking]

    @classmethod
    def load(cls, data: Any) -> "BlockEntry":
        match data:
            case [size, checksum, lines, list(totals), bytes(key), bytes(samples), mask]:
                counts = size, checksum, lines, *totals
                if isinstance(mask, int) and all(type(n) is int and n >= 0 for n in counts):
                    return cls(size, checksum, lines, Totals.load(totals), key, samples, mask)
        raise ValueError("a block's entry is malformed")


class Alignment(NamedTuple):
    """The digests of the reference that an aligned source took its numbers from."""

    source_digest: str
    masking_digest: str

    @classmethod
    def to(cls, reference: "Manifest") -> "Alignment":
        checksums = ascii([block.masking for block in reference.blocks]).encode()
        return cls(reference.source_digest, xxhash.xxh3_128_hexdigest(checksums))


class History(NamedTuple):
    """What became of the values of the side files that this one has replaced."""

    earlier: dict[str, int] = {}  # noqa: RUF012 - it is never changed.
    """The `masking_digest` and the number of lines of each whose values this one has too."""
    changed_line: int | None = None
    """If a rebuild has ever changed a line's values, where the last one to do so began to."""


@dataclass(frozen=True)
class Header:
    """The start of a side file: the pipeline that made it."""

    config: PipelineConfig
    cwd: str
    """The folder that the specs' paths are relative to, itself relative to the side file."""
    part_of: tuple[str | None, ...] | None = None
    """If `prep fit` wrote it, the specs of the whole pipeline, which has yet to be run."""
    generation: int = 0
    """Counts a source's side files as they are written, in any format. 0 if it is not stored."""
    sides: tuple[str, ...] = ()
    """If it has filters, all the sources of its parallel corpus, relative to `cwd`."""
    store: str = "text"
    version: int = 2
    """That of the format. Up to 2, the map does not have it."""

    @property
    def is_veiled(self) -> bool:
        """Whether the hashes of its lines are stored through `veil`."""
        return self.store != "text" and self.version > 2

    def dump(self) -> dict[str, Any]:
        """Return its fields and those of its `config` as one map."""
        fields, table = vars(self).copy(), self.config.table
        return {**vars(fields.pop("config")), "table": table and table._asdict(), **fields}

    @classmethod
    def load(cls, data: dict[str, Any]) -> "Header":
        table = from_map(Table, data["table"]) if data.get("table") else None
        specs = data["preprocessors"]
        specs = tuple(specs if "version" in data else map(with_former_defaults, specs))
        config = from_map(PipelineConfig, data, table=table, preprocessors=specs)
        return from_map(cls, data, config=config)


@dataclass(frozen=True)
class Manifest:
    """The index at the end of a side file: what it was made from, and its blocks."""

    header: Header
    """Repeated here, so that damage at one end does not lose the pipeline."""
    source_size: int
    source_digest: str
    fingerprints: list[Fingerprint]
    """One for each preprocessor, in order, then those that are only carried along."""
    blocks: list[BlockEntry]
    alignment: Alignment | None = None
    warning: tuple[int, str] | None = None
    """A line and a message about the source, which every reader is to see."""
    missing: int = 0
    """How many of a table's fields are null or absent."""
    source_version: str | None = None
    """The ETag or other version of a source at a URL."""
    history: History = field(default_factory=History)
    has_older_reader: bool = False
    """Whether an older version of its table's reader, or of masking, made it."""

    @property
    def active(self) -> list[Fingerprint]:
        return self.fingerprints[: len(self.header.config.preprocessors)]

    @property
    def lines(self) -> int:
        return sum(block.lines for block in self.blocks)

    @property
    def totals(self) -> Totals:
        return Totals.sum(block.totals for block in self.blocks)

    @property
    def pipeline_digest(self) -> str:
        """A digest of all but the source that decides the records: code, data, options and key."""
        import json

        settings = (getattr(self.header.config, name) for name in (*OUTPUT_SETTINGS, "key_id"))
        facts = [*(stage.identity for stage in self.active), *settings]
        return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())

    @property
    def masking_digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(ascii([b.identity for b in self.blocks]).encode())

    @property
    def side_count(self) -> int:
        """How many aligned fields each record has, or 1."""
        table = self.header.config.table
        return len(table.fields) if table and table.aligned else 1

    @property
    def encoder(self) -> Fingerprint | None:
        return encoder_among(self.active)

    @property
    def filters(self) -> dict[str, int]:
        return filters_among(self.active)

    @property
    def similarities(self) -> dict[str, float]:
        """The filters that drop duplicates, each with the similarity that it asks for."""
        infos = ((name, self.active[number].filter) for name, number in self.filters.items())
        return {name: info.similarity for name, info in infos if info and info.similarity}

    @property
    def pad_id(self) -> int:
        return (self.encoder.ids["pad_id"] if self.encoder else None) or 0

    @property
    def known_lengths(self) -> dict[str, int]:
        """The lines, by `masking_digest`, of itself and each earlier one whose values it has."""
        return self.history.earlier | {self.masking_digest: self.lines}

    @property
    def identity(self) -> tuple[str, ...]:
        """What two side files share only if they have the same records."""
        return self.source_digest, self.pipeline_digest, self.masking_digest

    def inputs(self, source: str, pipeline: ResolvedPipeline) -> Inputs:
        inputs: Inputs = {source: self.source_digest}
        if pipeline.key and pipeline.key.path:
            inputs[pipeline.key.path] = content_digest(pipeline.key.path)
        if pipeline.reference and self.alignment:
            inputs[pipeline.reference] = self.alignment.source_digest
        for stage, fingerprint in zip(pipeline.stages, self.active, strict=True):
            files = fingerprint.files.items()
            inputs |= {path.locate(stage): digest for path, digest in files if path.primary}
        return inputs

    def dump(self) -> dict[str, Any]:
        version = {"version": self.source_version} if self.source_version else {}
        return {
            "pipeline": self.header.dump(),
            "source": {"size": self.source_size, "digest": self.source_digest} | version,
            # The format's name for fingerprints, as in the journal.
            "stamps": [fingerprint.dump() for fingerprint in self.fingerprints],
            "blocks": [block.dump() for block in self.blocks],
            "alignment": self.alignment,
            "warning": self.warning,
            "missing": self.missing,
            "history": self.history,
            "reader": _reader_version(self.header, self.fingerprints),
        }

    @classmethod
    def load(cls, data: dict[str, Any]) -> "Manifest":
        """Read what `dump` gave, or raise KeyError, TypeError or ValueError."""
        header, source = Header.load(data["pipeline"]), data["source"]
        if len(data["stamps"]) < len(header.config.preprocessors):
            raise ValueError("a fingerprint is missing")
        fingerprints = list(map(Fingerprint.load, data["stamps"]))
        return cls(
            header,
            source["size"],
            source["digest"],
            fingerprints,
            list(map(BlockEntry.load, data["blocks"])),
            alignment=data["alignment"] and Alignment(*data["alignment"]),
            warning=data.get("warning"),
            missing=data.get("missing", 0),
            source_version=source.get("version"),
            history=History(*data.get("history", ())),
            has_older_reader=data.get("reader", 1) < _reader_version(header, fingerprints),
        )


def _reader_version(header: Header, stages: list[Fingerprint]) -> int:
    table, is_keyed = header.config.table, bool(header.config.key_id)
    active = stages[: len(header.config.preprocessors)]
    may_repeat = any(stage.kind == "extractor" and stage.name != "rules" for stage in active)
    version = READER_VERSIONS.get(table.format, 1) if table else 1
    return version + is_keyed * _PSEUDONYM_CHANGES + may_repeat * _REPEAT_CHANGES
