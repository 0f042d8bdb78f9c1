"""From pieces to spans: windows and batches, the decoding of tags, and the inference loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from preprocessors.block import Integers
from preprocessors.builtins.ner.network import Floats, Network
from preprocessors.builtins.ner.tokenizer import (
    LineTokenizer,
    WordPieces,
    WordPieceTokenizer,
    known_scripts,
)
from preprocessors.contract import Span
from preprocessors.device import Array, to_host
from preprocessors.errors import PrepError, first_line
from preprocessors.helpers.arrays import ranges
from preprocessors.labels import check_known, check_usable, split_tags

if TYPE_CHECKING:
    from preprocessors.builtins.ner.torch_model import TorchModel

SPECIAL_TOKENS = 2
"""How many a batch allows for around each window: most models have [CLS] and [SEP]."""

LINES_PER_ROUND = 1024


def cut_windows(bounds: Integers, size: int) -> Integers:
    """Return a row per window of up to `size` pieces, shortest first: its bounds and its core's.

    Windows of one line overlap by a quarter or more, and split the overlap evenly. So each piece
    is in the core of exactly one window, with context on both sides.
    """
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
        self.count = len(tags)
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
        lines = np.searchsorted(pieces.bounds, words, side="right")

        # Runs of words that belong together, be they entities or not.
        breaks = np.diff(self._label_index[tags], prepend=-1) != 0
        breaks |= np.diff(lines, prepend=-1) != 0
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


class PendingLogits(NamedTuple):
    """Logits that a GPU may still be computing. Those at `rows` decide the tags of `pieces`."""

    logits: Array
    rows: Integers
    pieces: Integers


@dataclass
class Recognizer:
    """A tokenizer, a network and a tag reader, which together turn lines into spans.

    The steps are ordered so that a GPU computes while the host tokenizes.
    """

    tokenizer: WordPieceTokenizer | LineTokenizer
    network: "Network | TorchModel"
    tags: TagReader
    window: int
    batch_tokens: int

    @cached_property
    def scripts(self) -> set[str]:
        return known_scripts(self.tokenizer.native)

    def compile_kernels(self) -> None:
        """Run an empty line through the GPU, since CuPy compiles a kernel at its first launch."""
        ids = np.array(self.tokenizer.before + self.tokenizer.after)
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
        pieces, batches = self.tokenizer.split([]), list[PendingLogits]()
        for first in range(0, len(texts), LINES_PER_ROUND):
            following = self.tokenizer.split(texts[first : first + LINES_PER_ROUND])
            # A download waits for all that is queued, so it comes before the next launch.
            logits = self._collect(pieces, batches)
            batches = list(self._launch(following))
            spans += self.tags.spans(pieces, logits)
            pieces = following
        return spans + self.tags.spans(pieces, self._collect(pieces, batches))

    def _launch(self, pieces: WordPieces) -> Iterator[PendingLogits]:
        before, after = self.tokenizer.before, self.tokenizer.after
        windows = cut_windows(pieces.bounds, self.window - len(before + after))
        while len(windows):
            count = count_fitting(windows, self.batch_tokens)
            start, end, core_start, core_end = windows[:count].T
            # The windows lie end to end, and the special tokens replace the pieces around each.
            lengths = end - start + len(before + after)
            at, stops = ranges(start - len(before), lengths), np.cumsum(lengths)
            ids = pieces.ids.take(at, mode="clip")
            ids[(stops - lengths)[:, None] + np.arange(len(before))] = before
            ids[stops[:, None] + np.arange(-len(after), 0)] = after
            in_core = (at >= np.repeat(core_start, lengths)) & (at < np.repeat(core_end, lengths))
            try:
                yield PendingLogits(
                    self.network.logits(ids, lengths), np.flatnonzero(in_core), at[in_core]
                )
                windows = windows[count:]
            except MemoryError:  # CuPy's OutOfMemoryError is one.
                if count == 1:
                    raise PrepError(
                        f"the model ran out of memory on one line of {len(ids)} tokens",
                        "Free some memory, or pass --device cpu if the GPU ran out.",
                    ) from None
                self.batch_tokens = len(ids) // 2

    def _collect(self, pieces: WordPieces, batches: list[PendingLogits]) -> Floats:
        """Wait for the logits, and return a row per piece."""
        logits = np.empty((len(pieces.ids), self.tags.count), np.float32)
        for batch in batches:
            logits[batch.pieces] = to_host(batch.logits)[batch.rows]
        # NaN would read as the first tag, and so leave names unmasked silently.
        if not np.isfinite(logits).all():
            raise PrepError(
                "the model's scores are not finite numbers",
                "If dtype is float16, leave it out. Otherwise the weights are damaged.",
            )
        return logits
