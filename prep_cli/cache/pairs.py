"""The records of aligned sources, side by side."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from prep_cli.cache.jsonl import to_jsonl
from prep_cli.cache.side_file import SideFile
from prep_cli.pipeline.masked import MaskedBlock

Line = TypeVar("Line")
Split = Callable[[int, MaskedBlock], Sequence[Line]]
"""Turns a numbered block into something for each of its lines."""


def side_by_side(
    sides: Sequence[SideFile], splits: Sequence[Split[Line]]
) -> Generator[tuple[int, bool, tuple[Line, ...]]]:
    """Yield each line's number, whether its placeholders differ, and its part of each side."""
    with ExitStack() as stack:
        blocks = [
            stack.enter_context(closing(side.blocks(partial(_flagged, split), 1)))
            for side, split in zip(sides, splits, strict=True)
        ]
        for line, row in enumerate(zip(*map(chain.from_iterable, blocks), strict=True), 1):
            parts, flags = zip(*row, strict=True)
            yield line, any(flags), parts


def render_pairs(
    sides: Sequence[SideFile],
    names: Sequence[str],
    to: str,
    skip_mismatched: bool,
    note: Callable[[str], None],
) -> Iterator[bytes]:
    splits = [partial(_json_lines, name) if to == "jsonl" else _columns for name in names]
    mismatched = 0
    with closing(side_by_side(sides, splits)) as rows:
        while chunk := list(islice(rows, 4096)):
            matching = [row for row in chunk if not row[1]]
            mismatched += len(chunk) - len(matching)
            chunk = matching if skip_mismatched else chunk
            if to == "jsonl":
                yield b"".join(
                    b'{"line":%d,"mismatched":%b,"records":[%b]}\n'
                    % (line, b"true" if differs else b"false", b",".join(parts))
                    for line, differs, parts in chunk
                )
            else:
                yield b"".join(b"\t".join(parts) + b"\n" for _, _, parts in chunk)
    if mismatched:
        outcome = "left out" if skip_mismatched else "--skip-mismatched leaves them out"
        note(
            f"placeholders differ in {mismatched:,} of {sides[0].manifest.lines:,} pairs; {outcome}"
        )


def _flagged(
    split: Split[Line], first_line: int, block: MaskedBlock
) -> Iterator[tuple[Line, bool]]:
    lines = split(first_line, block)
    return zip(lines, map(set(block.mismatched).__contains__, range(len(lines))), strict=True)


def _columns(_: int, block: MaskedBlock) -> list[bytes]:
    return block.text.replace(b"\t", b" ").split(b"\n")[:-1]


def _json_lines(source: str, first_line: int, block: MaskedBlock) -> list[bytes]:
    return to_jsonl(first_line, block, source).split(b"\n")[:-1]
