"""The scanner: from UTF-8 text to the entities in it.

It folds each character and escape to one byte, and finds starts near an anchor such as a digit. It
steps one automaton of all the patterns from those, and then tests checksums and resolves overlaps.
The automaton and the fold ship prebuilt, so results do not depend on Python's version.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from preprocessors.block import Integers, Mask
from preprocessors.builtins.rules.kernel_scanner import URL_MARKUP, searches_urls
from preprocessors.builtins.rules.matching import (
    CELL,
    MARGIN,
    REACH,
    DecodedText,
    Matches,
    RuleTable,
    ScalarMatcher,
    Symbols,
    decode_escapes,
    find_starts,
    fold,
    match_at,
)
from preprocessors.helpers.alphabet import INVISIBLE, OTHER, SEPARATOR, SYMBOLS
from preprocessors.helpers.arrays import leftmost, ranges
from preprocessors.labels import INSIDE_URLS


def passes_luhn(columns: Symbols) -> Mask:
    """Test card numbers: with every second digit from the right doubled, the sum ends in 0."""
    total = np.zeros(columns.shape[1], np.uint8)
    doubles = np.zeros(columns.shape[1], bool)
    for characters in columns[::-1]:
        is_digit = characters >= ord("0")
        value = (characters - ord("0")) * is_digit << doubles
        total += value - (value > 9) * np.uint8(9)
        doubles ^= is_digit
    return np.equal(total % 10, 0)


def passes_mod_97(columns: Symbols) -> Mask:
    """Test IBANs: with the first four characters moved last and A as 10, the remainder is 1."""
    rotated = np.roll(columns, -4, axis=0).astype(np.int16)
    kinds = [rotated >= ord("A"), rotated >= ord("0")]
    values = np.select(kinds, [(rotated | 0x20) - ord("a") + 10, rotated - ord("0")], 0)
    remainder = np.zeros(columns.shape[1], np.int64)
    for value, shift in zip(values, np.select(kinds, [100, 10], 1), strict=True):
        remainder = (remainder * shift + value) % 97
    return np.equal(remainder, 1)


CHECKSUMS = {"Luhn": passes_luhn, "mod 97": passes_mod_97}
"""Each tests many numbers at once. A column is one number in ASCII, with any spacing."""


def labelled(matches: Matches, labels: Collection[str], table: RuleTable) -> Mask:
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


def add_joined(plain: Matches, joined: Matches, symbols: Symbols, table: RuleTable) -> Matches:
    """Add the entities found without invisible symbols to those found with them.

    A joined entity is left out if it masks nothing more and is the worse reading.
    """
    if not len(joined.rule):
        return plain
    following = plain.covering(joined.end)
    splits_entity = (following >= 0) & (following == plain.covering(joined.end - 1))
    is_number = labelled(joined, ["NUMBER"], table)
    swallows_entity = _contains(joined, plain.start[~labelled(plain, ["NUMBER"], table)])
    has_separator = _contains(joined, np.flatnonzero(symbols == ord(SEPARATOR)))
    is_worse = splits_entity | (np.sum([is_number, swallows_entity, has_separator], axis=0) >= 2)
    worse = joined.take(is_worse)
    doubtful = ranges(worse.start, worse.end - worse.start)
    readable = doubtful[_is_visible(symbols[doubtful]) & (plain.covering(doubtful) < 0)]
    return _union(joined.take(_contains(joined, readable) | ~is_worse), plain, symbols)


def add_literal(decoded: Matches, literal: Matches, symbols: Symbols, table: RuleTable) -> Matches:
    """Add the entities that start at the digits of a percent escape, in the text as written.

    A NUMBER is left out if it ends in an entity of another label, as in %20192.0.2.1.
    """
    if not len(literal.rule):
        return decoded
    others = decoded.take(~labelled(decoded, ["NUMBER"], table))
    ends_in_other = others.covering(literal.end - 1) >= 0
    literal = literal.take(~(labelled(literal, ["NUMBER"], table) & ends_in_other))
    # Drop what the escape itself starts, such as the MONEY in %24.1.2.3.
    first, last = literal.covering(decoded.start + 1), literal.covering(decoded.end - 1)
    return _union(literal, decoded.take((first < 0) | (first != last)), symbols)


def _union(preferred: Matches, others: Matches, symbols: Symbols) -> Matches:
    """Return entities that cover both sets. Of two that overlap, the later keeps only its rest."""
    both = Matches.join([preferred, others])
    start, end, rule = both.take(np.lexsort((-both.end, both.start)))
    covered = np.maximum.accumulate(np.append([0], end))[:-1]
    for row in np.flatnonzero((start < covered) & (covered < end)):
        start[row] = covered[row] + _is_visible(symbols[covered[row] : end[row]]).argmax()
    return Matches(start, end, rule).take(covered < end)


def _contains(matches: Matches, offsets: Integers) -> Mask:
    """Tell which matches contain one of these sorted offsets."""
    return np.less(np.searchsorted(offsets, matches.start), np.searchsorted(offsets, matches.end))


def _is_visible(symbols: Symbols) -> Mask:
    return (symbols > ord(" ")) & np.not_equal(symbols, SYMBOLS.index(INVISIBLE))


# How many symbols are filtered at a time, and how many cursors step together. Both bound memory.
# A CPU is fastest on what fits its cache, a GPU on as much as possible.
CPU_SIZES = (3 << 19, 1 << 17)
GPU_SIZES = (1 << 26, 1 << 22)


def scan(
    data: bytes, labels: Sequence[str], table: RuleTable
) -> tuple[Integers, Integers, Integers]:
    """Return the entities in order: starts and ends in code points, and indices into `labels`.

    Ambiguous text is matched in up to three readings: plain (with escapes decoded), joined (also
    without invisible characters) and literal (with the digits of %20 as digits).
    """
    text = decode_escapes(fold(data, table), table)
    readings = [*_find_matches(text, table), _find_literal_matches(text, table.host)]
    entities = _combine(readings, text, table)
    chosen = entities.take(labelled(entities, labels, table))
    if searches_urls(labels, table.labels):
        urls = entities.take(labelled(entities, ["URL"], table))
        without_urls = [m.take(labelled(m, [*INSIDE_URLS, ""], table)) for m in readings]
        inner = _combine(without_urls, text, table)
        inner = inner.take(labelled(inner, labels, table) & (urls.covering(inner.start) >= 0))
        chosen = without_overlaps(in_order(Matches.join([chosen, inner])))
    # The \t of C:\Users\tom is read as an escape, but its backslash is no part of the name.
    users = np.flatnonzero(labelled(chosen, ["USER"], table))
    for _ in range(4):
        chosen.start[users] += text.written.take(chosen.start[users]) == ord("\\")
    indices = np.array([labels.index(n) if n in labels else -1 for n in table.labels], np.int8)
    return chosen.start - MARGIN, chosen.end - MARGIN, indices.take(chosen.rule)


def _combine(readings: list[Matches], text: DecodedText, table: RuleTable) -> Matches:
    """Return the entities of all three readings, at their offsets in the text as it was written."""
    plain, joined, literal = (_choose_entities(matches, table) for matches in readings)
    start, end, rule = add_joined(plain, joined, text.symbols, table)
    decoded = Matches(text.original_offsets(start), text.original_offsets(end), rule)
    return add_literal(decoded, literal, text.written, table)


def _choose_entities(matches: Matches, table: RuleTable) -> Matches:
    """Resolve the overlaps within one reading, and drop the look-alikes."""
    if not len(matches.rule):
        return matches
    chosen = without_overlaps(shorten_numbers(in_order(matches), table))
    return chosen.take(~labelled(chosen, [""], table))


def _find_matches(text: DecodedText, table: RuleTable) -> tuple[Matches, Matches]:
    """Return the best match at every start that has one, in the plain and the joined reading.

    The joined reading is a copy of the lines that have an invisible symbol, appended to the text.
    """
    symbols, percent_escapes, size = text.symbols, text.percent_escapes, len(text.symbols)
    copied = _offsets_to_join(symbols)
    if len(copied):
        symbols = np.append(symbols, symbols.take(copied))
        copied_escapes = size + np.flatnonzero(np.isin(copied, percent_escapes))
        percent_escapes = np.append(percent_escapes, copied_escapes)
    matches = Matches.join(list(_match_in_batches(symbols, table)))
    matches = _follow_cues(_verify(matches, symbols, table.host), symbols, table.host)
    if len(percent_escapes):
        symbols = symbols.copy()
        symbols[percent_escapes] = ord("%")
        matches = _extend_urls(matches, symbols, percent_escapes, table.host)
    matches = _end_urls_at_markup(matches, symbols, table)
    start, end, rule = matches.take(matches.start >= size)
    joined = Matches(copied.take(start - size), copied.take(end - size - 1) + 1, rule)
    return matches.take(matches.start < size), joined


def _find_literal_matches(text: DecodedText, table: RuleTable) -> Matches:
    """Return the matches that start at the digits of a percent escape, as in LIKE '%20.1.2.3'."""
    symbols = text.written
    signs = text.original_offsets(text.percent_escapes)
    ends = text.original_offsets(text.percent_escapes + 1)
    before, first, second, after = symbols.take([signs - 1, signs + 1, signs + 2, ends])
    goes_on = (after < ord("A")) & (after != ord("%"))  # not with a letter or another escape
    has_digits = (first - ord("0") < 10) & (second - ord("0") < 10) & goes_on
    # At the start of a word, the escape alone may be an entity: the Turkish %20 is a percentage.
    starts_word = np.isin(before, list(b" \t\n("))
    starts = np.union1d(signs[has_digits] + 1, signs[has_digits & starts_word])
    if not len(starts):
        return Matches(starts, starts, starts)
    symbols = symbols.copy()
    symbols[signs[~starts_word]] = SYMBOLS.index(OTHER)  # so that %201%3A holds no percentage
    matches = _verify(match_at(symbols, starts, table.start_state, table), symbols, table)
    rows = np.searchsorted(signs, matches.start, side="right") - 1
    return matches.take((matches.end > ends[rows]) | starts_word[rows])


def _offsets_to_join(symbols: Symbols) -> Integers:
    """Return the offsets of the visible symbols of each line that also has an invisible one."""
    text, invisible = symbols.tobytes(), SYMBOLS.index(INVISIBLE)
    text = text.replace(SEPARATOR.encode(), bytes([invisible]))
    lines, end = [], 0
    while (found := text.find(invisible, end)) >= 0:
        end = text.find(b"\n", found)
        lines.append(np.arange(text.rfind(b"\n", 0, found), end, dtype=np.int32))
    if not lines:
        return np.zeros(0, np.int32)
    offsets = np.concatenate(lines)
    offsets = offsets[np.frombuffer(text, np.uint8).take(offsets) != invisible]
    return np.pad(offsets, (0, MARGIN + -len(offsets) % CELL))  # offset 0 is a margin's newline


def _match_in_batches(on_host: Symbols, table: RuleTable) -> Iterator[Matches]:
    """Yield the matches at all likely starts in order, in at least one batch."""
    window, batch = CPU_SIZES if table.xp is np else GPU_SIZES
    symbols, scalar = table.xp.asarray(on_host), ScalarMatcher(on_host, table)
    stop = len(symbols) - MARGIN
    for begin in range(MARGIN, stop, window):
        starts = find_starts(symbols, begin, min(begin + window, stop), table)
        for first in range(0, len(starts) or 1, batch):
            yield match_at(symbols, starts[first : first + batch], table.start_state, table, scalar)


def _verify(matches: Matches, symbols: Symbols, table: RuleTable) -> Matches:
    """Drop the cues, and replace what fails its checksum with the best match that needs none."""
    trimmed = _drop_cues(matches, symbols, table)
    failed = np.zeros(len(matches.rule), bool)
    for name, passes in CHECKSUMS.items():
        rows = np.flatnonzero((table.checksums == name).take(matches.rule))
        if len(rows):
            failed[rows] = ~passes(_as_columns(trimmed.take(rows), symbols))
    if not failed.any():
        return trimmed
    others = match_at(symbols, matches.start[failed], table.start_state_without_checksums, table)
    return Matches.join([trimmed.take(~failed), _drop_cues(others, symbols, table)])


def _drop_cues(matches: Matches, symbols: Symbols, table: RuleTable) -> Matches:
    """Move the start of each match that has a cue to its first digit or `@`."""
    rows = np.flatnonzero(table.cued.take(matches.rule))
    start = matches.start.copy()
    heads = symbols.take(start[rows, None] + np.arange(REACH + 1))
    start[rows] += ((heads - ord("0") < 10) | (heads == ord("@"))).argmax(axis=1)
    return matches._replace(start=start)


def _follow_cues(matches: Matches, symbols: Symbols, table: RuleTable) -> Matches:
    """Replace each match of a `Cue` with its value, if there is one."""
    if not table.value_states.any():
        return matches
    states = table.value_states.take(matches.rule)
    is_cue = states != 0
    starts = np.where(table.included.take(matches.rule), matches.start, matches.end)
    values = match_at(symbols, starts[is_cue], states[is_cue], table)
    return Matches.join([matches.take(~is_cue), values])


def _as_columns(matches: Matches, symbols: Symbols) -> Symbols:
    """Return the symbols of each match as a column, padded with spaces."""
    lengths = matches.end - matches.start
    places = np.arange(lengths.max())[:, None]
    return np.where(places < lengths, symbols.take(matches.start + places), ord(" "))


def _extend_urls(
    matches: Matches, encoded: Symbols, percent_escapes: Integers, table: RuleTable
) -> Matches:
    """Let each URL go on past its percent escapes: a space ends a URL, but %20 does not.

    `encoded` is the text with a % in place of each percent escape.
    """
    rows = np.flatnonzero(labelled(matches, ["URL"], table))
    # Most URLs end at a real space, or one comes before any escape, and need no second match.
    spaces = encoded.take(matches.end[rows, None] + np.arange(REACH)) <= ord(" ")
    limit = np.where(spaces.any(axis=1), matches.end[rows] + spaces.argmax(axis=1), len(encoded))
    first, last = np.searchsorted(percent_escapes, [matches.start[rows], limit])
    rows = rows[(first < last) & ~spaces[:, 0]]
    if not len(rows):
        return matches
    rows = rows[matches.start[rows].argsort()]
    again = match_at(encoded, matches.start[rows], table.start_state, table)
    again = again.take(labelled(again, ["URL"], table))
    rows = rows[np.searchsorted(matches.start[rows], again.start)]
    end = matches.end.copy()
    end[rows] = np.maximum(end[rows], again.end)
    return matches._replace(end=end)


def _end_urls_at_markup(matches: Matches, symbols: Symbols, table: RuleTable) -> Matches:
    """Cut each URL that markup has opened at the end of that markup."""
    urls, end = np.flatnonzero(labelled(matches, ["URL"], table)), matches.end.copy()
    for closer, opener in URL_MARKUP.items():
        found = np.flatnonzero(symbols == closer[0])
        for index, symbol in enumerate(closer):
            found = found[symbols.take(found + index) == symbol]
        cuts = np.append(found, [len(symbols)]).take(np.searchsorted(found, matches.start[urls]))
        inside = cuts < end[urls]
        for row, cut in zip(urls[inside].tolist(), cuts[inside].tolist(), strict=True):
            if opener.search(symbols.data, matches.start[row] - REACH, matches.start[row]):
                end[row] = cut
    return matches._replace(end=end)
