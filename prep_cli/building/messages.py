"""What the library reports to its caller: progress, summaries, and errors about side files."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from prep_cli.cache.freshness import CacheStatus, recorded_cwd, recorded_reference
from prep_cli.cache.manifest import Manifest, Totals
from prep_cli.masking.masked_block import MaskedBlock, needs_spans
from prep_cli.masking.placeholders import KEY_VARIABLE, Template
from prep_cli.stages.settings import OUTPUT_SETTINGS, PipelineConfig, Settings
from prep_cli.system.paths import absolute, relative, shortest
from preprocessors.errors import NotCachedError, PrepError, UsageError


@dataclass(frozen=True)
class Summary:
    """The result of a run on one source."""

    source: str
    side_file: str | None
    lines: int
    """Its records, which for a table are rows."""
    processed: int
    """Lines handed to any preprocessor."""
    seconds: float
    rebuilt: bool
    device: str
    """The GPU's name, or "cpu"."""
    entities: int = 0
    mismatched: int | None = None
    """For a later source of a parallel corpus, the lines whose placeholders are not the first's."""
    tokens: int | None = None
    """How many ids the encoder gave, if there is one."""
    unknown: int | None = None
    """How many of those are its id for the unknown, if it has one."""
    workers: int | None = None
    """The number of Dask workers, if a cluster did the work."""
    missing: int | None = None
    """For a table, how many fields were null or absent, and passed through."""
    dropped: Mapping[str, int] | None = field(default_factory=dict, hash=False)
    """How many records each filter drops. None if that depends on a source that has failed."""

    @property
    def kept(self) -> int | None:
        """How many records no filter drops."""
        return None if self.dropped is None else self.lines - sum(self.dropped.values())

    @classmethod
    def sum(cls, parts: Sequence["Summary"], source: str, seconds: float) -> "Summary":
        """Return the summary of several sources as one."""

        def total(name: str) -> Any:
            counts = [count for part in parts if (count := getattr(part, name)) is not None]
            return sum(counts) if counts else None

        counts = "lines", "processed", "entities", "mismatched", "tokens", "unknown", "missing"
        return cls(
            source=source,
            side_file=None,
            seconds=seconds,
            rebuilt=any(part.rebuilt for part in parts),
            device=next((part.device for part in parts if part.device != "cpu"), "cpu"),
            workers=max((part.workers for part in parts if part.workers), default=None),
            dropped=sum_dropped(part.dropped for part in parts),
            **{name: total(name) for name in counts},
        )

    def with_totals(self, totals: Totals, manifest: Manifest) -> "Summary":
        """Return it with those of the totals that apply to the pipeline."""
        encoder = manifest.encoder
        has_unknown = encoder and encoder.ids.get("unknown_id") is not None
        return replace(
            self,
            entities=totals.entities,
            mismatched=totals.mismatched if manifest.alignment or manifest.side_count > 1 else None,
            missing=manifest.missing if manifest.header.config.table else None,
            tokens=totals.tokens if encoder else None,
            unknown=totals.unknown if has_unknown else None,
            dropped=manifest.count_dropped(totals),
        )


def sum_dropped(parts: Iterable[Mapping[str, int] | None]) -> dict[str, int]:
    total = Counter[str]()
    for part in parts:
        total.update(part)
    return dict(total)


class Observer:
    """The receiver of notes and progress. This base class ignores them."""

    def note(self, message: str) -> None:
        """Receive a message that the user should see."""

    def note_once(self, message: str, topic: str | None = None) -> None:
        """Pass on a note, unless there has been the same one, or one on the same topic."""
        if (topic := topic or message) not in self._topics:
            self._topics.add(topic)
            self.note(message)

    @cached_property
    def _topics(self) -> set[str]:
        return set()

    def detail(self, message: str) -> None:
        """Receive a message that only `--verbose` shows."""

    def stdout(self, sources: Sequence[str]) -> Callable[[bytes], object]:
        """Return what writes these sources' records to the standard output."""
        return sys.stdout.buffer.write

    def prepare(self) -> None:
        """Get ready for a build. It is called before numpy is imported."""

    @contextmanager
    def spanning(self, sources: int, size: int) -> Iterator[None]:
        """Count the builds in this context as one piece of work. They may overlap."""
        yield

    def begin(self, name: str, size: int | None) -> None:
        """Start the progress of a source of this many bytes."""

    def advance(self, size: float) -> None:
        """Add this many bytes to the progress. It is called from any thread."""

    def summarise(self, summary: Summary) -> None:
        """Receive the summary of a run that was one step of a longer job."""

    def end(self) -> None:
        """End the progress, whether the work has finished or failed."""


def needs_ids(source: str) -> UsageError:
    return UsageError(
        f"{source} has no ids, as its pipeline has no encoder",
        "Add one, such as 'vocab state=vocab.json' after `prep fit`, or 'tokenizer model=NAME'.",
    )


def needs_text(what: str) -> UsageError:
    return UsageError(
        f"--store spans keeps no text, and {what}",
        "Leave that out, or give --store text.",
    )


def require_spans(manifest: Manifest, purpose: str) -> None:
    for fingerprint in manifest.active:
        if fingerprint.kind == "plain":
            raise needs_spans(purpose, fingerprint.name)


def with_spans(purpose: str, first_line: int, block: MaskedBlock) -> tuple[int, MaskedBlock]:
    """Pass a block on, unless its entities come from a plain `preprocess`."""
    if "plain" in block.outputs:
        raise needs_spans(purpose)
    return first_line, block


def line_counts_differ(counts: dict[str, int]) -> PrepError:
    listing = ", and ".join(f"{name} has {count:,}" for name, count in counts.items())
    advice = "Line N of each must go with line N of the other: find where one was lost or split."
    return PrepError(f"the numbers of lines differ: {listing}", advice)


def wanted_config(status: CacheStatus, settings: Settings) -> PipelineConfig:
    """Return the pipeline that a reading command asks for: its flags over the recorded one."""
    if not (header := status.header):
        return settings.over(PipelineConfig())
    first = recorded_reference(status.location, header)
    base = header.config if settings.preprocessors is None else PipelineConfig()
    return settings.over(replace(base, aligned_to=first and relative(first, settings.folder)))


def not_replaceable(
    source: str, status: CacheStatus, settings: Settings, kind: type[PrepError] = PrepError
) -> PrepError:
    """Return the error for a file that is where the side file belongs, and is not prep's."""
    remedy = "Upgrade prep" if status.state == "newer" else "Move it away"
    advice = f"{remedy}, or replace it. {how_to_refresh(source, status, settings, force=True)}"
    return kind(f"{status.location.path}: {status.reasons[0]}", advice)


def not_fresh(source: str, status: CacheStatus, settings: Settings) -> PrepError:
    """Return the error for a reader that may not rebuild the side file."""
    if not status.is_ours:
        return not_replaceable(source, status, settings, NotCachedError)
    advice = how_to_refresh(source, status, settings, force=status.state == "fresh")
    if status.state == "missing":
        which = f" in the format {status.location.format}" if status.header else ""
        return NotCachedError(f"{source} has no side file{which}", advice)
    if status.state == "fresh":
        return NotCachedError(f"{source}: only `prep run` runs a recorded pipeline", advice)
    reasons = "; ".join(status.reasons)
    if status.state == "stale":
        return NotCachedError(f"{status.location.path} is stale: {reasons}", advice)
    return NotCachedError(f"{status.location.path}: {reasons}", advice)


def how_to_refresh(source: str, status: CacheStatus, settings: Settings, *, force: bool) -> str:
    """Return advice with the `prep run` command that makes the side file fresh."""
    config, default = wanted_config(status, settings), PipelineConfig()
    specs = [spec for spec in config.preprocessors if spec is not None]
    if len(specs) < len(config.preprocessors) or not specs:
        return "Its pipeline came from Python: call Corpus.run() there."

    prefix, side_file, cwd = "", settings.side_file, settings.folder
    if status.header and settings.preprocessors is None:
        cwd = recorded_cwd(status.location, status.header)
    first = config.aligned_to and absolute(config.aligned_to, settings.folder)
    sources = [shortest(first), source] if first else [source]
    has_paths = any(":" in spec or "=" in spec for spec in specs)
    if has_paths and cwd != os.getcwd() and os.path.isdir(cwd):
        prefix = f"cd {shlex.quote(relative(cwd, os.getcwd()))} && "
        sources = [relative(path, cwd) for path in sources]
        side_file = side_file and relative(side_file, cwd)

    words = ["prep", "run", *sources, *(["--aligned"] if first else [])]
    if config.preprocessors != default.preprocessors:
        words += [word for spec in specs for word in ("-p", spec)]
    for setting in OUTPUT_SETTINGS:
        if getattr(config, setting) != getattr(default, setting):
            words += config.flags(setting)
    if Template(config.placeholder).keyed and not os.environ.get(KEY_VARIABLE):
        key_file = settings.key_file and relative(settings.key_file, cwd if prefix else os.getcwd())
        words += ["--key-file", key_file or "KEY"]
    if settings.store:
        words += ["--store", settings.store]
    if side_file:
        words += ["--side-file", side_file]
    elif cache_dir := settings.cache_dir:
        words += ["--cache-dir", absolute(cache_dir) if prefix else cache_dir]
    if status.location.format != "msgpack":
        words += ["--format", status.location.format]
    if force:
        words.append("--force")
    return f"Run: {prefix}{shlex.join(words)}"
