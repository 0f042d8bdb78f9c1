"""How a table's row stays one line of a block, though its fields may hold many lines.

Three bytes that UTF-8 lacks stand for the breaks inside a row. Each counts as one character, as the
newline does that a record's text has in its place. Plain text has none of them.
"""

import re

LINE_BREAK = b"\xfd"
"""A newline inside a field."""
FIELD_BREAK = b"\xfc"
"""Stands between two fields."""
SIDE_BREAK = b"\xfb"
"""Stands between two fields that are the sides of a parallel corpus."""
BREAKS = LINE_BREAK + FIELD_BREAK + SIDE_BREAK


def has_breaks(data: bytes) -> bool:
    return any(byte in data for byte in BREAKS)


def with_newlines(data: bytes, breaks: bytes = BREAKS) -> bytes:
    """Return the data with a newline in place of each of these breaks."""
    for byte in breaks:
        data = data.replace(bytes([byte]), b"\n")
    return data


def cut(data: bytes, breaks: bytes = BREAKS) -> bytes:
    """Return rows as lines that also end at these breaks. As in a file, CRLF is one line end."""
    if LINE_BREAK in breaks and LINE_BREAK in data and b"\r" in data:
        data = data.replace(b"\r" + LINE_BREAK, LINE_BREAK)
    return with_newlines(data, breaks)


def count_breaks(data: bytes, breaks: bytes = BREAKS) -> int:
    return sum(data.count(byte) for byte in breaks if byte in data)


def rejoin(lines: bytes, like: bytes, breaks: bytes = BREAKS) -> bytes:
    """Undo `cut`: give `lines`, which may have been changed, the breaks of the rows `like`."""
    if not has_breaks(like):
        return lines
    crlf = b"\r%b|" % LINE_BREAK if LINE_BREAK in breaks else b""
    pieces = re.split(b"(%b[\n%b])" % (crlf, breaks), like)
    pieces[::2] = lines.split(b"\n")
    return b"".join(pieces)


def decode_lines(data: bytes, errors: str = "strict") -> list[str]:
    """Return the text of each line of a block, with newlines for its breaks."""
    # Not str.splitlines(): it also breaks at U+2028, which would misalign parallel corpora.
    if not has_breaks(data):
        return data.decode(errors=errors).split("\n")[:-1]
    return [with_newlines(line).decode(errors=errors) for line in data.split(b"\n")[:-1]]


def encode_line(text: str, errors: str = "strict") -> bytes:
    """Return a text as one line of a block, without its ending."""
    return text.encode(errors=errors).replace(b"\n", LINE_BREAK)
