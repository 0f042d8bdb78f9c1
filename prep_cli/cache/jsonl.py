"""Records as JSON Lines, a block at a time: one `%` operation writes all of its lines."""

import json
from collections.abc import Callable

from prep_cli.pipeline.masked import MaskedBlock

# The last three are valid in JSON as they are, but many readers would break the line there.
_SPECIAL = ["\\", '"', *map(chr, [*range(10), *range(11, 32)]), "\x85", "\u2028", "\u2029"]
_ESCAPES = {character.encode(): json.dumps(character)[1:-1].encode() for character in _SPECIAL}
_ORDINARY = bytes(set(range(256)) - {special[-1] for special in _ESCAPES})


def to_jsonl(first_line: int, masked: MaskedBlock, source: str | None = None) -> bytes:
    original = masked.original()
    escape = _escaper(original + "".join(p or "" for _, p in masked.kinds).encode())
    texts = escape(masked.text).split(b"\n")[:-1]
    fields: list[object] = [None] * (3 * len(texts))
    fields[0::3] = range(first_line, first_line + len(texts))
    fields[1::3] = texts
    fields[2::3] = _entity_lists(masked, escape(masked.values).split(b"\n"), len(texts))

    named = b"" if source is None else b'"source":%b,' % _literal(source)
    opening = b"{" + named + b'"line":%d,"text":"%b","entities":[%b],"original":"'
    body = escape(original).replace(b"%", b"%%").replace(b"\n", b'"}\n' + opening, len(texts) - 1)
    return b"".join((opening, memoryview(body)[:-1], b'"}\n')) % tuple(fields)


def _entity_lists(masked: MaskedBlock, values: list[bytes], line_count: int) -> list[bytes]:
    forms = [
        b'{"start":%d,"end":%d,"label":'
        + _literal(label)
        + b',"text":"%b","placeholder":'
        + _literal(placeholder)
        + b"}"
        for label, placeholder in masked.kinds
    ]
    by_line: dict[int, list[bytes]] = {}
    for line, start, end, kind, value in zip(*masked.entities[:4], values, strict=False):
        by_line.setdefault(line, []).append(forms[kind] % (start, end, value))
    lists = [b""] * line_count
    for line, entities in by_line.items():
        lists[line] = b",".join(entities)
    return lists


def _literal(text: str | None) -> bytes:
    """Return JSON that can stand in a `%` template."""
    encoded = json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace")
    return encoded.replace(b"%", b"%%")


def _escaper(sample: bytes) -> Callable[[bytes], bytes]:
    """Return a function that escapes, between line ends, the special characters in `sample`."""
    last_bytes = sample.translate(None, _ORDINARY)
    needed = [pair for pair in _ESCAPES.items() if pair[0][-1] in last_bytes and pair[0] in sample]

    def escape(data: bytes) -> bytes:
        for special, escaped in needed:
            data = data.replace(special, escaped)
        return data

    return escape
