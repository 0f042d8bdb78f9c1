"""The scanner: from UTF-8 text to the entities in it.

It folds each character and escape to one byte, and finds starts near an anchor such as a digit. It
steps one automaton of all the patterns from those, and then tests checksums and resolves overlaps.
The automaton and the fold ship prebuilt, so results do not depend on Python's version.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.builtins.rules.checksums import CHECKSUMS
from preprocessors.builtins.rules.decoding import DecodedText, decode_escapes
from preprocessors.builtins.rules.escapes import URL_MARKUP
from preprocessors.builtins.rules.kernel_scanner import searches_urls
from preprocessors.builtins.rules.matching import Matches, ScalarMatcher, match_at
from preprocessors.builtins.rules.overlaps import (
    add_joined,
    add_literal,
    in_order,
    labelled,
    shorten_numbers,
    without_overlaps,
)
from preprocessors.builtins.rules.symbols import CELL, MARGIN, REACH, find_starts, fold
from preprocessors.builtins.rules.table import RuleTable
from preprocessors.device import Array
from preprocessors.helpers.alphabet import INVISIBLE, OTHER, SEPARATOR, SYMBOLS
from preprocessors.labels import INSIDE_URLS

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
    symbols = fold(data, table)
    text = decode_escapes(symbols, table)
    readings = [*_find_matches(text, symbols, table), _find_literal_matches(text, table.host)]
    entities = _combine(readings, text, table)
    chosen = entities.take(labelled(entities, labels, table))
    if searches_urls(labels, table.labels):
        urls = entities.take(labelled(entities, ["URL"], table))
        inner = _combine(
            [m.take(labelled(m, [*INSIDE_URLS, ""], table)) for m in readings], text, table
        )
        inner = inner.take(labelled(inner, labels, table) & (urls.covering(inner.start) >= 0))
        chosen = without_overlaps(in_order(Matches.join([chosen, inner])))
    # The \t of C:\Users\tom is read as an escape, but its backslash is no part of the name.
    users = np.flatnonzero(labelled(chosen, ["USER"], table))
    for _ in range(4):
        chosen.start[users] += text.written.take(chosen.start[users]) == ord("\\")
    label_by_rule = np.array(
        [labels.index(n) if n in labels else -1 for n in table.labels], np.int8
    )
    return chosen.start - MARGIN, chosen.end - MARGIN, label_by_rule.take(chosen.rule)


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


def _find_matches(text: DecodedText, written: Array, table: RuleTable) -> tuple[Matches, Matches]:
    """Return the best match at every start that has one, in the plain and the joined reading.

    The joined reading is a copy of the lines that have an invisible symbol, appended to the text.
    `written` is the text before decoding, on the device.
    """
    on_host, percent_escapes, size = text.symbols, text.percent_escapes, len(text.symbols)
    copied = _offsets_to_join(on_host)
    if len(copied):
        on_host = np.append(on_host, on_host.take(copied))
        copied_escapes = size + np.flatnonzero(np.isin(copied, percent_escapes))
        percent_escapes = np.append(percent_escapes, copied_escapes)
    symbols = table.xp.asarray(on_host) if len(copied) or len(text.escapes) else written
    scalar = ScalarMatcher(on_host, table)
    batches = [
        match_at(symbols, starts, table.start_state, table, scalar)
        for starts in _batches(symbols, table)
    ]
    matches = _verify(Matches.join(batches), scalar, table.host)
    matches = _follow_cues(matches, scalar, table.host)
    if len(percent_escapes):
        on_host = on_host.copy()
        on_host[percent_escapes] = ord("%")
        matches = _extend_urls(matches, on_host, percent_escapes, table.host)
    matches = _end_urls_at_markup(matches, on_host, table)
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
    scalar = ScalarMatcher(symbols, table)
    matches = _verify(match_at(symbols, starts, table.start_state, table, scalar), scalar, table)
    rows = np.searchsorted(signs, matches.start, side="right") - 1
    return matches.take((matches.end > ends[rows]) | starts_word[rows])


def _offsets_to_join(symbols: NDArray[np.uint8]) -> Integers:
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


def _batches(symbols: Array, table: RuleTable) -> Iterator[Array]:
    """Yield all likely starts in order, in at least one batch."""
    window, batch = CPU_SIZES if table.xp is np else GPU_SIZES
    stop = len(symbols) - MARGIN
    for begin in range(MARGIN, stop, window):
        starts = find_starts(symbols, begin, min(begin + window, stop), table)
        for first in range(0, len(starts) or 1, batch):
            yield starts[first : first + batch]


def _verify(matches: Matches, scalar: ScalarMatcher, table: RuleTable) -> Matches:
    """Drop the cues, and replace what fails its checksum with the best match that needs none."""
    symbols = scalar.symbols
    trimmed = _drop_cues(matches, symbols, table)
    failed = np.zeros(len(matches.rule), bool)
    for name, passes in CHECKSUMS.items():
        rows = np.flatnonzero((table.checksums == name).take(matches.rule))
        if len(rows):
            failed[rows] = ~passes(_as_columns(trimmed.take(rows), symbols))
    if not failed.any():
        return trimmed
    starts = matches.start[failed].astype(np.intp)
    others = match_at(symbols, starts, table.start_state_without_checksums, table, scalar)
    return Matches.join([trimmed.take(~failed), _drop_cues(others, symbols, table)])


def _drop_cues(matches: Matches, symbols: NDArray[np.uint8], table: RuleTable) -> Matches:
    """Move the start of each match that has a cue to its first digit or `@`."""
    rows = np.flatnonzero(table.cued.take(matches.rule))
    start = matches.start.copy()
    heads = symbols.take(start[rows, None] + np.arange(REACH + 1))
    start[rows] += ((heads - ord("0") < 10) | (heads == ord("@"))).argmax(axis=1)
    return matches._replace(start=start)


def _follow_cues(matches: Matches, scalar: ScalarMatcher, table: RuleTable) -> Matches:
    """Replace each match of a `Cue` with its value, if there is one."""
    if not table.value_states.any():
        return matches
    states = table.value_states.take(matches.rule)
    is_cue = states != 0
    starts = np.where(table.included.take(matches.rule), matches.start, matches.end)
    starts = starts[is_cue].astype(np.intp)
    values = match_at(scalar.symbols, starts, states[is_cue], table, scalar)
    return Matches.join([matches.take(~is_cue), values])


def _as_columns(matches: Matches, symbols: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the symbols of each match as a column, padded with spaces."""
    lengths = matches.end - matches.start
    places = np.arange(lengths.max())[:, None]
    return np.where(places < lengths, symbols.take(matches.start + places), ord(" "))


def _extend_urls(
    matches: Matches, encoded: NDArray[np.uint8], percent_escapes: Integers, table: RuleTable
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
    starts = matches.start[rows].astype(np.intp)
    again = match_at(encoded, starts, table.start_state, table, ScalarMatcher(encoded, table))
    again = again.take(labelled(again, ["URL"], table))
    rows = rows[np.searchsorted(starts, again.start)]
    end = matches.end.copy()
    end[rows] = np.maximum(end[rows], again.end)
    return matches._replace(end=end)


def _end_urls_at_markup(matches: Matches, symbols: NDArray[np.uint8], table: RuleTable) -> Matches:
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
