"""Read a list of terms: one a line, or a table as spreadsheets save it."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterator

from preprocessors.errors import PrepError, UsageError
from preprocessors.labels import LABEL, LABEL_RULE

_LABEL_HEADINGS = {"label", "labels", "type", "tag", "category", "class", "entity type"}
_TERM_HEADINGS = {"term", "terms", "name", "names", "text", "word", "phrase", "entity"}

_Row = tuple[int, list[str]]


def read_terms(path: str, label: str | None, encoding: str) -> dict[str, str]:
    """Return each term's label. Of a term that is listed twice, the first counts."""
    text = _read(path, encoding)
    if label and not path.lower().endswith((".csv", ".tsv")):
        if (tab := re.search(r"\S *\t+ *\S", text)) is not None:
            raise PrepError(
                f"{path}:{text.count(chr(10), 0, tab.start()) + 1}: the line has columns",
                "Leave label= out if the second is the label, or name the file .tsv to ignore it.",
            )
        return dict.fromkeys(filter(None, map(_tidy, text.split("\n"))), label)
    terms: dict[str, str] = {}
    for line, term, own in _columns(_rows(text, path)):
        if not (label or (term and LABEL.fullmatch(own))):
            problem = (
                f"{own!r} cannot be a label" if term and own else "a term and a label are needed"
            )
            advice = LABEL_RULE if term and own else "For a term a line, add label=NAME."
            raise PrepError(f"{path}:{line}: {problem}", advice)
        if term:
            terms.setdefault(term, label or own)
    return terms


def _read(path: str, encoding: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        text = data.decode(encoding).removeprefix("\ufeff")
    except OSError as error:
        advice = f"Give its path from {os.getcwd()}, or from the prep.toml that names it."
        raise PrepError(f"gazetteer: {path}: cannot read: {error.strerror}", advice) from None
    except LookupError:
        raise UsageError(f"gazetteer: no encoding named {encoding!r}", "Try cp1252.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PrepError(
            f"{path}:{line}: byte {data[error.start]:#04x} is not valid {encoding.upper()}",
            "Save it as UTF-8, or add encoding=cp1252 if Excel saved it as plain CSV.",
        ) from None
    if "\0" in text:
        raise PrepError(f"{path}: this is not text", "Save it as CSV, or add encoding=utf-16-le.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _rows(text: str, path: str) -> list[_Row]:
    """Split by whichever delimiter the first rows have most often."""
    if declared := re.match(r"sep=(.)\n", text):  # Excel's own way of saying it.
        delimiter, text = declared[1], text[len("sep=;") :]
    else:
        sample = re.sub('"[^"]*"', "", text[:8192]).split("\n")
        delimiter = max("\t;,", key=lambda each: sum(each in line for line in sample))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, row) for row in reader]
    except csv.Error as error:
        if delimiter != "\t":
            advice = 'Put "quotes" around the whole cell, and double those inside it.'
            raise PrepError(f"{path}:{reader.line_num}: not valid CSV: {error}", advice) from None
        # TSV that was not written by a spreadsheet has no quoting.
        rows = [(number, line.split("\t")) for number, line in enumerate(text.split("\n"), 1)]
    tidied = ((number, list(map(_tidy, row))) for number, row in rows)
    return [row for row in tidied if any(row[1])]


def _columns(rows: list[_Row]) -> Iterator[tuple[int, str, str]]:
    """Yield line, term and label: the first two columns, unless a heading says which they are."""
    term, label = 0, 1
    for index, (_, cells) in enumerate(rows[:5]):
        headings = [cell.casefold() for cell in cells]
        labels = [column for column, cell in enumerate(headings) if cell in _LABEL_HEADINGS]
        terms = [column for column, cell in enumerate(headings) if cell in _TERM_HEADINGS]
        # Further down, under a title, it takes both to tell a heading from a term.
        if (labels and terms) or (index == 0 and (labels[:1] == [1] or headings == ["term"])):
            term, label, rows = [*terms, 0][0], [*labels, 1][0], rows[index + 1 :]
            break
    for line, cells in rows:
        cells += [""] * (max(term, label) + 1 - len(cells))
        yield line, cells[term], cells[label]


def _tidy(cell: str) -> str:
    return " ".join(cell.split())
