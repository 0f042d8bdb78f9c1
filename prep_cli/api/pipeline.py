"""`Pipeline`: preprocessors for texts that are in no file."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from prep_cli.building.columns import Column
from prep_cli.building.finish import BlockTask, DirectCaller, StageCaller, finish_block
from prep_cli.building.plan import BlockResult, BuildPlan, finish_in_kernel, kernel_extractors
from prep_cli.cache.manifest import Fingerprint
from prep_cli.cache.records import Record, RecordBlock
from prep_cli.executors.executor import SerialStage
from prep_cli.sources.lines import text_blocks
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.loaded import LoadedStage
from prep_cli.stages.settings import Settings, as_preprocessors
from prep_cli.stages.stage import LineError, Stage
from prep_cli.system.dependencies import content_digest
from prep_cli.system.paths import absolute
from preprocessors.block import Block
from preprocessors.breaks import cut
from preprocessors.errors import PrepError, UsageError


class Pipeline:
    """Preprocessors that turn strings into records, with no file and no cache.

    A text may have many lines, as a table's field may. The stages are loaded on first use, and
    again in each process that gets a pickled copy.
    """

    def __init__(
        self,
        preprocessors: Sequence[object] | object | None = None,
        *,
        placeholder: str | None = None,
        key_file: str | os.PathLike[str] | None = None,
        device: Literal["auto", "cpu", "gpu"] = "auto",
    ) -> None:
        chosen = as_preprocessors(preprocessors)
        key_path = absolute(key_file) if key_file else None
        self._settings = Settings(chosen, placeholder, key_path, device=device, cwd=os.getcwd())
        pipeline = replace(self._settings).pipeline
        self._identity = [pipeline.config.key_id, *map(_identity, pipeline.stages)]
        """`datasets` caches by a function's pickle, so that must change with code, data or key."""
        self._loaded: _LoadedPipeline | None = None

    def __repr__(self) -> str:
        return f"Pipeline({self._settings.preprocessors!r})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    def mask(self, text: str) -> Record:
        """Return one text's record. For many, `mask_many` is far quicker."""
        return self._load().mask_if_plain(text) or self.mask_many([text])[0]

    def mask_many(self, texts: Iterable[str]) -> list[Record]:
        """Return a record for each text, in order."""
        if isinstance(texts, str):
            raise TypeError("mask_many takes many texts, not one string: use mask")
        loaded = self._load()
        return [record for block in text_blocks(texts) for record in loaded.process(block)]

    def _load(self) -> "_LoadedPipeline":
        if self._loaded is None or self._loaded.process_id != os.getpid():
            self._loaded = _LoadedPipeline(self._settings)
        return self._loaded


class _LoadedPipeline:
    """The stages, loaded for one process. A plugin that a spec names runs in a worker."""

    def __init__(self, settings: Settings) -> None:
        pipeline = settings.pipeline
        self.process_id = os.getpid()
        self._mutex = threading.Lock()
        self._in_kernel = [] if settings.device == "gpu" else kernel_extractors(pipeline)
        self._screening: list[int] = []
        self._fingerprints = []
        self._stages: dict[int, StageCaller] = {}
        for number, stage in enumerate(pipeline.stages):
            loaded = SerialStage(stage, settings.device)
            weakref.finalize(self, loaded.close)
            name, (info, _) = stage.name, loaded.call(LoadedStage.describe)
            if info.filter:
                message = f"{name} is a filter, and a Pipeline drops no text"
                raise UsageError(message, "Leave it out, or use a Corpus.")
            self._screening += [number] * info.screens
            self._fingerprints.append(Fingerprint(name, None, None, kind=info.kind, ids=info.ids))
            self._stages[number] = DirectCaller(loaded.call)
        self._plan = BuildPlan.of(self._fingerprints, pipeline, None, "text", streaming=True)

    def process(self, source: SourceBlock) -> Iterator[Record]:
        done = self._in_kernel and finish_in_kernel(source, self._plan, self._in_kernel)
        masked = (done or self._finish(source)).masked
        assert masked
        return RecordBlock(source.first_line, masked).records(0, source.line_count)

    def mask_if_plain(self, text: str) -> Record | None:
        """Return the record of one line in which the kernel finds nothing, as in most."""
        if not (self._in_kernel and type(text) is str and text.isprintable()):
            return None
        data = f"{text}\n".encode()
        for extractor in self._in_kernel:
            if extractor.extract_packed(data) != b"":
                return None
        return Record.blank(1, self._plan.placeholder, text)

    def _finish(self, source: SourceBlock) -> BlockResult:
        columns = [Column(fingerprint, source) for fingerprint in self._fingerprints]
        try:
            with self._mutex:
                for number in self._screening:
                    self._stages[number].call(LoadedStage.screen, Block(cut(source.data)))
                return finish_block(BlockTask(source, columns, self._stages), self._plan)
        except LineError as error:
            message = f"text {source.first_line + error.index}: {error.message}"
            raise PrepError(message, error.advice) from error.__cause__


def _identity(stage: Stage) -> tuple[str | None, ...]:
    files = stage.declared_files()
    if stage.plugin and stage.plugin.file:
        files.append(stage.plugin.file)
    return stage.key, stage.revision(), *map(content_digest, files)
