"""py3langid's naive Bayes model, run on many texts at once.

An automaton over bytes finds each text's n-grams. A text gets the probabilities that py3langid's
own `rank` gives, and they do not depend on the other texts.
"""

import lzma
import math
import unicodedata
from collections.abc import Sequence
from functools import cache, partial
from io import BytesIO
from itertools import chain
from typing import Any

import numpy as np
import py3langid
from numpy.typing import NDArray
from py3langid.langid import MODEL_DIR, MODEL_FILE

from preprocessors.helpers.user_cache import cached_arrays

Probabilities = NDArray[np.float32]
"""`[text, language]`, in the order of the identifier's `codes`."""

PIECE_LENGTH = 400
MAX_PIECES = 16
_MANY_PIECES = 5
_SURE = 0.99
_READ_FIRST, _READ_LATER = (0, 2, 3, 5, 7, 9, 11, 13, 15), (1, 4, 6, 8, 10, 12, 14)
"""No two neighbours are left for later, and two languages that take turns are both seen."""

_PADDING = 16
"""Pieces are padded to a multiple of this, and those of one length are scored together."""
_BYTES_AT_ONCE = 1 << 10
"""Their rows of weights should fit the processor's cache."""

_ARRAYS = "nextmove", "nextmove_row", "out_feat", "ptc", "pc", "classes"


def _unpack() -> dict[str, Any]:
    model = dict(np.load(BytesIO(lzma.decompress((MODEL_DIR / MODEL_FILE).read_bytes()))))
    return model | {"ptc": model["ptc"].astype(np.float32)}


class Identifier:
    """The arrays of the model. Feature 0 stands for no n-gram."""

    def __init__(self, codes: tuple[str, ...]) -> None:
        model = cached_arrays(f"py3langid-{py3langid.__version__}-float32", _ARRAYS, _unpack)
        self._transitions = model["nextmove"]
        self._rows = model["nextmove_row"].astype(np.intp) * 256
        self._features = model["out_feat"] + 1
        self._weights, self._priors = model["ptc"], model["pc"]
        # A language with two scripts has a class for each.
        self._languages = np.equal.outer(model["classes"], codes).astype(np.float32)

    def identify(self, texts: Sequence[str]) -> Probabilities:
        """Give a long text the mean over its pieces, which is about each language's share.

        If about half of many pieces are surely in one language, the others are left unread.
        """
        pieces = list(map(_pieces, map(_single_spaced, texts)))
        firsts = [_at(own, _READ_FIRST) if len(own) >= _MANY_PIECES else own for own in pieces]
        sums, counts = self._sums(firsts), np.fromiter(map(len, firsts), np.float32)
        unsure = np.flatnonzero(sums.max(axis=1) < _SURE * counts).tolist()
        if rows := [n for n in unsure if len(pieces[n]) >= _MANY_PIECES]:
            sums[rows] += self._sums([_at(pieces[n], _READ_LATER) for n in rows])
            counts[rows] = [len(pieces[n]) for n in rows]
        sums /= counts[:, None]
        return sums

    def _sums(self, groups: Sequence[Sequence[str]]) -> Probabilities:
        """Return the sum of the probabilities of each group's pieces."""
        # Piece by piece, since each of these steps is far quicker for ASCII.
        lower = map(partial(unicodedata.normalize, "NFC"), map(str.lower, chain(*groups)))
        found = self._rank([piece.encode("utf-8", "surrogatepass") for piece in lower])
        counts = np.fromiter(map(len, groups), np.intp, len(groups))
        firsts = np.cumsum(counts) - counts
        sums: Probabilities = found[firsts]
        for place in range(1, counts.max()):
            sums[counts > place] += found[firsts[counts > place] + place]
        return sums

    def _rank(self, pieces: list[bytes]) -> Probabilities:
        sizes = np.fromiter(map(len, pieces), np.intp, len(pieces))
        order = np.argsort(-sizes)
        data = np.frombuffer(b"".join(pieces), np.uint8)
        starts, sizes = (np.cumsum(sizes) - sizes)[order], sizes[order]
        widths = (sizes // _PADDING + 1) * _PADDING
        places = np.cumsum(widths) - widths

        # The longest pieces come first, so those that have a byte at each offset are a prefix.
        features, states = np.zeros(widths.sum(), np.int32), np.zeros(len(sizes), np.intp)
        for offset, count in enumerate(np.searchsorted(-sizes, -np.arange(sizes[0])).tolist()):
            moves = self._rows.take(states[:count]) + data[offset:].take(starts[:count])
            states = self._transitions.take(moves)
            features[offset:][places[:count]] = self._features.take(states)

        scores = np.empty((len(sizes), len(self._priors)), np.float32)
        for width, first, count in zip(*np.unique(widths, True, return_counts=True), strict=True):
            rows = features[places[first] :][: count * width].reshape(count, width)
            scores[first : first + count] = self._score(rows)
        scores /= np.sqrt(sizes.clip(1), dtype=np.float32)[:, None]
        scores -= scores.max(axis=1, keepdims=True)
        odds = np.exp(scores.clip(-60, out=scores), out=scores) @ self._languages
        return np.take(odds / odds.sum(axis=1, keepdims=True), np.argsort(order), axis=0)

    def _score(self, features: NDArray[np.int32]) -> NDArray[np.float32]:
        """Return each row's log likelihoods. A feature counts as log(1 + its occurrences)."""
        features.sort()
        is_first = np.ones(features.shape, bool)
        is_first[:, 1:] = features[:, 1:] != features[:, :-1]
        firsts = np.flatnonzero(is_first)
        counts = np.zeros(features.shape, np.float32)
        counts.put(firsts, np.log1p(np.diff(firsts, append=features.size), dtype=np.float32))
        counts *= features > 0
        step = 1 + _BYTES_AT_ONCE // features.shape[1]
        sums = [
            counts[at : at + step, None] @ self._weights.take(features[at : at + step] - 1, axis=0)
            for at in range(0, len(features), step)
        ]
        return np.where(features[:, -1:] > 0, np.concatenate(sums)[:, 0] + self._priors, 0)


load_identifier = cache(Identifier)


def _at(pieces: Sequence[str], places: Sequence[int]) -> list[str]:
    return [pieces[place] for place in places if place < len(pieces)]


def _single_spaced(text: str) -> str:
    """Splitting is slow, and most texts can do without: no other space is printable."""
    text = text.replace("\n", " ").strip()
    if not text.isprintable():
        return " ".join(text.split())
    while "  " in text:
        text = text.replace("  ", " ")
    return text


def _pieces(text: str) -> Sequence[str]:
    """Cut a long text into equal parts, and return the middle of each."""
    if len(text) <= PIECE_LENGTH:
        return (text,)
    count = min(math.ceil(len(text) / PIECE_LENGTH), MAX_PIECES)
    length = min(math.ceil(len(text) / count), PIECE_LENGTH)
    middles = ((2 * part + 1) * len(text) // (2 * count) for part in range(count))
    starts = (max(middle - length // 2, 0) for middle in middles)
    return [text[start : start + length] for start in starts]
