"""The escapes of JSON and HTML, which tool calls, logs and crawled pages have in their text."""

import html
import re
from collections.abc import Iterable, Iterator

import numpy as np

from preprocessors.block import Block, Integers, SpanColumns

_ESCAPE = re.compile(
    r'\\(?<!\\\\)\\*+(?:(?P<control>[nrt])|["/]|u(?P<code>[0-9a-fA-F]{4}))'
    r"|&(?:amp;)?(?P<reference>#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|\w{2,8});"
)
"""Text that was escaped twice has more backslashes, or an `&amp;`."""
_QUOTED_DATA = re.compile(r"""["']:|\[["']""")
"""A key or a list, as JSON and Python write them."""


def unescape(line: str) -> str:
    """Return a line with its escapes read as their characters, which may be newlines."""
    return _replace(line, _escapes(line))


def lines_with_escapes(block: Block) -> Integers:
    """Return the lines that have a sign with which an escape starts."""
    data = np.frombuffer(block.data, np.uint8)
    signs = np.flatnonzero((data == ord("\\")) | (data == ord("&")))
    return np.flatnonzero(np.diff(np.searchsorted(signs, block.byte_starts)))


class Unescaped:
    """A `block` with its escapes read as their characters, and the way back to the written one."""

    def __init__(self, written: Block) -> None:
        self._written, lines = written, lines_with_escapes(written)
        found = [
            (offset + start, offset + end, character)
            for offset, line in zip(written.starts[lines].tolist(), lines.tolist(), strict=True)
            for start, end, character in _escapes(written.lines[line])
        ]
        self.block = Block(_replace(written.text, found).encode()) if found else written
        starts, ends = np.array([escape[:2] for escape in found], np.int64).reshape(-1, 2).T
        self._removed = np.append([0], np.cumsum(ends - starts - 1))
        """At `n`, how much shorter the first `n` escapes have made the text."""
        self._characters = starts - self._removed[:-1]

    def as_written(self, spans: SpanColumns) -> SpanColumns:
        """Move spans of `block` to the written block, where they take in their whole escapes."""
        offsets = self.block.starts[spans.line] + np.array([spans.start, spans.end])
        start, end = offsets + self._removed[np.searchsorted(self._characters, offsets)]
        return self._written.spans_at(start, end, spans.label, spans.labels)


def _replace(text: str, escapes: Iterable[tuple[int, int, str]]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end, character in escapes:
        pieces += text[done:start], character
        done = end
    return "".join(pieces) + text[done:]


def _escapes(line: str) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and character of each escape."""
    # A real backslash is written once in text, twice in JSON, and four times in JSON within JSON.
    per_backslash = 4 if '\\":' in line else 2 if _QUOTED_DATA.search(line) else 1
    for match in _ESCAPE.finditer(line):
        start, end = match.span()
        character = match[0][-1]
        if match["control"]:
            may_be_real = match[0].count("\\") % per_backslash == 0
            if may_be_real and (line[end : end + 1].islower() or line.startswith("\\u", end)):
                continue  # A word starts with that letter, as in CORP\robert.
            character = "\n" if character == "n" else " "
        elif match["code"]:  # Half a character is no letter.
            character = chr(int(match["code"], 16)).encode(errors="replace").decode()
        elif match["reference"]:
            character = html.unescape(f"&{match['reference']};")
        if len(character) == 1:
            yield start, end, character
