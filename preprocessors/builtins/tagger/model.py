"""The tagger's model, which scores each token's tags and chooses the best, and its file.

A score is the sum of two parts: the network's, and the weights of the memorised features.

The model file is a `.npz` of plain arrays. It holds no pickle, and is checked on loading.

- `about`: JSON with `format`, `version`, `labels`, and `training`, which says whose labels it had.
- `keys`, `widths`: each feature's 64-bit hash, and its number of rows in `weights`: one a position.
- `weights`: after five rows of zeros, a column for outside, then begin, inside, end and single for
  each label.
- `moves`: the score of each tag after each other.
- `pieces`, `vectors`, and a matrix for each of `network.LAYERS`. Version 1 has no network.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers, Mask, SpanColumns
from preprocessors.builtins.tagger import crf
from preprocessors.builtins.tagger.features import CONTEXT_FEATURES, WINDOW, WORD_FEATURES, Tokens
from preprocessors.builtins.tagger.network import LAYERS, OFFSETS, Lexicon, WindowNetwork, windows
from preprocessors.device import Array, ArrayModule, to_host
from preprocessors.errors import PrepError
from preprocessors.helpers.arrays import Keys, KeyTable
from preprocessors.labels import LABEL

BLANK_ROWS = 2 * WINDOW + 1
"""The first rows of the weights are zero, and stand for every key that training did not see."""

_ROWS_AT_ONCE = {"numpy": 1 << 10, "cupy": 1 << 17}
"""Words, tokens or runs. On a CPU, what is worked on at once should fit its cache."""


@dataclass(frozen=True)
class Model:
    """A trained tagger: a network, weights for each memorised key and position, and transitions."""

    labels: tuple[str, ...]
    keys: Keys
    widths: Integers
    """How many rows of `weights` each key has: one for each of its feature's positions."""
    weights: Array
    """The emission weights, `[row, tag]`."""
    transitions: Array
    """The transition scores, `[tag, next tag]`. Files store them as "moves"."""
    network: WindowNetwork | None = None
    about: dict[str, Any] = field(default_factory=dict)
    xp: ArrayModule = np

    def on(self, xp: ArrayModule) -> "Model":
        """Return a copy of this model on a device. This one must be on the host."""
        network = self.network
        if network:
            layers = {name: xp.asarray(layer) for name, layer in network.weights.items()}
            network = replace(network, weights=layers)
        weights, transitions = xp.asarray(self.weights), xp.asarray(self.transitions)
        return replace(self, weights=weights, transitions=transitions, network=network, xp=xp)

    @cached_property
    def table(self) -> KeyTable:
        """The table from a key to its first row of `weights`."""
        rows = BLANK_ROWS + np.cumsum(self.widths, dtype=np.int64) - self.widths
        return KeyTable(self.keys, rows, missing=0)

    def tag(
        self,
        tokens: Tokens,
        labels: Sequence[str] | None = None,
        margin: float = 0,
        *,
        trim: bool = False,
    ) -> SpanColumns:
        """Return the entities with these labels. A token's tag must beat outside by `margin`.

        With `trim`, each entity starts and ends with a word that has only letters.
        """
        wanted = np.isin(self.labels, labels or self.labels)
        at, scores = self._score(tokens, wanted, trim)
        scores[:, 0] += margin
        if trim:
            tag = np.arange(len(self.transitions))
            edges = crf.FORBIDDEN * ((tag > 0) & ((tag - 1) % 4 != crf.INSIDE)).astype(np.float32)
            is_other = ~tokens.words.has_only_letters[tokens.word_index[at]]
            scores[self.xp.asarray(np.flatnonzero(is_other))] += self.xp.asarray(edges)
        tags = np.zeros(len(tokens), np.int32)
        tags[at] = self._decode(at, scores)
        spans = crf.to_spans(tokens, tags, self.labels)
        return spans[wanted[spans.label]]

    def _score(self, tokens: Tokens, wanted: Mask, trim: bool) -> tuple[Integers, Array]:
        """Return the tokens that may be in an entity, and their scores as `[token, tag]`."""
        if self.network:
            at, scores = self._score_by_network(self.network, tokens, wanted, trim)
        else:
            at = np.flatnonzero(~tokens.is_newline)
            scores = self.xp.zeros((len(at), len(self.transitions)), self.xp.float32)
        terms = self._memorised(tokens, at) if len(self.keys) else []
        for part in self._parts(len(at)):
            chunk = scores[part]
            for table, rows in terms:
                chunk += table.take(rows[part], axis=0)
        return at, scores

    def _parts(self, count: int) -> list[slice]:
        size = _ROWS_AT_ONCE[self.xp.__name__]
        return [slice(start, start + size) for start in range(0, count, size)]

    def _score_by_network(
        self, network: WindowNetwork, tokens: Tokens, wanted: Mask, trim: bool
    ) -> tuple[Integers, Array]:
        xp = self.xp
        inputs = xp.asarray(network.lexicon.inputs(tokens))
        words = xp.concatenate([network.words(inputs[i], xp) for i in self._parts(len(inputs))])
        # Most words are in no entity whatever their context, and so go no further.
        passes = (to_host(network.gate(words))[:, wanted] > 0).any(axis=1).take(tokens.word_index)
        passes &= ~tokens.is_newline
        if trim:  # A sign counts only with such a word within two tokens, before it and after.
            is_word = passes & tokens.words.has_only_letters.take(tokens.word_index)
            before, after = is_word[:-4] | is_word[1:-3], is_word[3:-1] | is_word[4:]
            passes[2:-2] &= is_word[2:-2] | (before & after)
        passes[1:-1] |= passes[:-2] & passes[2:]
        at = np.flatnonzero(passes & ~tokens.is_newline)
        lines = network.lines(words, tokens.word_index, tokens.firsts, tokens.lengths)
        lines = xp.asarray(lines.take(np.searchsorted(tokens.firsts, at, "right") - 1, axis=0))
        around = xp.asarray(windows(tokens, at))
        scores = xp.empty((len(at), len(self.transitions)), xp.float32)
        for part in self._parts(len(at)):
            seen = words.take(around[part], axis=0).reshape(len(lines[part]), -1)
            scores[part] = network.scores(network.context(seen, lines[part], xp))
        return at, scores

    def _memorised(self, tokens: Tokens, at: Integers) -> list[tuple[Array, Array]]:
        """Return tables of scores, each with the row of each of these tokens.

        A word's features are added up once, however often it occurs.
        """
        xp, weights = self.xp, self.weights
        by_word: dict[int, Array] = {}
        for keys, positions in zip(tokens.word_keys, WORD_FEATURES.values(), strict=True):
            rows = xp.asarray(self.table.find(keys))
            for row, position in enumerate(positions):
                by_word[position] = weights[row:].take(rows, axis=0) + by_word.get(position, 0)
        terms = [(table, tokens.word_index.take(at + step)) for step, table in by_word.items()]
        is_near = np.zeros(len(tokens), bool)
        is_near[at[:, None] + OFFSETS[1:-1]] = True
        near, place = np.flatnonzero(is_near), (np.cumsum(is_near) - 1).take(at)
        context_keys = tokens.context_keys(near)
        for keys, positions in zip(context_keys, CONTEXT_FEATURES.values(), strict=True):
            rows = self.table.find(keys)
            terms += [(weights[i:], rows.take(place + step)) for i, step in enumerate(positions)]
        return [(table, xp.asarray(rows)) for table, rows in terms]

    def _decode(self, at: Integers, scores: Array) -> Integers:
        """Return the best tags for these tokens. Each run of neighbours is between two outside."""
        xp = self.xp
        padding = np.full((1, len(self.transitions)), crf.FORBIDDEN, np.float32)
        padding[0, 0] = 0
        scores = xp.concatenate((xp.asarray(padding), scores))

        def entity_score(part: slice) -> Array:
            return to_host(scores[part, 1:].max(axis=1) - scores[part, 0])

        firsts: Integers = 1 + np.flatnonzero(np.diff(at, prepend=-2) != 1)
        lengths: Integers = np.diff(firsts, append=len(scores))
        firsts, lengths = crf.split_long_runs(firsts, lengths, entity_score)
        order, tags = np.argsort(lengths), np.zeros(len(scores), np.int32)
        transitions = self.transitions + xp.asarray(crf.penalties(len(self.labels)))
        for chosen in map(order.__getitem__, self._parts(len(order))):
            indices = crf.padded_indices(firsts[chosen], lengths[chosen])
            padded = scores.take(xp.asarray(indices), axis=0).transpose(0, 2, 1)
            tags[indices] = to_host(crf.viterbi(xp.ascontiguousarray(padded), transitions, xp))
        return tags[1:]


FORMAT = "corpus-prep tagger"
VERSION = 2

_DTYPES = {"keys": "<u8", "widths": "u1", "weights": "<f2", "moves": "<f4"}
_DTYPES |= {"pieces": "<u4", "vectors": "i1"} | dict.fromkeys(LAYERS, "<f2")
_UNREADABLE = (
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    MemoryError,
    RuntimeError,
    zlib.error,
    zipfile.BadZipFile,
)


def pack_arrays(
    about: Mapping[str, Any], arrays: Mapping[str, Any], *, compress: bool = False
) -> bytes:
    """Return a `.npz` file, in which the array `about` holds JSON."""
    file, save = io.BytesIO(), np.savez_compressed if compress else np.savez
    save(file, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)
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
    arrays = {"keys": model.keys, "widths": model.widths}
    arrays |= {
        "weights": model.weights[: BLANK_ROWS + int(model.widths.sum())],
        "moves": model.transitions,
    }
    if network := model.network:
        arrays |= {"pieces": network.lexicon.pieces, "vectors": network.lexicon.vectors}
        arrays |= network.weights
    stored = {name: to_host(array).astype(_DTYPES[name]) for name, array in arrays.items()}
    return pack_arrays(about, stored, compress=True)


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
    labels, tags = tuple(about["labels"]), crf.tag_count(len(about["labels"]))
    if not all(map(LABEL.fullmatch, labels)):
        raise ValueError("a label is not valid")
    keys, widths = arrays["keys"], arrays["widths"]
    shapes = {
        "keys": (keys.size,),
        "widths": (keys.size,),
        "weights": (BLANK_ROWS + int(widths.sum()), tags),
        "moves": (tags, tags),
    }
    network = None
    if "pieces" in arrays:
        lexicon = Lexicon(arrays["pieces"], arrays["vectors"])
        network = WindowNetwork(lexicon, {name: arrays[name].astype(np.float32) for name in LAYERS})
        word, context = len(arrays["gate"]), len(arrays["output"])
        shapes |= {
            "pieces": (lexicon.pieces.size,),
            "vectors": (lexicon.pieces.size + 1, *lexicon.vectors.shape[-1:]),
            "word": (lexicon.width, word),
            "gate": (word, len(labels)),
            "line": (min(word, len(arrays["line"])) // 4 * 4, context),
            "context": (len(OFFSETS) * word, context),
            "output": (context, tags),
        }
    for name, shape in shapes.items():
        array = arrays[name]
        fits = (array.shape, array.dtype) == (shape, np.dtype(_DTYPES[name]))
        if not (fits and np.isfinite(array).all()):
            raise ValueError(f"its {name} do not fit")
    # With rows to spare, no key can reach past the end, whatever width the file gives it.
    weights = np.zeros((len(arrays["weights"]) + BLANK_ROWS, tags), np.float32)
    weights[:-BLANK_ROWS] = arrays["weights"]
    return Model(labels, keys, widths, weights, arrays["moves"], network, about["training"])
