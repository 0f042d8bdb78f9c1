"""A coverage-guided fuzzer that holds the kernel equal to numpy. `make fuzz` runs it."""

import sys
from pathlib import Path

import atheris
from engines import PIPELINES, TEMPLATES, check_block, check_utf8, write_damaged
from random_text import random_lines

from preprocessors import kernel

HEADER_BYTES = 6


def check(data):
    """The first bytes choose the settings and the damage, and the rest is the text."""
    pipeline, settings, field, at, size, new = data[:HEADER_BYTES].ljust(HEADER_BYTES)
    text = data[HEADER_BYTES:]
    check_utf8(text)
    extractors = [*PIPELINES.values()][pipeline % len(PIPELINES)]
    template, store = TEMPLATES[settings % len(TEMPLATES)], "spans" if settings > 127 else "text"
    lines = text.decode(errors="ignore").encode() + b"\n"
    if masked := check_block(lines, extractors, template, store):
        write_damaged(masked, ["masked", "table", "values"][field % 3], at, size % 4, bytes([new]))


if __name__ == "__main__":
    assert kernel.library()
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, line in enumerate(random_lines(seed=0, count=1000)):
        (corpus / f"seed-{number}").write_bytes(
            bytes([number % 256]) * HEADER_BYTES + line.encode()
        )
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
