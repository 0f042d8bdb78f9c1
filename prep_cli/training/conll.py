"""CoNLL's formats: a token a line, in columns, with a blank line between sentences."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from prep_cli.training.example import Example
from preprocessors.contract import Span
from preprocessors.errors import PrepError, UsageError
from preprocessors.labels import NOTATIONS, split_tags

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
