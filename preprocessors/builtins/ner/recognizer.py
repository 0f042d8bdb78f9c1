"""From pieces to spans: windows and batches, the decoding of tags, and the inference loop."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from preprocessors.block import Integers
from preprocessors.builtins.ner.network import Floats, Network, one_blas_thread
from preprocessors.builtins.ner.tokenizer import RobertaTokenizer, WordPieces, WordPieceTokenizer
from preprocessors.contract import Span
from preprocessors.device import Array, to_host
from preprocessors.errors import PrepError, first_line
from preprocessors.helpers.arrays import ranges
from preprocessors.labels import check_known, check_usable, split_tags

SPECIAL_TOKENS = 2
"""[CLS] and [SEP], which enclose each window."""


class PackedBatch(NamedTuple):
    """Sequences concatenated without padding. The tokens at `rows` decide the tags of `pieces`."""

    ids: Integers
    lengths: Integers
    rows: Integers
    pieces: Integers


def cut_windows(bounds: Integers, window: int) -> Integers:
    """Return a row per window, shortest first: its start and end, and those of its core.

    Windows of one line overlap by a quarter or more, and split the overlap evenly. So each piece
    is in the core of exactly one window, with context on both sides.
    """
    size = window - SPECIAL_TOKENS
    lines = np.column_stack((bounds[:-1], bounds[1:]))
    lengths = np.diff(bounds)
    parts = [np.tile(lines[(lengths > 0) & (lengths <= size)], 2)]
    for start, end in lines[lengths > size]:
        starts = np.append(np.arange(start, end - size, size - size // 4), [end - size])
        cuts = np.concatenate(([start], (starts[:-1] + size + starts[1:]) // 2, [end]))
        parts.append(np.column_stack((starts, starts + size, cuts[:-1], cuts[1:])))
    windows = np.concatenate(parts)
    return windows[np.argsort(windows[:, 1] - windows[:, 0], kind="stable")]


def count_fitting(windows: Integers, budget: int) -> int:
    """Return how many of the first windows make the next batch: at least one."""
    tokens = np.cumsum(windows[:, 1] - windows[:, 0] + SPECIAL_TOKENS)
    # Even batches, since a small last one would read all the weights for little work.
    even = -(-tokens[-1] // -(-tokens[-1] // budget))
    count = min(np.searchsorted(tokens, even) + 1, np.searchsorted(tokens, budget, side="right"))
    return max(1, int(count))


def pack(windows: Integers, ids: Integers, cls_id: int, sep_id: int) -> PackedBatch:
    start, end, core_start, core_end = windows.T
    lengths = end - start + SPECIAL_TOKENS
    first_rows = np.cumsum(lengths) - lengths
    pieces = ranges(start - 1, lengths)
    tokens = ids.take(pieces, mode="clip")
    tokens[first_rows] = cls_id
    tokens[first_rows + lengths - 1] = sep_id
    in_core = (pieces >= np.repeat(core_start, lengths)) & (pieces < np.repeat(core_end, lengths))
    return PackedBatch(tokens, lengths, np.flatnonzero(in_core), pieces[in_core])


class TagReader:
    """A decoder of IO, IOB1, IOB2, BIOES, BMES and BILOU tags. A word has its first piece's tag."""

    def __init__(
        self, name: str, tags: Sequence[str], labels: Sequence[str] | None, min_score: float
    ) -> None:
        sides, self._labels = zip(*split_tags(tags), strict=True)
        known = sorted(set(self._labels) - {"O"})
        if {"B", "I"} <= set(tags):
            raise PrepError(
                f"{name}: the model's tags B and I have no label",
                "Name them under id2label in a copy of the model: B-NAME, I-NAME and so on.",
            )
        check_known(name, labels or (), known)
        check_usable(name, labels or known)
        self._min_score = min_score
        # What each tag means, by the tag's index.
        self._label_index = np.array([self._labels.index(label) for label in self._labels])
        self._wanted = np.isin(self._labels, labels or known)
        self._opens = np.isin(sides, ("B", "S", "U"))
        self._closes = np.isin(sides, ("E", "L", "S", "U"))

    def spans(self, pieces: WordPieces, logits: Floats) -> list[tuple[Span, ...]]:
        """Return each line's spans, given a row of `logits` per piece."""
        words = np.flatnonzero(pieces.starts_word)
        logits = logits[words]
        tags = logits.argmax(axis=1)
        lines = pieces.line[words]

        # Runs of words that belong together, be they entities or not.
        breaks = (np.diff(self._label_index[tags], prepend=-1) != 0) | (
            np.diff(lines, prepend=-1) != 0
        )
        breaks |= self._opens[tags] | np.roll(self._closes[tags], 1)
        runs = np.flatnonzero(breaks)
        sizes = np.diff(runs, append=len(words))
        kept = self._wanted[tags[runs]]
        if self._min_score:
            probabilities = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
            kept &= np.add.reduceat(probabilities, runs) / sizes >= self._min_score

        # A symbol may lie inside an entity, but is trimmed from its ends.
        plain = np.flatnonzero(~pieces.is_symbol[words])
        first, stop = np.searchsorted(plain, (runs, runs + sizes))
        kept &= first < stop
        runs, last_words = plain[first[kept]], plain[stop[kept] - 1]

        starts = pieces.start[words[runs]].tolist()
        ends = pieces.end[np.append(words, [len(pieces.ids)])[last_words + 1] - 1].tolist()
        labels = map(self._labels.__getitem__, tags[runs].tolist())
        spans = tuple(map(Span, starts, ends, labels))
        by_line = np.searchsorted(words[runs], pieces.bounds).tolist()
        return [spans[first:last] for first, last in pairwise(by_line)]


CPU_BATCH_TOKENS = 2048
GPU_BATCH_TOKENS = 65536
LINES_PER_ROUND = 1024


class PendingLines(NamedTuple):
    """Some lines, and their batches with logits that a GPU may still be computing."""

    pieces: WordPieces
    results: list[tuple[PackedBatch, Array]]


class Recognizer:
    """A tokenizer, a network and a tag reader, which together turn lines into spans.

    The steps are ordered so that a GPU computes while the host tokenizes.
    """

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
