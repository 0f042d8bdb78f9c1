"""Restore a whole block at once, but for the lines that may need repairs or have problems.

It knows only the default template. `masking/restore.py` gives the same result for any line that
is done here, and is left all the others.
"""

import re
from codecs import BOM_UTF8
from itertools import repeat

import numpy as np

from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import Template
from prep_cli.masking.restore import damaged_pattern, mangled_pattern
from preprocessors.block import Block, Integers, Mask
from preprocessors.contract import DEFAULT_TEMPLATE
from preprocessors.labels import RULES_LABELS
from preprocessors.marked import MARK

_TEMPLATE = Template(DEFAULT_TEMPLATE)
_PLACEHOLDER = re.compile(rb"(<[A-Z][A-Z_]*[0-9]+>)")

_SIGNS = b"<_>&#@[" + bytes(sign.encode()[0] for sign in "＜▁⁇Ġ")
"""Beside a digit, what `mangled_pattern` or `damaged_pattern` finds has one of these bytes."""
_DIGIT, _SIGN = 1, 2
_KINDS = bytes(_DIGIT * (b in b"0123456789") + _SIGN * (b in _SIGNS) for b in range(256))


def restore_intact(block: MaskedBlock, rows: Integers, given: bytes) -> tuple[bytes, Mask]:
    """Restore the lines that stand for these rows, and tell which of them must be done again."""
    parts = _PLACEHOLDER.split(given)
    rest = Block(MARK.join(parts[::2]))
    labels = tuple(sorted({*RULES_LABELS, *(label for label, _ in block.placeholders)}))
    is_doubtful = _has_look_alike(rest, labels) | _may_be_trimmed(rest)
    if b"\r" in block.masked or BOM_UTF8 in block.masked:
        is_doubtful |= _may_be_trimmed(Block(block.masked))[rows]

    # A key is `line * width + id`, for each placeholder that is due, and for each that is found.
    id_of = {(name or "").encode(): n for n, (_, name) in enumerate(block.placeholders)}
    width, unknown_id = len(block.placeholders) + 1, len(block.placeholders)
    entity_rows, _, _, entity_ids, _ = np.array(block.entities, np.int64).reshape(5, -1)
    entities = np.flatnonzero(np.isin(entity_rows, rows))
    due = np.searchsorted(rows, entity_rows[entities]) * width + entity_ids[entities]
    marks = np.flatnonzero(np.frombuffer(rest.data, np.uint8) == MARK[0])
    found_lines = np.searchsorted(rest.byte_starts, marks, side="right") - 1
    found_ids = np.fromiter(map(id_of.get, parts[1::2], repeat(unknown_id)), np.int64)
    found = found_lines * width + found_ids

    is_doubtful[_unmatched(found, due) // width] = True
    if len(due):
        order = np.argsort(due, kind="stable")
        matching = entities[order].take(np.searchsorted(due[order], found), mode="clip")
        parts[1::2] = map(block.values.split(b"\n").__getitem__, matching.tolist())
    return b"".join(parts), is_doubtful


def _has_look_alike(text: Block, labels: tuple[str, ...]) -> Mask:
    kinds = np.frombuffer(text.data.translate(_KINDS), np.uint8)
    found: Mask = np.bitwise_or.reduceat(kinds, text.byte_starts[:-1]) == _DIGIT | _SIGN
    if lines := text.take(np.flatnonzero(found)).lines:
        mangled, damaged = mangled_pattern(_TEMPLATE, labels), damaged_pattern(_TEMPLATE, labels)
        found[found.copy()] = [bool(mangled.search(line) or damaged.search(line)) for line in lines]
    return found


def _may_be_trimmed(text: Block) -> Mask:
    """Tell which lines may start with a BOM or end with a CR, which a file does not give back."""
    data, starts = np.frombuffer(text.data, np.uint8), text.byte_starts
    ends = data.take(starts[1:] - 2, mode="clip")
    return np.asarray((data[starts[:-1]] == BOM_UTF8[0]) | (ends == ord("\r")))


def _unmatched(ours: Integers, theirs: Integers) -> Integers:
    """Return the keys that are not equally often in both."""
    keys, index = np.unique(np.append(ours, theirs), return_inverse=True)
    excess = np.bincount(index, np.repeat([1, -1], [len(ours), len(theirs)]), len(keys))
    return keys.take(np.flatnonzero(excess))
