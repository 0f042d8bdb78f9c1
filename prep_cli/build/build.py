"""One pass from a source to its records, and to a side file if there is a draft of one."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from prep_cli.build.block import BuildPlan
from prep_cli.build.block_processor import BlockProcessor
from prep_cli.build.dependencies import DependencyTracker, InputChangedError
from prep_cli.build.errors import needs_ids, require_spans, unequal
from prep_cli.build.observer import Observer
from prep_cli.build.result_cache import ResultCache
from prep_cli.cache.fingerprint import Fingerprint, encoder_among
from prep_cli.cache.freshness import next_generation
from prep_cli.cache.journal import Journal
from prep_cli.cache.locations import locations
from prep_cli.cache.manifest import Alignment, Header, Inputs, Manifest, Totals
from prep_cli.cache.side_file import NumberedBlock, SideFile
from prep_cli.cache.writer import SideFileWriter
from prep_cli.executors.executor import Executor
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.masking.masked_block import needs_spans
from prep_cli.sources.source import size_of
from prep_cli.stages.loaded import StageInfo
from prep_cli.stages.settings import Pipeline, Settings
from prep_cli.system.paths import relative
from prep_cli.system.threads import ordered_map
from preprocessors.contract import PHASES
from preprocessors.errors import UsageError

_GPU_BLOCKS = 32
"""How many blocks are in flight when a GPU takes several at once."""


class Build:
    """The counts hold once `blocks` is exhausted."""

    def __init__(
        self,
        source: str,
        pipeline: Pipeline,
        settings: Settings,
        observer: Observer,
        writer: SideFileWriter | None,
        executor: Executor,
        reference: SideFile | None,
    ) -> None:
        self.lines = self.processed = 0
        self.totals = Totals()
        self.saved = False
        self.inputs: Inputs = {}
        self._source = source
        self._pipeline = pipeline
        self._settings = settings
        self._observer = observer
        self._writer = writer
        self._executor = executor
        self._reference = reference
        self._jobs = executor.cores(settings.jobs)
        self._reader = settings.reader(source)
        self._journal: Journal | None = None
        self._trackers: list[DependencyTracker] = []

    @property
    def gpu(self) -> str | None:
        return next((ready.gpu for ready in self._started() if ready.gpu), self._executor.gpu)

    @property
    def encoder(self) -> Fingerprint | None:
        return encoder_among(tracker.fingerprint for tracker in self._trackers)

    def blocks(self, old: Sequence[SideFile] | None, *, emit: bool) -> Generator[NumberedBlock]:
        """Run, reusing `old` and the journal unless it is None. Yields only if asked to `emit`."""
        folder = self._writer.location.folder if self._writer else "."
        header = Header(
            self._pipeline.config, relative(self._pipeline.cwd, folder), self._settings.part_of
        )
        if self._writer:
            generation = next_generation(locations(self._source, self._settings.side_file))
            header = replace(header, generation=generation)
            self._journal = self._writer.begin(self._source, header, resume=old is not None)
        self._reader.known = {
            entry.key for side_file in old or () for entry in side_file.manifest.blocks
        }
        entries = []
        try:
            with ExitStack() as stack:
                reuse = ResultCache(self._pipeline, old or (), self._journal)
                conveyor = self._start(reuse, emit, stack)
                done = ordered_map(conveyor.process, reuse.follow(self._reader), self._threads())
                for source, processed, block in stack.enter_context(closing(done)):
                    self.lines += source.line_count
                    self.processed += processed
                    self.totals = Totals.sum([self.totals, block.totals])
                    if self._writer and block.entry:
                        self._writer.add(block.frame)
                        entries.append(block.entry)
                    if block.masked and emit:
                        yield source.first_line, block.masked
            self._check_inputs()
        except InputChangedError:
            if self._writer:
                self._writer.drop_journal()
            raise
        finally:  # Also for a reader that has left early.
            for warning in self._reader.warnings():
                self._observer.note_once(warning, warning)
        reader = self._reader
        alignment = Alignment.to(self._reference.manifest) if self._reference else None
        manifest = Manifest(
            header, reader.size, reader.digest, reuse.fingerprints, entries, alignment
        )
        self.inputs = manifest.inputs(self._source, self._pipeline)
        for side_file in old or ():
            side_file.close()
        # Fitting leaves the whole pipeline's side file alone, unless it has new work to keep.
        if self._writer and (self.processed or not (emit and self._settings.part_of)):
            self.saved = self._writer.commit(manifest)

    def _start(self, reuse: ResultCache, emit: bool, stack: ExitStack) -> BlockProcessor:
        for number, stage in enumerate(self._pipeline.stages):
            lane = self._executor.lane(stage, self._settings.device, self._jobs)
            tracker = DependencyTracker(
                stage, reuse.fingerprints[number], stack.enter_context(lane)
            )
            self._trackers.append(tracker)
            # One that has run before is loaded only if a line needs it. Any other must show
            # what is wrong with it before line one.
            if number not in reuse.inherited:
                tracker.start()
        if self._settings.device == "gpu" and not self.gpu:
            self._executor.require_gpu()
        wanted = self._plan(emit)
        self._observer.begin(self._reader.name, size_of(self._source))
        stack.callback(self._observer.end)
        conveyor = BlockProcessor(
            self._reader.name,
            self._trackers,
            reuse,
            wanted,
            self._executor,
            self._observer,
            self._reference,
        )
        stack.callback(conveyor.stop)
        return conveyor

    def _started(self) -> list[StageInfo]:
        return [tracker.ready for tracker in self._trackers if tracker.ready]

    def _plan(self, emit: bool) -> BuildPlan:
        """Put the stages into their phases, now that each one's kind is known."""
        fingerprints = [tracker.fingerprint for tracker in self._trackers]
        extractors, plain, rewriters, encoders = (
            [number for number, fingerprint in enumerate(fingerprints) if fingerprint.kind == kind]
            for kind in PHASES
        )
        if plain and (others := [*plain[1:], *extractors, *rewriters]):
            raise UsageError(
                f"{fingerprints[plain[0]].name} does its own finding, masking and rewriting, "
                f"so it cannot run with {fingerprints[others[0]].name}",
                "Run it alone, or make it a prep_cli.Extractor or Rewriter.",
            )
        if encoders[1:]:
            first, second = (fingerprints[number].name for number in encoders[:2])
            raise UsageError(f"{first} and {second} both give ids", "Keep one of them.")
        if self._settings.needs_ids and not encoders:
            raise needs_ids(self._source)
        if self._reference:
            require_spans(self._reference.manifest, "--aligned")
            theirs = self._reference.manifest.header.config.placeholder
            if theirs != (ours := self._pipeline.config.placeholder):
                advice = "Give them the same --placeholder."
                raise UsageError(
                    f"aligned sources have the placeholders {theirs} and {ours}", advice
                )
            if plain:
                raise needs_spans("--aligned", fingerprints[plain[0]].name)
        later = [
            (number, fingerprints[number].kind or "") for number in (*plain, *rewriters, *encoders)
        ]
        format = self._writer.location.format if self._writer else None
        unknown_id = self.encoder.ids["unknown_id"] if self.encoder else None
        placeholder = self._pipeline.config.placeholder
        return BuildPlan(extractors, later, placeholder, format, emit, unknown_id)

    def _threads(self) -> int:
        """A block's thread mostly waits for whoever does the work, so there are more than cores."""
        together = any(ready.joins_blocks for ready in self._started())
        return max(self._jobs * CALLS_IN_FLIGHT, _GPU_BLOCKS if together else 0)

    def _check_inputs(self) -> None:
        for tracker in self._trackers:
            tracker.finish()
        reader = self._reader
        reader.check_unchanged()
        if self._reference and self._reference.manifest.lines != self.lines:
            first = self._settings.reference or ""
            raise unequal({first: self._reference.manifest.lines, reader.name: self.lines})
