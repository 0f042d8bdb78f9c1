"""An encoder's ids as decimal text."""

import numpy as np

from prep_cli.dataset.selection import Ragged
from prep_cli.masking.masked_block import LineValues


def spell_ids(output: LineValues, separator: bytes) -> bytes:
    """Return a line of decimal ids for each line."""
    ids, starts, lengths = Ragged.of(output)
    width = len(str(ids.max(initial=0)))
    cells = np.zeros((len(ids), width + 1), np.uint8)
    rest = ids.astype(np.uint32)
    for column in reversed(range(width)):
        is_shown = rest > 0 if column < width - 1 else True
        tens = rest // 10
        cells[:, column] = ((rest - 10 * tens).astype(np.uint8) + ord("0")) * is_shown
        rest = tens
    cells[:, width] = separator[0]
    cells[(starts + lengths - 1)[lengths > 0], width] = ord("\n")
    cells = np.insert(cells, starts[lengths == 0], [0] * width + [ord("\n")], axis=0)
    return cells.tobytes().translate(None, b"\0")
