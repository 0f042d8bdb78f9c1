"""Gold data as JSON Lines: a text and its spans on each line, as doccano and Prodigy export it."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from prep_cli.training.conll import UNSPACED
from prep_cli.training.example import Example
from preprocessors.contract import Span
from preprocessors.errors import PrepError

_LISTS = "entities", "spans", "label", "labels"
_SHAPE = 'Give each line "text", and "entities" with "start", "end" and "label".'
_OFFSETS = "Offsets count from 0 and exclude the end, and all of a file's count in the same unit."
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
"""The characters, such as most emoji, that are two UTF-16 units."""


class _Entity(NamedTuple):
    """A span as the file gives it, with its own copy of its text if it has one."""

    start: int
    end: int
    label: str
    text: object


class _Row(NamedTuple):
    """One line of the file, before its offsets are interpreted."""

    line: int
    text: str
    entities: list[_Entity]
    exhaustive: frozenset[str] | None
    is_doccano: bool
    rejected: int
    """How many more spans it has, which were rejected or ignored."""


def read_jsonl(lines: list[str], name: str, note: Callable[[str], None]) -> Iterator[Example]:
    rows, rejected = [], 0
    for number, line in enumerate(lines, 1):
        try:
            if not line.strip():
                continue
            if _is_rejected(fields := json.loads(line)):
                rejected += 1
            else:
                rows.append(_row(fields, number))
        except (ValueError, RecursionError) as error:
            raise PrepError(f"{name}:{number}: not valid JSON: {error}", _SHAPE) from None
        except PrepError as error:
            raise PrepError(f"{name}:{number}: {error.message}", error.advice) from None
    if (spans := sum(row.rejected for row in rows)) or rejected:
        note(f"{name}: left out as rejected or ignored: {rejected:,} line(s), {spans:,} span(s)")
    in_utf16 = _counts_utf16(rows, name, note)
    for row in rows:
        try:
            found = tuple(_span(entity, row.text, in_utf16) for entity in row.entities)
        except PrepError as error:
            raise PrepError(f"{name}:{row.line}: {error.message}", error.advice) from None
        # Each stays one character, so that the offsets hold.
        text = row.text.replace("\n", " ").encode(errors="replace").decode()
        yield Example(text, found, row.line, row.exhaustive)


def _is_rejected(item: Any) -> bool:
    """Tell whether Prodigy's answer for a line or a span is to reject or ignore it."""
    return isinstance(item, dict) and item.get("answer") in ("reject", "ignore")


def _row(fields: Any, line: int) -> _Row:
    """Parse one line.

    In prep's own records, the offsets count in `original`. An older doccano has `data`.
    """
    match fields:
        case {"original": str(text)} | {"text": str(text)} | {"data": str(text)}:
            lists = {key: items for key in _LISTS if isinstance(items := fields.get(key), list)}
        case _:
            raise PrepError("it has no text", _SHAPE)
    if not lists and "answer" not in fields:  # Prodigy leaves an empty list out.
        raise PrepError("it has no list of entities", _SHAPE)
    key, listed = next(((key, items) for key, items in lists.items() if items), ("", []))
    entities = [_entity(item) for item in listed if not _is_rejected(item)]
    exhaustive = fields.get("exhaustive")
    complete = frozenset(map(str, exhaustive)) if isinstance(exhaustive, list) else None
    is_doccano = (
        key in ("label", "labels")
        or "Comments" in fields
        or any(isinstance(item, dict) and "start_offset" in item for item in listed)
    )
    return _Row(line, text, entities, complete, is_doccano, len(listed) - len(entities))


def _entity(item: Any) -> _Entity:
    match item:
        case (
            {"start": start, "end": end, "label": str(label)}
            | {"start_offset": start, "end_offset": end, "label": str(label)}
            | [start, end, str(label)]
        ) if type(start) is type(end) is int:
            return _Entity(start, end, label, item.get("text") if isinstance(item, dict) else None)
    raise PrepError(f"{item!r:.80} is not an entity", _SHAPE)


def _counts_utf16(rows: list[_Row], name: str, note: Callable[[str], None]) -> bool:
    """Tell whether the file's offsets count UTF-16 units, as a browser does, or code points.

    The two differ only after a character such as an emoji, and no file says which it uses. It is
    the one under which more spans are whole words, and at a tie UTF-16 only for doccano's keys.
    """
    affected = [
        (row, entity)
        for row in rows
        if (first := _ASTRAL.search(row.text))
        for entity in row.entities
        if entity.end > first.start()
    ]
    fitting: dict[bool, list[int]] = {False: [], True: []}
    for row, entity in affected:
        fits = {in_utf16: _fit(entity, row.text, in_utf16) for in_utf16 in fitting}
        if fits[True] != fits[False]:
            fitting[fits[True] > fits[False]].append(row.line)
    is_doccano = any(row.is_doccano for row, _ in affected)
    margin = len(fitting[True]) - len(fitting[False])
    in_utf16 = margin > 0 if margin else is_doccano
    units = {False: "code points", True: "UTF-16 units"}
    if against := fitting[not in_utf16]:
        note(
            f"{name}:{against[0]}: reading the offsets as {units[in_utf16]}, though "
            f"{len(against):,} of {len(affected):,} spans after an emoji or the like fit "
            f"{units[not in_utf16]} better"
        )
    elif in_utf16 or is_doccano:
        guess = 'as doccano does; a span\'s "text" would settle it'
        why = "which fit the words" if margin else guess
        note(f"{name}:{affected[0][0].line}: reading the offsets as {units[in_utf16]}, {why}")
    return in_utf16


def _fit(entity: _Entity, text: str, in_utf16: bool) -> int:
    """Return 0 if the span cannot be read so, 1 if it cuts a word or ends in a space, else 2."""
    try:
        span = _span(entity, text, in_utf16)
    except PrepError:
        return 0
    held = text[span.start : span.end]
    borders = (text[max(0, offset - 1) : offset + 1] for offset in (span.start, span.end))
    cuts = any(len(pair) == 2 and pair.isalnum() and not UNSPACED.search(pair) for pair in borders)
    return 1 if cuts or held != held.strip() else 2


def _span(entity: _Entity, text: str, in_utf16: bool) -> Span:
    start, end = entity.start, entity.end
    units = text.encode("utf-16-le", "surrogatepass") if in_utf16 else b""
    length = len(units) // 2 if in_utf16 else len(text)
    if not 0 <= start < end <= length:
        raise PrepError(f"the span {start} to {end} is not within {length} characters", _OFFSETS)
    if in_utf16:
        before = [units[: 2 * n].decode("utf-16-le", "surrogatepass") for n in (start, end)]
        if not all(map(text.startswith, before)):
            raise PrepError(f"the span {start} to {end} cuts a character in UTF-16", _OFFSETS)
        start, end = map(len, before)
    if entity.text not in (None, text[start:end]):
        raise PrepError(f"the span of {entity.text!r:.80} holds {text[start:end]!r:.80}", _OFFSETS)
    return Span(start, end, entity.label)
