"""CoNLL's formats: a token a line, in columns, with a blank line between sentences."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from typing import NamedTuple

from prep_cli.training.example import Example
from preprocessors.contract import Span
from preprocessors.errors import PrepError
from preprocessors.labels import LABEL

_TAG = re.compile(rf"(?:.*\|)?(?:(?i:ner?|name)=)?(?:O|([BIMESLU])[-_]({LABEL.pattern}))(?:\|.*)?")
"""Alone in its column, or as NER=B-PER among CoNLL-U's miscellany."""

_PHRASES = {"NP", "VP", "PP"}
_SAMPLE = 20_000


class NotGoldError(PrepError):
    """A file has no column of tags."""


class _Columns(NamedTuple):
    token: int
    tag: int
    width: int


def read_conll(lines: list[str], name: str, tag_column: int | None) -> Iterator[Example]:
    """`tag_column` counts from 1."""
    sample = [_cells(line) for line in lines[:_SAMPLE] if line.strip() and line[:2] != "# "]
    columns = _detect(sample, name, tag_column)
    for is_sentence, own in groupby(enumerate(lines, 1), key=lambda pair: bool(pair[1].strip())):
        if is_sentence and (example := _sentence(list(own), columns, name)):
            yield example


def _cells(line: str) -> list[str]:
    # Not str.split(): a token may be a no-break space.
    return [cell.strip(" ") for cell in re.split("\t" if "\t" in line else " +", line.strip(" \t"))]


def _detect(rows: list[list[str]], name: str, tag_column: int | None) -> _Columns:
    """Of the columns that are mostly tags, take the one with the most entities, but no chunks."""
    count = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    rows = [row for row in rows if len(row) == count]
    token = int(count > 2 and sum(row[0].isdecimal() for row in rows) > 0.8 * len(rows))
    entities = {}
    for column in range(token + 1, count):
        tags = [tag for row in rows if (tag := _TAG.fullmatch(row[column]))]
        labels = [tag[2] for tag in tags if tag[2]]
        if 2 * len(tags) > len(rows) and len(_PHRASES.intersection(labels)) < 2:
            entities[column] = len(labels), column
    if tag_column is None and not entities:
        raise NotGoldError(
            f"{name}: this is not gold data: it is not JSON Lines, and has no column of tags",
            "Give a token and a tag such as B-PER or O on each line.",
        )
    return _Columns(token, tag_column - 1 if tag_column else max(entities.values())[1], count)


def _sentence(lines: list[tuple[int, str]], columns: _Columns, name: str) -> Example | None:
    text, tokens, tags = None, list[str](), []
    for number, line in lines:
        cells = _cells(line)
        tag = (
            _TAG.fullmatch(cells[columns.tag])
            if len(cells) == columns.width > columns.tag
            else None
        )
        if tag is None and line.startswith("#") and not tokens:
            if comment := re.match(r"#\s*text\s*[=:] ?(.*)", line):
                text = comment[1]
        elif cells[0] == "-DOCSTART-" or (columns.token and re.fullmatch(r"\d+[-.]\d+", cells[0])):
            continue  # Nor is CoNLL-U's row for a range of words, or for an empty one, a token.
        elif tag and cells[columns.token]:
            tokens.append(cells[columns.token])
            tags.append((tag[1] or "O", tag[2]))
        else:
            raise PrepError(
                f"{name}:{number}: {line!r:.80} is not a token with its tag",
                f"Like the others, it needs {columns.width} columns, with a tag such as B-PER or O "
                f"in column {columns.tag + 1}.",
            )
    if not tokens:
        return None
    text = " ".join(tokens) if text is None else text
    places, spans = _locate(tokens, text), []
    for first, last, label in _entities(tags):
        if (start := places[first][0]) is None or (end := places[last][1]) is None:
            what = " ".join(tokens[first : last + 1])
            advice = "Make the comment agree with the tokens, or remove it."
            raise PrepError(f"{name}:{lines[0][0]}: {what!r} is not in the `# text`", advice)
        spans.append(Span(start, end, label))
    return Example(text, tuple(spans), lines[0][0])


def _entities(tags: Sequence[tuple[str, str | None]]) -> list[tuple[int, int, str]]:
    """One reading serves IOB1, IOB2, BIOES and BILOU: an I after anything else opens an entity."""
    entities: list[tuple[int, int, str]] = []
    open_label = None
    for index, (side, label) in enumerate(tags):
        if label:
            goes_on = label == open_label and side in "IMEL"
            entities.append((entities.pop()[0] if goes_on else index, index, label))
        open_label = label if side in "BIM" else None
    return entities


def _locate(tokens: list[str], text: str) -> list[tuple[int | None, int | None]]:
    """Return each token's start and end in the text, as far as its first and last letter are there.

    They may not be: German's "im" is the tokens "in" and "dem".
    """
    solid = [offset for offset, character in enumerate(text) if not character.isspace()]
    squeezed = ["".join(token.split()) for token in tokens]
    ours, theirs = "".join(squeezed), "".join(text.split())
    places = dict(enumerate(solid))
    if ours != theirs:
        runs = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
        places = {a + step: solid[b + step] for a, b, size in runs for step in range(size)}
    ends = list(accumulate(map(len, squeezed)))
    return [
        (places.get(end - len(token)), places[end - 1] + 1 if end - 1 in places else None)
        for token, end in zip(squeezed, ends, strict=True)
    ]
