"""Masking by the kernel: numbered or plain placeholders, for spans as it packs them."""

import re
from functools import lru_cache
from typing import NamedTuple

from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import NONE, Template, fold_label
from preprocessors import kernel


class PackedSpans(NamedTuple):
    """Sorted, disjoint spans: a line, a start, an end and an index into `labels`, as uint32."""

    data: bytes
    labels: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self.data) // 16


def merge_packed(first: PackedSpans, second: PackedSpans) -> PackedSpans | None:
    """Do as `merge_overlaps` does for two extractors."""
    labels = tuple(dict.fromkeys([*first.labels, *second.labels]))
    merged = kernel.call("merge", first.data, second.data, bytes(map(labels.index, second.labels)))
    return PackedSpans(merged[0], labels) if merged else None


def mask_packed(
    lines: bytes, entities: PackedSpans, template: Template
) -> tuple[MaskedBlock, bytes] | None:
    """Return the masked block, and the spans with a placeholder's index in place of each label.

    It returns None for what is left to `mask`, such as a line with a placeholder's look-alike.
    """
    spans, labels = entities
    if template.keyed or template.text == NONE or len(set(map(fold_label, labels))) < len(labels):
        return None
    if not (located := kernel.call("locate", lines, spans, template.telltale_bytes, results=3)):
        return None
    ranges, values, suspects = located
    if template.numbered and suspects and _look_alikes(template.text, labels).search(suspects):
        return None
    numbered = kernel.call(
        "number", lines, spans, ranges, len(labels), template.numbered, results=2
    )
    if not numbered:
        return None
    spans, codes = numbered
    pairs = (divmod(code, len(labels)) for code in memoryview(codes).cast("I"))
    placeholders = [_placeholder(template.text, labels[label], n) for n, label in pairs]
    spelled = "".join([f"{placeholder}\n" for _, placeholder in placeholders]).encode()
    if not (substituted := kernel.call("substitute", lines, spans, ranges, spelled, results=2)):
        return None
    text, table = substituted
    return MaskedBlock(text, template.text, placeholders, table, values[:-1]), spans


@lru_cache(4096)
def _placeholder(template: str, label: str, n: int) -> tuple[str, str | None]:
    return label, Template(template).fill(label, n)


@lru_cache
def _look_alikes(template: str, labels: tuple[str, ...]) -> re.Pattern[bytes]:
    return Template(template).look_alikes(labels)
