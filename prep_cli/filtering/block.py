"""Filters within one block: the texts that they get, and the records that they drop."""

from collections.abc import Iterable, Sequence

import numpy as np

from prep_cli.cache.side_file import NumberedBlock
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.stages.checks import Checks
from preprocessors.block import Block
from preprocessors.breaks import SIDE_BREAK, cut


def filter_input(
    sees: str, original: bytes, masked: MaskedBlock, reference: Sequence[NumberedBlock] | None
) -> Block | None:
    """Return a line for each record or aligned field, or for each pair.

    `reference` has the first source's blocks, numbered from this one's first line. The first source
    itself has no pairs, as the second scores them.
    """
    if sees != "pair":
        return Block(cut(masked.text if sees == "masked" else original, SIDE_BREAK))
    if not reference:
        return Block(original) if masked.side_count > 1 else None
    seconds = original.split(b"\n")[:-1]
    firsts = b"".join(block.original() for _, block in reference).split(b"\n")
    lines_before_ours = -reference[0][0]
    pairs = zip(firsts[lines_before_ours:], seconds, strict=False)
    return Block(b"".join(b"%b%b%b\n" % (first, SIDE_BREAK, second) for first, second in pairs))


def first_failures(checks: Iterable[bytes], line_count: int) -> bytes:
    """Return `MaskedBlock.dropped`. A row fails if any of its aligned fields does."""
    dropped = np.zeros(line_count, np.uint8)
    for number, packed in enumerate(checks, 1):
        if packed:
            fails = Checks.unpack(packed).failed.reshape(line_count, -1).any(axis=1)
            dropped[fails & (dropped == 0)] = number
    return dropped.tobytes()
