"""The tagger's model, a linear-chain CRF over hashed features: its tags, algorithms and file.

The model file is a `.npz` of plain arrays. It holds no pickle, and is checked on loading.

- `about`: JSON with `format`, `version`, `labels`, and `training`, which says whose labels it had.
- `keys`, `widths`: each feature's 64-bit hash, and its number of rows in `weights`: one a position.
- `weights`: after five rows of zeros, a column for outside, then begin, inside, end and single for
  each label.
- `moves`: the score of each tag after each other.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, SpanColumns
from preprocessors.builtins.tagger.features import CONTEXT_FEATURES, WINDOW, WORD_FEATURES, Tokens
from preprocessors.device import Array, ArrayModule, to_host
from preprocessors.errors import PrepError
from preprocessors.helpers.arrays import Keys, KeyTable
from preprocessors.labels import LABEL

BEGIN, INSIDE, END, SINGLE = range(4)
"""The tags are BIOES: 0 for outside, where each line starts and ends, then these for each label."""

FORBIDDEN = -1e4
"""The score of an impossible tag or transition. It is finite, so that no sum becomes NaN."""

MAX_TOKENS = 256
"""A longer line is split into parts."""


def tag_count(labels: int) -> int:
    return 1 + 4 * labels


def penalties(labels: int) -> NDArray[np.float32]:
    """Return 0 for each pair of tags that can follow each other, and `FORBIDDEN` for the rest."""
    label, part = np.divmod(np.arange(tag_count(labels)) - 1, 4)
    continues = ((part == BEGIN) | (part == INSIDE))[:, None]
    follows = (part == INSIDE) | (part == END)
    allowed = np.where(continues, follows & (label[:, None] == label), ~follows)
    return np.where(allowed, 0, FORBIDDEN).astype(np.float32)


def to_tags(tokens: Tokens, spans: SpanColumns) -> Integers:
    """Return each token's tag. A span takes every token it touches; the earlier of two wins."""
    origin = tokens.origins[spans.line]
    firsts = np.searchsorted(tokens.ends, origin + spans.start, side="right")
    stops = np.searchsorted(tokens.starts, origin + spans.end)
    tags, reach = np.zeros(len(tokens), np.int32), 0
    for row in np.lexsort((-stops, firsts)).tolist():
        first, stop, base = firsts[row], stops[row], 1 + 4 * spans.label[row]
        if reach <= first < stop:
            tags[first:stop], reach = base + INSIDE, stop
            tags[first] = base + BEGIN
            tags[stop - 1] = base + (END if stop - first > 1 else SINGLE)
    return tags


def to_spans(tokens: Tokens, tags: Integers, labels: tuple[str, ...]) -> SpanColumns:
    tagged = np.flatnonzero(tags != 0)
    label, part = np.divmod(tags[tagged] - 1, 4)
    opens = (part == BEGIN) | (part == SINGLE)
    firsts, lasts = tagged[opens], tagged[(part == END) | (part == SINGLE)]
    line = np.searchsorted(tokens.firsts, firsts, side="right") - 1
    origin = tokens.origins[line]
    start, end = tokens.starts[firsts] - origin, tokens.ends[lasts] - origin
    return SpanColumns(line, start, end, label[opens], labels)


def split_long_lines(
    tokens: Tokens, entity_score: Callable[[slice], NDArray[Any]]
) -> tuple[Integers, Integers]:
    """Return the first token and the length of each line, with a long one cut into several.

    Each cut is before the token with the lowest `entity_score`, to avoid splitting an entity.
    """
    is_short = tokens.lengths <= MAX_TOKENS
    parts = []
    for first, length in zip(tokens.firsts[~is_short], tokens.lengths[~is_short], strict=True):
        stop = first + length
        while stop - first > MAX_TOKENS:
            least = MAX_TOKENS // 2
            size = least + entity_score(slice(first + least, first + MAX_TOKENS)).argmin()
            parts.append((first, size))
            first += size
        parts.append((first, stop - first))
    firsts, lengths = np.array(parts, np.int64).reshape(-1, 2).T
    is_short &= tokens.lengths > 0
    return np.append(tokens.firsts[is_short], firsts), np.append(tokens.lengths[is_short], lengths)


def padded_indices(firsts: Integers, lengths: Integers) -> Integers:
    """Return a column of token indices for each part. Each ends in at least one 0, a newline."""
    steps = np.arange(lengths.max() + 1)[:, None]
    return np.where(steps < lengths, firsts + steps, 0)


def viterbi(scores: Array, transitions: Array, xp: ArrayModule) -> Array:
    """Return the best tags, `[step, line]`, for scores `[step, tag, line]`, which it overwrites."""
    # Most transitions are forbidden: inside and end have two predecessors, the rest share theirs.
    tag = np.arange(len(transitions))
    part = (tag - 1) % 4
    is_following = (part == INSIDE) | (part == END)
    closed, opening = xp.asarray(tag[part >= END]), xp.asarray(tag[~is_following])
    following, begin = xp.asarray(tag[is_following]), xp.asarray((tag - part)[is_following])
    inside = begin + INSIDE
    across = transitions.take(closed, axis=0).take(opening, axis=1)[:, :, None]
    from_begin, from_inside = (
        transitions[begin, following][:, None],
        transitions[inside, following][:, None],
    )

    scores[0] += transitions[0][:, None]
    best = xp.empty_like(scores[0])
    for step in range(1, len(scores)):
        before = scores[step - 1]
        best[opening] = (before.take(closed, axis=0)[:, None] + across).max(axis=0)
        best[following] = xp.maximum(
            before.take(begin, axis=0) + from_begin, before.take(inside, axis=0) + from_inside
        )
        scores[step] += best
    # Only the chosen tag's predecessor is looked for, which is a fraction of the work.
    tags = xp.zeros((len(scores), scores.shape[2]), xp.int32)
    for step in range(len(scores) - 2, -1, -1):
        tags[step] = (scores[step] + transitions.take(tags[step + 1], axis=1)).argmax(axis=0)
    return tags


def forward_backward(
    scores: Array, transitions: Array, xp: ArrayModule
) -> tuple[Array, Array, Array]:
    """Return the summed log partition function, the marginals and the expected transition counts.

    `scores` and the marginals are `[step, line, tag]`.
    """
    peak = scores.max(axis=2, keepdims=True)
    odds, transition_odds = (
        xp.exp((scores - peak).astype(xp.float64)),
        xp.exp(transitions.astype(xp.float64)),
    )
    steps, lines, tags = scores.shape
    forward, scale = xp.zeros((steps + 1, lines, tags)), xp.empty((steps, lines, 1))
    forward[0, :, 0] = 1
    for step in range(steps):
        reached = (forward[step] @ transition_odds) * odds[step]
        scale[step] = reached.sum(axis=1, keepdims=True)
        forward[step + 1] = reached / scale[step]
    odds /= scale
    backward = xp.ones((steps, lines, tags))
    for step in range(steps - 1, 0, -1):
        backward[step - 1] = (odds[step] * backward[step]) @ transition_odds.T
    pairs = forward[:-1].reshape(-1, tags).T @ (odds * backward).reshape(-1, tags)
    total = xp.log(scale).sum() + peak.sum(dtype=xp.float64)
    return (
        total,
        (forward[1:] * backward).astype(xp.float32),
        (pairs * transition_odds).astype(xp.float32),
    )


BLANK_ROWS = 2 * WINDOW + 1
"""The first rows of the weights are zero, and stand for every key that training did not see."""

_CELLS_AT_ONCE = {"numpy": 1 << 19, "cupy": 1 << 24}
"""Lines times pairs of tags. On a CPU, what is worked on at once should fit its cache."""

_LINES_AT_ONCE = 128
"""With fewer, numpy would spend its time starting loops."""


@dataclass(frozen=True)
class Model:
    """A trained tagger: a row of weights for each feature key and position, and transitions."""

    labels: tuple[str, ...]
    keys: Keys
    widths: Integers
    """How many rows of `weights` each key has: one for each of its feature's positions."""
    weights: Array
    """The emission weights, `[row, tag]`."""
    transitions: Array
    """The transition scores, `[tag, next tag]`. Files store them as "moves"."""
    about: dict[str, Any] = field(default_factory=dict)
    xp: ArrayModule = np

    def on(self, xp: ArrayModule) -> "Model":
        weights, transitions = (
            xp.asarray(to_host(array)) for array in (self.weights, self.transitions)
        )
        return replace(self, weights=weights, transitions=transitions, xp=xp)

    @cached_property
    def table(self) -> KeyTable:
        """The table from a key to its first row of `weights`."""
        rows = BLANK_ROWS + np.cumsum(self.widths, dtype=np.int64) - self.widths
        return KeyTable(self.keys, rows, missing=0)

    def tag(self, tokens: Tokens) -> SpanColumns:
        xp, scores = self.xp, self._score(tokens)

        def entity_score(part: slice) -> Array:
            return to_host(scores[part, 1:].max(axis=1) - scores[part, 0])

        firsts, lengths = split_long_lines(tokens, entity_score)
        order, tags = np.argsort(lengths), np.zeros(len(tokens), np.int32)
        transitions = self.transitions + xp.asarray(penalties(len(self.labels)))
        size = max(_LINES_AT_ONCE, _CELLS_AT_ONCE[xp.__name__] // transitions.size)
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            indices = padded_indices(firsts[chosen], lengths[chosen])
            padded = xp.ascontiguousarray(
                scores.take(xp.asarray(indices), axis=0).transpose(0, 2, 1)
            )
            tags[indices] = to_host(viterbi(padded, transitions, xp))
        return to_spans(tokens, tags, self.labels)

    def _score(self, tokens: Tokens) -> Array:
        """Return `[token, tag]`. Token 0, which pads every line, can only be outside."""
        xp, terms = self.xp, self._terms(tokens)
        scores = xp.zeros((len(tokens), len(self.transitions)), xp.float32)
        inner, size = (
            scores[WINDOW:-WINDOW],
            1 + _CELLS_AT_ONCE[xp.__name__] // 8 // len(self.transitions),
        )
        for start in range(0, len(inner), size):
            chunk = inner[start : start + size]
            for table, rows, position in terms:
                chunk += table.take(rows[WINDOW + start + position :][: len(chunk)], axis=0)
        scores[0, 1:] = FORBIDDEN
        return scores

    def _terms(self, tokens: Tokens) -> list[tuple[Array, Array, int]]:
        """Return tables of scores, each with every token's row in it, and the position.

        A word's features are added up once, however often it occurs.
        """
        xp, weights = self.xp, self.weights
        by_word: dict[int, Array] = {}
        for keys, positions in zip(tokens.word_keys, WORD_FEATURES.values(), strict=True):
            rows = xp.asarray(self.table.find(keys))
            for row, position in enumerate(positions):
                by_word[position] = weights[row:].take(rows, axis=0) + by_word.get(position, 0)
        word_index = xp.asarray(tokens.word_index)
        terms = [(table, word_index, position) for position, table in by_word.items()]
        for keys, positions in zip(tokens.context_keys, CONTEXT_FEATURES.values(), strict=True):
            rows = xp.asarray(self.table.find(keys))
            terms += [(weights[row:], rows, position) for row, position in enumerate(positions)]
        return terms


FORMAT = "corpus-prep tagger"
VERSION = 1

_DTYPES = {"keys": "<u8", "widths": "u1", "weights": "<f2", "moves": "<f4"}
_UNREADABLE = (
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    MemoryError,
    RuntimeError,
    zlib.error,
    zipfile.BadZipFile,
)


def pack_arrays(about: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    """Return a `.npz` file, in which the array `about` holds JSON."""
    file = io.BytesIO()
    np.savez(file, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)
    return file.getvalue()


def unpack_arrays(path: str) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Read a file that `pack_arrays` made. Raises ValueError for any other."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                about = dict(json.loads(np.asarray(archive["about"]).tobytes()))
                return about, {
                    name: np.asarray(archive[name]) for name in archive if name != "about"
                }
        except (*_UNREADABLE, OSError) as error:
            raise ValueError(error) from error


def dump_model(model: Model) -> bytes:
    about = {"format": FORMAT, "version": VERSION, "labels": model.labels, "training": model.about}
    arrays = zip(_DTYPES, (model.keys, model.widths, model.weights, model.transitions), strict=True)
    return pack_arrays(
        about, {name: to_host(array).astype(_DTYPES[name]) for name, array in arrays}
    )


def read_model(path: str) -> Model:
    advice = "Name a file that `prep train` wrote."
    try:
        about, arrays = unpack_arrays(path)
        if about.get("format") != FORMAT:
            raise ValueError("it has another format")
        if about["version"] > VERSION:
            raise PrepError(
                f"{path}: a newer prep wrote it, in version {about['version']}", "Upgrade prep."
            )
        return _checked(about, arrays)
    except OSError as error:
        raise PrepError(f"tagger: {path}: cannot read: {error.strerror}", advice) from None
    except _UNREADABLE as error:
        raise PrepError(
            f"{path}: the file is truncated or not a tagger model ({error})", advice
        ) from None


def _checked(about: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Model:
    labels, tags = tuple(about["labels"]), tag_count(len(about["labels"]))
    if not all(map(LABEL.fullmatch, labels)):
        raise ValueError("a label is not valid")
    keys, widths = arrays["keys"], arrays["widths"]
    shapes = {
        "keys": (keys.size,),
        "widths": (keys.size,),
        "weights": (BLANK_ROWS + int(widths.sum()), tags),
        "moves": (tags, tags),
    }
    for name, shape in shapes.items():
        array = arrays[name]
        fits = (array.shape, array.dtype) == (shape, np.dtype(_DTYPES[name]))
        if not (fits and np.isfinite(array).all()):
            raise ValueError(f"its {name} do not fit")
    # With rows to spare, no key can reach past the end, whatever width the file gives it.
    weights = np.zeros((len(arrays["weights"]) + BLANK_ROWS, tags), np.float32)
    weights[:-BLANK_ROWS] = arrays["weights"]
    return Model(labels, keys, widths, weights, arrays["moves"], about["training"])
