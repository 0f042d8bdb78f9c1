"""The formats of gold data: CoNLL's columns, and JSON Lines with spans."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from preprocessors.contract import Span
from preprocessors.errors import PrepError, UsageError
from preprocessors.labels import NOTATIONS, split_tags


class Example(NamedTuple):
    """A sentence with its labelled spans."""

    text: str
    spans: tuple[Span, ...]
    line: int
    """Where it starts in its file."""
    exhaustive: frozenset[str] | None = None
    """The labels for which `spans` is complete, if not for all."""


Tag = tuple[str, str | None]
"""A prefix, such as B, and a label. O has no label."""

_CELL = re.compile(r"(?:(?:.*\|)?(?i:ner?|name)=)?([^|=]+)(?:\|\w+=.*)?")
"""A tag alone in its column, or as NER=B-PER among CoNLL-U's miscellany."""

_USUAL_TAG = re.compile(r"(?:^|=)[BIMESLU][-_][^\W\d_]")

_BARE_LABEL = re.compile(r"(?![BIMESLU]$|.-)[^\W\d_].*")
"""A tag without a prefix, such as PER. Not a prefix alone, nor a mistyped tag such as X-PER."""

_HEADING = re.compile(r"(?:ner?[-_ ]?)?(?:tags?|labels?|entity)?", re.IGNORECASE)

_NO_TAG = re.compile(r"_|(?:(?!(?i:ner?|name)=)\w+=[^|]*\|?)+")
"""Miscellany without a tag, which is O."""

_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
"""The id of CoNLL-U's row for a range of words, or for an empty one."""

_PHRASES = {"NP", "VP", "PP", "NC", "VC", "PC"}
_SAMPLE = 20_000
UNSPACED = re.compile(r"[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uff65]")


class NotGoldError(PrepError):
    """The error for a file that has no column of tags."""


class _Columns(NamedTuple):
    """The layout of a CoNLL file: which columns hold the tokens and the tags, out of how many."""

    token: int
    tag: int
    width: int
    is_sparse: bool
    """Whether only the tokens of entities have a tag."""


def read_conll(
    lines: list[str], name: str, tag_column: int | None, note: Callable[[str], None]
) -> Iterator[Example]:
    """Yield the sentences of a CoNLL file. `tag_column` counts from 1."""
    sample = [_cells(line) for line in lines[:_SAMPLE] if line.strip() and line[:2] != "# "]
    columns = _detect(sample, name, tag_column, note)
    tags = _read_tags(_tag_cells(lines, columns))
    sentence: list[tuple[int, str]] = []
    for number, line in enumerate([*lines, ""], 1):
        # Where the first column counts the tokens, a sentence may end without a blank line.
        restarts = columns.token == 1 and sentence and _restarts(sentence[-1][1], line)
        if restarts or not line.strip():
            if example := _sentence(sentence, columns, tags, name):
                yield example
            sentence = []
        if line.strip():
            sentence.append((number, line))


def _cells(line: str) -> list[str]:
    # Not str.split(): a token may be a no-break space.
    return [cell.strip(" ") for cell in re.split("\t" if "\t" in line else " +", line.strip(" \t"))]


def _tag_cells(lines: list[str], columns: _Columns) -> list[str]:
    """Return the column of tags, less a heading and comments, which would pass for bare labels."""
    cells = [
        row[columns.tag]
        for line in lines
        if len(row := _cells(line)) == columns.width
        and (line[:2] != "# " or _USUAL_TAG.search(row[columns.tag]))
    ]
    return cells[1:] if cells and _HEADING.fullmatch(cells[0]) else cells


def _read_tags(cells: Iterable[str]) -> dict[str, Tag]:
    """Return the tag of each of a column's cells that has one, in any spelling that `ner` takes."""
    spelt = {cell: match[1] for cell in {"O", *cells} if (match := _CELL.fullmatch(cell))}
    spelt = {
        cell: tag
        for cell, tag in spelt.items()
        if _BARE_LABEL.fullmatch(tag) or any(notation.fullmatch(tag) for notation in NOTATIONS)
    }
    split = dict(zip(spelt, split_tags(list(spelt.values())), strict=True))
    has_prefixes = any(prefix for prefix, _ in split.values())
    # Among tags with prefixes, one without is a mistake. Bare labels are read as IO tags.
    return {
        cell: ("O", None) if spelt[cell] == "O" else (prefix or "I", label)
        for cell, (prefix, label) in split.items()
        if prefix or label == "O" or (not has_prefixes and _BARE_LABEL.fullmatch(label))
    }


def _restarts(before: str, line: str) -> bool:
    last = _cells(before)[0]
    return _cells(line)[0] == "1" and last.isdecimal() and last not in ("0", "1")


def _detect(
    rows: list[list[str]], name: str, tag_column: int | None, note: Callable[[str], None]
) -> _Columns:
    """Find the columns of tokens and of tags.

    Tokens are in the first column that is not an id. Tags are in the next that has tags other than
    chunk tags.
    """
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    table = list(zip(*(row for row in rows if len(row) == width), strict=True))
    token = next((n for n in range(width - 2) if not _holds_ids(table[n])), max(0, width - 2))
    labels, sparse = {}, set()
    for column in range(token + 1, width):
        cells = table[column]
        known = _read_tags(cells)
        tags = [known[cell] for cell in cells if cell in known]
        if any("=" in cell for cell in known):
            sparse.add(column)
        counts = Counter(label for _, label in tags if label)
        is_chunks = 2 * sum(counts[phrase] for phrase in _PHRASES) > counts.total()
        # Any word could be a bare label, so only the share of O tells such a column.
        is_bare = any(label in re.split("[|=]", cell) for cell, (_, label) in known.items())
        outside = (len(cells) if column in sparse else len(tags)) - counts.total()
        if is_chunks or (is_bare and 4 * outside < len(cells)):
            continue
        if column in sparse or 2 * len(tags) > len(cells):
            labels[column] = counts
    if tag_column:
        if not token + 1 < tag_column <= width:
            advice = f"Give {token + 2} to {width}: the tokens are in column {token + 1}."
            raise UsageError(f"{name}: column {tag_column} cannot hold the tags", advice)
        return _Columns(token, tag_column - 1, width, tag_column - 1 in sparse)
    if not labels:
        raise NotGoldError(
            f"{name}: this is not gold data: it is not JSON Lines, and has no column of tags",
            "Give a JSON object, or a token and a tag such as B-PER, on each line. If the tags are "
            "bare labels and few are O, name their column with --tag-column.",
        )
    ranked = sorted(labels, key=lambda column: not any(map(_USUAL_TAG.search, table[column])))
    first, *others = [column for column in ranked if labels[column]] or ranked
    if others and labels[first]:
        taken = f"column {first + 1} ({', '.join(sorted(labels[first]))})"
        note(f"{name}: taking the tags of {taken}, not {others[0] + 1}: see --tag-column")
    return _Columns(token, first, width, first in sparse)


def _holds_ids(cells: Sequence[str]) -> bool:
    """Tell whether a column has ids: numbers and ranges, or a name that repeats from row to row."""
    numbers = sum(bool(re.fullmatch(r"\d+(?:[-.]\d+)?", cell)) for cell in cells)
    repeats = sum(cell == before for before, cell in pairwise(cells))
    return numbers > 0.8 * len(cells) or repeats >= len(cells) / 2


def _sentence(
    lines: list[tuple[int, str]], columns: _Columns, known: dict[str, Tag], name: str
) -> Example | None:
    text, tokens, tags = None, list[str](), []
    for number, line in lines:
        cells = _cells(line)
        cell = cells[columns.tag] if len(cells) == columns.width else ""
        tag = known.get("O" if columns.is_sparse and _NO_TAG.fullmatch(cell) else cell)
        if tag is None and not tokens and re.match(r"#(?!\S*\s+[BIMESLU]-)", line):
            if comment := re.match(r"#\s*text\s*[=:] ?(.*)", line, re.IGNORECASE):
                text = comment[1]
        elif cells[0] == "-DOCSTART-" or (columns.token == 1 and _NOT_A_WORD.fullmatch(cells[0])):
            continue
        elif tag and (cells[columns.token].strip() or (cells[columns.token] and not tag[1])):
            tokens.append(cells[columns.token])
            tags.append(tag)
        else:
            raise PrepError(
                f"{name}:{number}: {line!r:.80} is not a token with its tag",
                f"Like the others, it needs {columns.width} columns, with a tag such as B-PER or O "
                f"in column {columns.tag + 1}.",
            )
    if not tokens:
        return None
    text = _join(tokens) if text is None else text
    offsets, spans = _locate(tokens, text), []
    for first, last, label in _entities(tags):
        start, end = offsets[first][0], offsets[last][1]
        what = " ".join(tokens[first : last + 1])
        if start is None or end is None or not _resembles(what, text[start:end]):
            advice = "Make the comment agree with the tokens, or remove it."
            raise PrepError(f"{name}:{lines[0][0]}: {what!r} is not in the `# text`", advice)
        spans.append(Span(start, end, label))
    return Example(text, tuple(spans), lines[0][0])


def _join(tokens: list[str]) -> str:
    """Join tokens with spaces, but for Chinese, Japanese and Thai, whose text has none."""
    gaps = ("" if UNSPACED.search(a[-1] + b[0]) else " " for a, b in pairwise(tokens))
    return "".join(token + gap for token, gap in zip(tokens, [*gaps, ""], strict=True))


def _resembles(tokens: str, text: str) -> bool:
    """Tell whether tokens spell a text, but for a contraction or a style of quotation mark."""
    ours, theirs = "".join(tokens.split()), "".join(text.split())
    return ours == theirs or SequenceMatcher(None, ours, theirs).ratio() > 0.75


def _entities(tags: Sequence[Tag]) -> list[tuple[int, int, str]]:
    """Return each entity's first token, last token and label.

    One reading serves every scheme, from IO to BILOU: an I after anything else opens an entity.
    """
    entities: list[tuple[int, int, str]] = []
    open_label = None
    for index, (prefix, label) in enumerate(tags):
        if label:
            goes_on = label == open_label and prefix in "IMEL"
            entities.append((entities.pop()[0] if goes_on else index, index, label))
        open_label = label if prefix in "BIM" else None
    return entities


def _locate(tokens: list[str], text: str) -> list[tuple[int | None, int | None]]:
    """Return each token's start and end in the text, as far as its first and last letter are there.

    They may not be: German's "im" is the tokens "in" and "dem".
    """
    solid = [offset for offset, character in enumerate(text) if not character.isspace()]
    squeezed = ["".join(token.split()) for token in tokens]
    ours, theirs = "".join(squeezed), "".join(text.split())
    offsets = dict(enumerate(solid))
    if ours != theirs:
        runs = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
        offsets = {a + step: solid[b + step] for a, b, size in runs for step in range(size)}
    ends = list(accumulate(map(len, squeezed)))
    return [
        (offsets.get(end - len(token)), offsets[end - 1] + 1 if end - 1 in offsets else None)
        for token, end in zip(squeezed, ends, strict=True)
    ]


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
        # A newline or a lone surrogate is replaced by one character, so that the offsets hold.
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
