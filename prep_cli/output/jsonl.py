"""Records as JSON Lines, assembled a block at a time, with no Python step for each line."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from operator import eq
from typing import Any

from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import NONE
from preprocessors import kernel
from preprocessors.breaks import BREAKS, FIELD_BREAK, SIDE_BREAK, cut
from preprocessors.contract import DEFAULT_TEMPLATE

# These are valid in JSON as they are, but many readers would break the line there.
_BREAKS = ["\x85", "\u2028", "\u2029"]
_SPECIAL = ["\\", '"', *map(chr, [*range(10), *range(11, 32)]), *_BREAKS]
_ESCAPES = {character.encode(): json.dumps(character)[1:-1].encode() for character in _SPECIAL}
_ORDINARY = bytes(set(range(128)) - set(b"".join(_ESCAPES)))

_NO_ENTITIES = b'","entities":[],"original":"'
_PLACEHOLDER = re.compile(rb"<[^<> ]+_[0-9]+>")
_ORIGINAL = b'"original":"'
_LAST_DIGITS = [b'%03d,"text":"' % number for number in range(1000)]


def kept_jsonl(first_line: int, masked: MaskedBlock, source: str | None = None) -> bytes:
    """Return the records that no filter drops."""
    return masked.kept_lines(to_jsonl(first_line, masked, source))


def fits_kernel(masked: MaskedBlock) -> bool:
    """Tell whether the kernel writes this block, so that a thread will do for it."""
    has_fields = _has_fields(masked)
    return bool(kernel.library()) and not (masked.outputs or has_fields or masked.template == NONE)


def _has_fields(masked: MaskedBlock) -> bool:
    """Tell whether its records list their fields, as their text is not just one."""
    return bool(masked.rest and (masked.rest.paths or len(masked.rest.layout.fields) > 1))


def to_jsonl(first_line: int, masked: MaskedBlock, source: str | None = None) -> bytes:
    opening = b"{" + (b"" if source is None else b'"source":%b,' % _json(source)) + b'"line":'
    if fits_kernel(masked):
        placeholders = b"".join(
            b"%b\n%b\n%b\n" % ((name or "").encode(), _before_value(label), _after_value(name))
            for label, name in masked.placeholders
        )
        columns = masked.masked, masked.table, masked.values + b"\n"
        if written := kernel.call("to_jsonl", *columns, placeholders, opening, first_line):
            return written[0]

    escape = escaper(masked.masked, masked.values, masked.text if masked.outputs else b"")
    texts = escape(masked.text).split(b"\n")[:-1]
    values = escape(masked.values).split(b"\n")
    originals = _unmask(masked, texts, values) or escape(masked.original()).split(b"\n")[:-1]
    middles = [_NO_ENTITIES] * len(texts)
    for line, entities in _entities_by_line(masked, values):
        middles[line] = entities
    if plain := masked.plain_entities():
        middles = [b'","entities":%b,"original":"' % _one_line(entities) for entities in plain]
    if encoded := masked.ids:
        from prep_cli.output.arrays import spell_ids

        ids = spell_ids(encoded, b",").split(b"\n")[:-1]
        middles = _with_member(middles, b'"ids":[%b]', ids)
    if masked.rest and _has_fields(masked):
        cells = escape(cut(masked.text, FIELD_BREAK + SIDE_BREAK)).split(b"\n")[:-1]
        names = map(_json, masked.rest.names(len(texts)))
        members = map(b'%b:"%b"'.__mod__, zip(names, cells, strict=True))
        by_row = (b",".join(islice(members, count)) for count in masked.cell_counts())
        middles = _with_member(middles, b'"fields":{%b}', by_row)

    chunks = []
    for rows, thousands, numbers in _by_thousands(first_line, len(texts)):
        joints = [b'"}\n' + opening + thousands] * len(numbers)
        joints[0] = opening + thousands
        pieces = _interleave(joints, numbers, texts[rows], middles[rows], originals[rows])
        chunks += [b"".join(pieces), b'"}\n']
    return b"".join(chunks)


def _with_member(middles: list[bytes], template: bytes, values: Iterable[Any]) -> list[bytes]:
    """Put one more member before each line's original."""
    return [
        b"%b%b,%b" % (middle[: -len(_ORIGINAL)], template % value, _ORIGINAL)
        for middle, value in zip(middles, values, strict=True)
    ]


def _unmask(masked: MaskedBlock, texts: list[bytes], values: list[bytes]) -> list[bytes] | None:
    """Return the originals if there is a quick way, which touches only the lines with entities."""
    is_rewritten = masked.text is not masked.masked
    if masked.template != DEFAULT_TEMPLATE or not masked.placeholders or is_rewritten:
        return None
    lines = dict.fromkeys(masked.entities.line)
    gaps = _PLACEHOLDER.split(b"\n".join(map(texts.__getitem__, lines)))
    if len(gaps) != len(values) + 1:  # A line has text that looks like a placeholder.
        return None
    originals = texts.copy()
    unmasked = b"".join(_interleave(gaps, [*values, b""])).split(b"\n")
    for line, original in zip(lines, unmasked, strict=True):
        originals[line] = original
    return originals


def _by_thousands(first_line: int, count: int) -> Iterator[tuple[slice, bytes, list[bytes]]]:
    """Yield rows whose numbers share their thousands, and the rest of each: formatting is slow."""
    row = 0
    while row < count:
        thousands, rest = divmod(first_line + row, 1000)
        numbers = _LAST_DIGITS[rest : rest + count - row]
        if not thousands:
            numbers = [digits.lstrip(b"0") for digits in numbers]
        yield slice(row, row + len(numbers)), b"%d" % thousands if thousands else b"", numbers
        row += len(numbers)


def _entities_by_line(masked: MaskedBlock, values: list[bytes]) -> Iterable[tuple[int, bytes]]:
    """Return, for each line that has entities, what stands between its text and its original."""
    line, start, end, placeholder_id, _ = masked.entities
    if not line:
        return ()
    labels = [_before_value(label) for label, _ in masked.placeholders]
    closings = [_after_value(name) for _, name in masked.placeholders]
    starts = {offset: b'%d,"end":' % offset for offset in set(start)}
    ends = {offset: b"%d" % offset for offset in set(end)}
    first, last = b'","entities":[{"start":', b'],"original":"'
    joints = (last + b"\n" + first, b',{"start":')
    pieces = _interleave(
        [first, *map(joints.__getitem__, map(eq, line, line[1:]))],
        map(starts.__getitem__, start),
        map(ends.__getitem__, end),
        map(labels.__getitem__, placeholder_id),
        values,
        map(closings.__getitem__, placeholder_id),
    )
    return zip(dict.fromkeys(line), (b"".join(pieces) + last).split(b"\n"), strict=True)


def _before_value(label: str) -> bytes:
    return b',"label":%b,"text":"' % _json(label)


def _after_value(placeholder: str | None) -> bytes:
    return b'","placeholder":%b}' % _json(placeholder)


def _interleave(first: Sequence[bytes], *others: Iterable[bytes]) -> list[bytes]:
    width = 1 + len(others)
    pieces = [b""] * (width * len(first))
    for offset, column in enumerate((first, *others)):
        pieces[offset::width] = column
    return pieces


def _one_line(data: bytes) -> bytes:
    if not data.isascii():
        for special in map(str.encode, _BREAKS):
            data = data.replace(special, _ESCAPES[special])
    return data


@lru_cache(4096)
def _json(text: str | None) -> bytes:
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace")


def escaper(*samples: bytes, breaks: bytes = BREAKS) -> Callable[[bytes], bytes]:
    """Return a function that escapes, between line ends, the special characters in `samples`.

    It spells `breaks` as newlines.
    """
    unusual = b"".join(sample.translate(None, _ORDINARY) for sample in samples)
    needed = [(special, escaped) for special, escaped in _ESCAPES.items() if special in unusual]
    needed += [(bytes([byte]), b"\\n") for byte in breaks if byte in unusual]

    def escape(data: bytes) -> bytes:
        for special, escaped in needed:
            data = data.replace(special, escaped)
        return data

    return escape
