"""The reader of term lists: one term a line, or a table as spreadsheets save it."""

import csv
import io
import os
import re
from collections.abc import Iterator

from preprocessors.errors import PrepError, UsageError
from preprocessors.helpers.bom import marked_encoding
from preprocessors.labels import LABEL, LABEL_RULE

_LABEL_HEADINGS = {"label", "labels", "type", "tag", "category", "class", "entity type"}
_TERM_HEADINGS = {"term", "terms", "name", "names", "text", "word", "phrase", "entity"}

_Row = tuple[int, list[str]]


def read_terms(
    path: str, label: str | None, encoding: str, name: str = "gazetteer"
) -> dict[str, str]:
    """Return each term's label. Of a term that is listed twice, the first counts."""
    text = _read(path, encoding, name)
    if label and not path.lower().endswith((".csv", ".tsv")):
        terms = dict.fromkeys(_one_a_line(text, path), label)
    else:
        terms = {}
        for term, row_label in _table(_rows(text, path), path, label):
            terms.setdefault(term, row_label)
    if not terms:
        raise PrepError(f"{path}: there is no term in the file", f"Add some, or leave {name} out.")
    return terms


def _one_a_line(text: str, path: str) -> Iterator[str]:
    if "\t" in text and (tab := re.search(r"\S *\t+ *\S", text)):
        line = text.count("\n", 0, tab.start()) + 1
        raise PrepError(f"{path}:{line}: the line has columns", "Leave label= out to use them.")
    return filter(None, map(_tidy, text.split("\n")))


def _read(path: str, encoding: str, name: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read()
        encoding = (marked_encoding(data) or encoding).removesuffix("-sig")
        text = data.decode(encoding).removeprefix("\ufeff")
    except OSError as error:
        advice = f"Give its path from {os.getcwd()}, or from the prep.toml that names it."
        raise PrepError(f"{name}: {path}: cannot read: {error.strerror}", advice) from None
    except LookupError:
        raise UsageError(f"{name}: no encoding named {encoding!r}", "Try cp1252.") from None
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
        if not path.lower().endswith(".csv"):  # Then "Varga, Maria" is a name.
            sample = [re.sub("[,;] ", "", line) for line in sample]
        delimiter = max("\t;,", key=lambda sign: sum(sign in line for line in sample))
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


def _table(rows: list[_Row], path: str, label: str | None) -> Iterator[tuple[str, str]]:
    """Yield terms and labels: the first two columns, unless a heading says which they are."""
    at_term, at_label, width = 0, 1, 1 if label else 2
    for index, (_, cells) in enumerate(rows[:5]):
        headings = [cell.casefold() for cell in cells]
        labels = [column for column, cell in enumerate(headings) if cell in _LABEL_HEADINGS]
        terms = [column for column, cell in enumerate(headings) if cell in _TERM_HEADINGS]
        # Further down, under a title, it takes both to tell a heading from a term.
        if (labels and terms) or (index == 0 and (labels[:1] == [1] or (label and terms))):
            at_term, at_label, width = [*terms, 0][0], [*labels, 1][0], len(cells)
            rows = rows[index + 1 :]
            break
    for line, cells in rows:
        if any(cells[width:]):  # Most likely a term with a comma, which would be half masked.
            advice = 'Put "quotes" around a term with a comma, or head its column "term".'
            raise PrepError(f"{path}:{line}: the row has too many cells", advice)
        cells += [""] * (max(at_term, at_label) + 1 - len(cells))
        term, row_label = cells[at_term], label or cells[at_label]
        if not (label or (term and row_label)):
            advice = "For a term a line, add label=NAME."
            raise PrepError(f"{path}:{line}: a term and a label are needed", advice)
        if not LABEL.fullmatch(row_label):
            raise PrepError(f"{path}:{line}: {row_label!r} cannot be a label", LABEL_RULE)
        if term:
            yield term, row_label


def _tidy(cell: str) -> str:
    return " ".join(cell.split())
