"""Overlap resolution: within one reading of a text, and between its readings."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.builtins.rules.matching import Matches
from preprocessors.builtins.rules.table import RuleTable
from preprocessors.helpers.alphabet import INVISIBLE, SEPARATOR, SYMBOLS
from preprocessors.helpers.arrays import leftmost, ranges


def labelled(matches: Matches, labels: Collection[str], table: RuleTable) -> NDArray[np.bool_]:
    """Tell which matches have one of these labels. A look-alike's label is empty."""
    return np.array([label in labels for label in table.labels]).take(matches.rule)


def in_order(matches: Matches) -> Matches:
    """Sort by start, then the longest first, then by rule."""
    length = np.minimum(matches.end - matches.start, 1 << 20)  # capped to fit its bits
    rank = (matches.start.astype(np.int64) << 32) + (matches.rule - (length << 8))
    return matches.take(rank.argsort(kind="stable"))  # quick, as they are nearly sorted


def shorten_numbers(matches: Matches, table: RuleTable) -> Matches:
    """End a NUMBER before any other entity that it runs into, as 7,202 does in 7,202-555-0142."""
    start, end, _ = matches
    is_number = labelled(matches, ["NUMBER"], table)
    others = np.flatnonzero(~is_number)
    numbers = np.flatnonzero(is_number[: others.max(initial=0)])
    following = others.take(numbers - np.arange(len(numbers)))
    overrun = (start[following] < end[numbers]) & (end[numbers] < end[following])
    end = end.copy()
    end[numbers[overrun]] = start[following[overrun]] - 1  # less the separator, or the lone sign
    return matches._replace(end=end)


def without_overlaps(matches: Matches) -> Matches:
    """Return the matches that a left-to-right pass keeps. They must be in order."""
    return matches.take(leftmost(matches.start, matches.end) & (matches.start < matches.end))


def add_joined(
    plain: Matches, joined: Matches, symbols: NDArray[np.uint8], table: RuleTable
) -> Matches:
    """Add the entities found without invisible symbols to those found with them.

    A joined entity is left out if it masks nothing more and is the worse reading.
    """
    if not len(joined.rule):
        return plain
    splits_entity = plain.covering(joined.end) == plain.covering(joined.end - 1)
    splits_entity &= plain.covering(joined.end) >= 0
    is_number = labelled(joined, ["NUMBER"], table)
    swallows_entity = _contains(joined, plain.start[~labelled(plain, ["NUMBER"], table)])
    has_separator = _contains(joined, np.flatnonzero(symbols == ord(SEPARATOR)))
    is_worse = splits_entity | np.where(
        has_separator, is_number | swallows_entity, is_number & swallows_entity
    )
    worse = joined.take(is_worse)
    doubtful = ranges(worse.start, worse.end - worse.start)
    readable = doubtful[_is_visible(symbols[doubtful]) & (plain.covering(doubtful) < 0)]
    return _union(joined.take(_contains(joined, readable) | ~is_worse), plain, symbols)


def add_literal(
    decoded: Matches, literal: Matches, symbols: NDArray[np.uint8], table: RuleTable
) -> Matches:
    """Add the entities that start at the digits of a percent escape, in the text as written.

    A NUMBER is left out if it ends in an entity of another label, as in %20192.0.2.1.
    """
    if not len(literal.rule):
        return decoded
    others = decoded.take(~labelled(decoded, ["NUMBER"], table))
    literal = literal.take(
        ~labelled(literal, ["NUMBER"], table) | (others.covering(literal.end - 1) < 0)
    )
    # Drop what the escape itself starts, such as the MONEY in %24.1.2.3.
    first, last = literal.covering(decoded.start + 1), literal.covering(decoded.end - 1)
    return _union(literal, decoded.take((first < 0) | (first != last)), symbols)


def _union(preferred: Matches, others: Matches, symbols: NDArray[np.uint8]) -> Matches:
    """Return entities that cover both sets. Of two that overlap, the later keeps only its rest."""
    both = Matches.join([preferred, others])
    start, end, rule = both.take(np.lexsort((-both.end, both.start)))
    covered = np.maximum.accumulate(np.append([0], end))[:-1]
    for row in np.flatnonzero((start < covered) & (covered < end)):
        start[row] = covered[row] + _is_visible(symbols[covered[row] : end[row]]).argmax()
    return Matches(start, end, rule).take(covered < end)


def _contains(matches: Matches, offsets: Integers) -> NDArray[np.bool_]:
    """Tell which matches contain one of these sorted offsets."""
    return np.less(np.searchsorted(offsets, matches.start), np.searchsorted(offsets, matches.end))


def _is_visible(symbols: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return (symbols > ord(" ")) & np.not_equal(symbols, SYMBOLS.index(INVISIBLE))
