"""The title above a CSV or TSV file's header, which is masked as a field is."""

import re
from collections.abc import Sequence

from prep_cli.sources.table import Layout
from preprocessors.breaks import LINE_BREAK

TitleEntities = Sequence[tuple[int, int, str | None]]
"""The start, end and placeholder of each entity in a title."""

_BOM = "\ufeff"


def title_as_row(layout: Layout) -> bytes:
    """Return the title as a block's row, with a line break for each character that is no text."""
    title, delimiter = _split_head(layout)[1], re.escape(layout.delimiter)
    cell = rf'"((?:[^"]|"")*+)"(?![^{delimiter}\r\n])|([^{delimiter}\r\n]+)'
    row = ["\n"] * len(title)
    for match in re.finditer(cell, title):
        start, end = match.span(match.lastindex or 0)
        row[start:end] = title[start:end].replace("\r", "\n")
    return "".join(row).encode().replace(b"\n", LINE_BREAK) + b"\n" if title.strip() else b""


def with_masked_title(layout: Layout, entities: TitleEntities | None) -> Layout:
    """Return a layout that is fit for output. A title that was never searched is left out."""
    if not (layout.delimiter and layout.columns):
        return layout
    bom, title, header = _split_head(layout)
    for start, end, placeholder in reversed(entities or ()):
        title = title[:start] + (placeholder or title[start:end]).replace('"', "'") + title[end:]
    return layout._replace(head=f"{bom}{'' if entities is None else title}{header}".encode())


def with_restored_title(given: Layout, source: Layout, entities: TitleEntities | None) -> Layout:
    """Return a masked table's layout with its source's title, if it has that one unchanged."""
    if not (entities and given.columns):
        return given
    bom, title, header = _split_head(given)
    if title == _split_head(with_masked_title(source, entities))[1]:
        title = _split_head(source)[1]
    return given._replace(head=f"{bom}{title}{header}".encode())


def _split_head(layout: Layout) -> tuple[str, str, str]:
    """Return the BOM, the title and the header."""
    head = layout.head.decode()
    lines = head.removeprefix(_BOM).encode().splitlines(keepends=True)
    count = len(f"{','.join(layout.columns)},".encode().splitlines())  # A name may have several.
    title, header = (b"".join(part).decode() for part in (lines[:-count], lines[-count:]))
    return _BOM * head.startswith(_BOM), title, header
