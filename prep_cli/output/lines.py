"""Turn selected rows into lines of output, or into records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle, repeat

from prep_cli.cache.records import Record, RecordBlock
from prep_cli.dataset.dataset import SelectedRows
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.output.arrays import spell_ids
from prep_cli.output.jsonl import to_jsonl
from preprocessors.breaks import LINE_BREAK, decode_lines

_TO_SPACE = bytes.maketrans(b"\t" + LINE_BREAK, b"  ")

Pointer = tuple[RecordBlock, int]
"""A record that has not been made yet, and takes a tenth of the memory."""


def to_lines(
    names: Sequence[Sequence[str]], to: str, only: int | None, selected: SelectedRows
) -> list[bytes]:
    """Return the rows as lines without endings: all sides, or `only` one.

    `names` has the sources of each group.
    """
    sources, sides = names[selected.group], selected.sides
    if len(sides) == 1 or only is not None:
        name = sources[0] if len(names) > 1 else None
        return selected.items(sides[only or 0], partial(_split, to, name))
    # Aligned fields all have the same source.
    by_side = (
        selected.items(s, partial(_split, to, name)) for s, name in zip(sides, cycle(sources))
    )
    rows = zip(*by_side, strict=True)
    if to != "jsonl":
        return [b"\t".join(part.translate(_TO_SPACE) for part in parts) for parts in rows]
    lines, flags = (selected.rows + selected.first_line).tolist(), selected.mismatched.tolist()
    return [
        b'{"line":%d,"mismatched":%b,"records":[%b]}'
        % (line, b"true" if differs else b"false", b",".join(parts))
        for line, differs, parts in zip(lines, flags, rows, strict=True)
    ]


def to_pointers(
    names: Sequence[str | None],
    selected: SelectedRows,
    split_fields: bool = True,
    decode: Callable[[bytes], list[str]] = decode_lines,
) -> list[tuple[Pointer, ...]]:
    """Return each row's sides. Without `split_fields`, aligned fields stay one record.

    `names` has each group's `Record.source`.
    """

    def pointers(first_line: int, masked: MaskedBlock) -> list[Pointer]:
        block = RecordBlock(first_line, masked, names[selected.group], decode)
        return list(zip(repeat(block), range(len(block))))

    sides = selected.sides if split_fields else selected.sources
    return list(zip(*(selected.items(side, pointers) for side in sides), strict=True))


def to_records(rows: Iterable[tuple[Pointer, ...]]) -> Iterator[tuple[Record, ...]]:
    return (tuple(block[row] for block, row in pointers) for pointers in rows)


def _split(to: str, source: str | None, first_line: int, block: MaskedBlock) -> list[bytes]:
    if to == "ids":
        data = spell_ids(block.outputs["encoder"], b" ")
    else:
        data = to_jsonl(first_line, block, source) if to == "jsonl" else block.text
    return data.split(b"\n")[:-1]
