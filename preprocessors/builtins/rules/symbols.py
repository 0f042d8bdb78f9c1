"""Folding of UTF-8 to one symbol per code point, and the prefilter for match starts."""

from functools import reduce
from operator import iand, ior

import numpy as np

from preprocessors.builtins.rules.table import RuleTable
from preprocessors.device import Array
from preprocessors.helpers.alphabet import FRACTION, SYMBOLS
from preprocessors.helpers.arrays import decode_at

CELL = 8
"""Symbols are filtered this many at a time, as one 64-bit word."""

REACH = 4 * CELL
"""The `RuleTable.reach` of `rules`."""

MARGIN = 8 * CELL
"""The newlines on both sides of the symbols, which make bounds checks unnecessary."""


def fold(data: bytes, table: RuleTable) -> Array:
    """Return the symbols of UTF-8 text between margins, in a whole number of cells."""
    xp = table.xp
    symbols = xp.full(MARGIN + len(data) + MARGIN + CELL, ord("\n"), xp.uint8)
    symbols[MARGIN : MARGIN + len(data)] = xp.asarray(np.frombuffer(data, np.uint8))
    leads = xp.flatnonzero(symbols >= 0xC0)
    if len(leads):
        begins_code_point = symbols.view(xp.int8) >= -0x40
        symbols[leads] = table.folds.take(decode_at(symbols, leads, xp))
        symbols = symbols[begins_code_point]
    return symbols[: len(symbols) // CELL * CELL]


def is_anchor(symbol: Array, following: Array) -> Array:
    """Tell which symbols are rare in prose and typical of entities: 7, @, #, the dot of a.b."""
    joins = ((symbol == ord(".")) | (symbol == ord(":"))) & (following > ord("."))
    signs = (symbol == ord("@")) | (symbol == ord("#")) | (symbol == SYMBOLS.index(FRACTION))
    return (symbol - ord("0") < 10) | signs | joins


def anchor_places(anchors: list[bytes]) -> list[list[Array]]:
    """Return what `find_starts` looks for, each as the symbols that may stand at its places.

    The last is a word so long that it fills two cells, wherever it starts.
    """
    symbols = np.arange(256, dtype=np.uint8)
    pairs = is_anchor(symbols[:, None], symbols[None, :])
    found = [
        [(pairs == following).all(axis=1), *([] if following.all() else [following])]
        for following in np.unique(pairs, axis=0)
        if following.any()
    ]
    found += [
        [(symbols | 0x20 == symbol | 0x20) | (symbol == ord("?")) for symbol in anchor]
        for anchor in anchors
    ]
    single = np.any([places[0] for places in found if len(places) == 1], axis=0)
    longer = [places for places in found if len(places) > 1]
    return [[single], *longer, [symbols > ord(" ")] * (3 * CELL - 1)]


def _starts_any(anchors: list[bytes], symbols: Array) -> Array:
    """Tell where one of the anchors starts, for all but the last cell of the symbols."""
    lower = symbols | 0x20  # which also confuses some signs, and so only lets more through

    def starts(anchor: bytes) -> Array:
        known = [(place, symbol) for place, symbol in enumerate(anchor) if symbol != ord("?")]
        return reduce(iand, (lower[i : i - CELL] == symbol | 0x20 for i, symbol in known))

    return reduce(ior, map(starts, anchors))


def find_starts(symbols: Array, begin: int, end: int, table: RuleTable) -> Array:
    """Return, in order, every offset from `begin` to `end` where a match starts, and some more.

    Most prose is far from any anchor, and is dismissed here with a few passes of byte comparisons.
    """
    xp = table.xp
    stop = end + table.reach + CELL
    window = symbols[begin:stop]
    anchors = is_anchor(window, symbols[begin + 1 : stop + 1])
    if table.anchors:
        anchors |= _starts_any(table.anchors, symbols[begin : stop + CELL])
    anchored = anchors.view(xp.uint64) != 0
    unbroken = (window <= ord(" ")).view(xp.uint64) == 0
    candidate = anchored[:-1] | (unbroken[:-1] & unbroken[1:])
    count = (end - begin) // CELL
    near = candidate[:count].copy()
    for distance in range(1, table.reach // CELL + 1):
        near |= candidate[distance : distance + count]
    cells = xp.flatnonzero(near)

    previous = symbols[begin - 1 : end - 1].reshape(-1, CELL).take(cells, axis=0)
    current = symbols[begin:end].reshape(-1, CELL).take(cells, axis=0)
    pairs = previous.astype(xp.uint16) * table.width + current
    opening = xp.flatnonzero(table.can_start.take(pairs))
    return begin + cells.take(opening // CELL) * CELL + (opening & (CELL - 1))
