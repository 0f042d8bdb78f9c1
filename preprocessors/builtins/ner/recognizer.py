"""The inference loop, ordered so that a GPU computes while the host tokenizes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from preprocessors.builtins.ner.batches import PackedBatch, count_fitting, cut_windows, pack
from preprocessors.builtins.ner.blas import one_blas_thread
from preprocessors.builtins.ner.line_tokenizer import RobertaTokenizer
from preprocessors.builtins.ner.network import Network
from preprocessors.builtins.ner.tags import TagReader
from preprocessors.builtins.ner.tokenizer import WordPieces, WordPieceTokenizer
from preprocessors.builtins.ner.weights import Floats
from preprocessors.contract import Span
from preprocessors.device import Array, to_host
from preprocessors.errors import PrepError, first_line

CPU_BATCH_TOKENS = 2048
GPU_BATCH_TOKENS = 65536
LINES_PER_ROUND = 1024


class PendingLines(NamedTuple):
    """Some lines, and their batches with logits that a GPU may still be computing."""

    pieces: WordPieces
    results: list[tuple[PackedBatch, Array]]


class Recognizer:
    """A tokenizer, a network and a tag reader, which together turn lines into spans."""

    def __init__(
        self,
        tokenizer: WordPieceTokenizer | RobertaTokenizer,
        network: Network,
        tags: TagReader,
        window: int,
        batch_tokens: int | None,
    ) -> None:
        self.tokenizer = tokenizer
        self.network = network
        self.tags = tags
        self.window = min(window, network.architecture.window)
        default = CPU_BATCH_TOKENS if network.xp is np else GPU_BATCH_TOKENS
        self.batch_tokens = batch_tokens or default

    def compile_kernels(self) -> None:
        """Run an empty line through the GPU, since CuPy compiles a kernel at its first launch."""
        ids = np.array([self.tokenizer.cls_id, self.tokenizer.sep_id])
        try:
            to_host(self.network.logits(ids, np.array([len(ids)])))
        except Exception as error:  # NVRTC, the driver and cuBLAS raise different types.
            reason = first_line(error) or type(error).__name__
            raise PrepError(
                f"ner cannot run its kernels on this GPU ({reason})",
                "Pass --device cpu. `prep doctor --gpu` checks the installation.",
            ) from error

    def find(self, texts: Sequence[str]) -> list[tuple[Span, ...]]:
        spans: list[tuple[Span, ...]] = []
        running = None
        with one_blas_thread():
            for first in range(0, len(texts), LINES_PER_ROUND):
                pieces = self.tokenizer.split(texts[first : first + LINES_PER_ROUND])
                # A download waits for all that is queued, so it comes before the next launch.
                finished = running and (running.pieces, self._collect(running))
                running = PendingLines(pieces, list(self._launch(pieces)))
                if finished:
                    spans += self.tags.spans(*finished)
        if running:
            spans += self.tags.spans(running.pieces, self._collect(running))
        return spans

    def _launch(self, pieces: WordPieces) -> Iterator[tuple[PackedBatch, Array]]:
        windows = cut_windows(pieces.bounds, self.window)
        while len(windows):
            count = count_fitting(windows, self.batch_tokens)
            batch = pack(windows[:count], pieces.ids, self.tokenizer.cls_id, self.tokenizer.sep_id)
            try:
                yield batch, self.network.logits(batch.ids, batch.lengths)
                windows = windows[count:]
            except MemoryError:  # CuPy's OutOfMemoryError is one.
                if count == 1:
                    raise PrepError(
                        f"ner ran out of memory on one line of {len(batch.ids)} tokens",
                        "Free some memory, or pass --device cpu if the GPU ran out.",
                    ) from None
                self.batch_tokens = len(batch.ids) // 2

    def _collect(self, running: PendingLines) -> Floats:
        """Wait for the logits, and return a row per piece."""
        shape = len(running.pieces.ids), len(self.network.architecture.tags)
        logits = np.empty(shape, np.float32)
        for batch, result in running.results:
            logits[batch.pieces] = to_host(result)[batch.rows]
        # NaN would read as the first tag, and so leave names unmasked silently.
        if not np.isfinite(logits).all():
            raise PrepError(
                "ner: the model's scores are not finite numbers",
                "If dtype is float16, leave it out. Otherwise the weights are damaged.",
            )
        return logits
