"""Turn selected rows into lines of output, or into records."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat

from prep_cli.cache.records import Record, RecordBlock
from prep_cli.dataset.dataset import SelectedRows
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.output.ids import spell_ids
from prep_cli.output.jsonl import to_jsonl

Pointer = tuple[RecordBlock, int]
"""A record that has not been made yet, and takes a tenth of the memory."""


def to_lines(names: Sequence[Sequence[str]], to: str, selected: SelectedRows) -> list[bytes]:
    """Return the rows as lines without endings. `names` has the sources of each group."""
    sources = names[selected.group]
    if len(sources) == 1:
        return selected.items(0, partial(_split, to, sources[0] if len(names) > 1 else None))
    sides = (selected.items(side, partial(_split, to, name)) for side, name in enumerate(sources))
    rows = zip(*sides, strict=True)
    if to != "jsonl":
        return [b"\t".join(part.replace(b"\t", b" ") for part in parts) for parts in rows]
    lines, flags = (selected.rows + selected.first_line).tolist(), selected.mismatched.tolist()
    return [
        b'{"line":%d,"mismatched":%b,"records":[%b]}'
        % (line, b"true" if differs else b"false", b",".join(parts))
        for line, differs, parts in zip(lines, flags, rows, strict=True)
    ]


def to_pointers(selected: SelectedRows) -> list[tuple[Pointer, ...]]:
    sides = (selected.items(side, _pointers) for side in range(len(selected.sides)))
    return list(zip(*sides, strict=True))


def to_records(rows: list[tuple[Pointer, ...]]) -> Iterator[tuple[Record, ...]]:
    return (tuple(block[row] for block, row in pointers) for pointers in rows)


def _split(to: str, source: str | None, first_line: int, block: MaskedBlock) -> list[bytes]:
    if to == "ids":
        data = spell_ids(block.outputs["encoder"], b" ")
    else:
        data = to_jsonl(first_line, block, source) if to == "jsonl" else block.text
    return data.split(b"\n")[:-1]


def _pointers(first_line: int, masked: MaskedBlock) -> list[Pointer]:
    block = RecordBlock(first_line, masked)
    return list(zip(repeat(block), range(len(block))))
