"""A block of rows whose fields are aligned, as one block for each side."""

from itertools import compress

import numpy as np

from prep_cli.masking.masked_block import LineValues, MaskedBlock
from preprocessors.block import Block, Integers, gather
from preprocessors.breaks import SIDE_BREAK, cut


def split_sides(block: MaskedBlock) -> list[MaskedBlock]:
    """Return the blocks that aligned sources with these fields as their lines would have."""
    if (count := block.side_count) == 1:
        return [block]
    masked, original = (Block(cut(data, SIDE_BREAK)) for data in (block.masked, block.original()))
    row, start, end, placeholder_id, offset = np.array(block.entities, np.int64)
    line = np.searchsorted(masked.byte_starts, offset, side="right") - 1
    shift = original.starts[line] - original.starts[row * count]
    offset -= masked.byte_starts[line]

    def side(number: int) -> MaskedBlock:
        lines, is_ours = np.arange(number, len(masked), count), line % count == number
        text = masked.take(lines)
        table = [row, start - shift, end - shift, placeholder_id, offset + text.byte_starts[row]]
        return MaskedBlock(
            text.data,
            block.template,
            block.placeholders if is_ours.any() else [],
            np.array(table, "<u4")[:, is_ours].tobytes(),
            b"\n".join(compress(block.values.split(b"\n"), is_ours)),
            block.mismatched if number else (),
            {kind: _take(kind, output, lines) for kind, output in block.outputs.items()},
        )

    return list(map(side, range(count)))


def _take(kind: str, output: LineValues, lines: Integers) -> LineValues:
    if kind == "rewriter":
        return LineValues(Block(cut(output.data, SIDE_BREAK)).take(lines).data, b"")
    sizes = np.frombuffer(output.sizes, "<u4")
    starts = np.append([0], np.cumsum(sizes, dtype=np.int64))
    return LineValues(gather(output.data, starts, lines), sizes[lines].tobytes())
