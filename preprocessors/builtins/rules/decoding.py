"""Text with its escapes decoded, so that patterns see what they stand for."""

import string
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.builtins.rules.escapes import find_escapes
from preprocessors.builtins.rules.symbols import CELL
from preprocessors.builtins.rules.table import RuleTable
from preprocessors.device import Array, to_host

_HEX_DIGITS = np.array([int(c, 16) if c in string.hexdigits else -1 for c in map(chr, range(256))])


@dataclass(frozen=True, slots=True)
class DecodedText:
    """Symbols in which each escape has become one symbol. All arrays are on the host."""

    symbols: NDArray[np.uint8]
    written: NDArray[np.uint8]
    """The symbols before decoding."""
    escapes: Integers
    """The offsets of the symbols that were escapes."""
    percent_escapes: Integers
    """The offsets of those that were percent escapes."""
    removed: Integers
    """At `n`, how much shorter the first `n` escapes have made the text."""

    def original_offsets(self, offsets: Integers) -> Integers:
        """Turn offsets into `symbols` into offsets into the text as it was written."""
        if not len(self.escapes):
            return offsets
        return offsets + self.removed.take(np.searchsorted(self.escapes, offsets))


def decode_escapes(symbols: Array, table: RuleTable) -> DecodedText:
    """Return folded text with its escapes decoded, still in a whole number of cells."""
    written, starts = to_host(symbols), to_host(_likely_escapes(symbols))
    folds = table.host.folds
    sizes, values = _decode_json_escapes(written, starts, folds)
    others = chain.from_iterable(find_escapes(written.data, starts[sizes == 0].data))
    found, found_sizes, codes = np.fromiter(others, np.int64).reshape(-1, 3).T
    rows = np.searchsorted(starts, found)
    sizes[rows], values[rows] = found_sizes, folds.take(codes)
    starts, values, extra = starts[sizes > 0], values[sizes > 0], sizes[sizes > 0] - 1
    removed = np.append([0], np.cumsum(extra))
    escapes, decoded = starts - removed[:-1], written
    if len(escapes):
        decoded = np.delete(written, np.repeat(escapes + 1, extra) + np.arange(removed[-1]))
        decoded = np.pad(decoded, (0, -len(decoded) % CELL), constant_values=ord("\n"))
        decoded[escapes] = values
    return DecodedText(decoded, written, escapes, escapes[written[starts] == ord("%")], removed)


def _decode_json_escapes(
    written: NDArray[np.uint8], starts: Integers, folds: NDArray[np.uint8]
) -> tuple[Integers, NDArray[np.uint8]]:
    """Return the size and symbol of each \\uXXXX, and size 0 at other starts.

    This is a fast path for `ESCAPE`: JSON may have such an escape for every letter.
    """
    found = (written[starts] == ord("\\")) & (written[starts + 1] == ord("u"))
    found &= written[starts - 1] != ord("\\")
    codes = np.zeros(len(starts), np.int32)
    for place in range(2, 6):
        codes = codes << 4 | _HEX_DIGITS.take(written[place:].take(starts))
    found &= codes >= ord(" ")  # not a bad digit, which is negative, or a control character
    return found * 6, folds.take(codes * found)


def _likely_escapes(symbols: Array) -> Array:
    """Return the offsets where `ESCAPE` could match. Searching with it would double a scan."""
    found = symbols < 0x1C  # control characters,
    found &= symbols - ord("\t") > ord("\r") - ord("\t")  # but no tab or line break
    for sign in b"%&\\\x7f":
        found |= symbols == sign
    # Few cells have any, and it is quicker to look for those first.
    cells = found.reshape(-1, CELL)
    (rows,) = (found.view(np.uint64) != 0).nonzero()
    row, column = cells.take(rows, axis=0).nonzero()
    return rows.take(row) * CELL + column
