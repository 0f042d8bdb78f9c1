"""Compare `rules` on the GPU with `rules` on the CPU, for `prep doctor --gpu`."""

import random
import re
import time

import numpy as np

from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.builtins.rules import Rules
from preprocessors.device import ArrayModule, GpuCheck

CPU_BLOCK_BYTES = 1_000_000

# Each 0 becomes a random digit, so some dates, addresses and checksums come out invalid.
_TEMPLATES = (
    "Nobody expected the committee to reach a decision before the end of the summer.",
    "The road follows the river for a while, then climbs through woods to the old mill.",
    "I tried that already, and it made no difference at all.",
    "Please let me know whether the second draft reads any better than the first.",
    "Mail zoë00@example.org by 10 March 2031 about the $1,000.00 invoice.",
    "RT @reader_00: sales are up 10.0% to 200,000 copies #bücher",
    "Call +1 202 555 0100 before 8:30 pm, or sign in from 192.0.2.100.",
    "Charge card 4000 0000 0000 0000 or pay into DE00 0000 0000 0000 0000 00.",
    "请在2031年3月10日前写信到li00@example.org，费用是100元。",
    "See https://example.org/archive/" + "0000/" * 20 + "index.html for more. 🙂",
)


def check_rules(xp: ArrayModule, size: int = 32_000_000) -> list[GpuCheck]:
    """Scan about `size` bytes of generated text on both devices, in the blocks that suit each."""
    chunk = _text_with_entities(min(size, CPU_BLOCK_BYTES))
    copies = max(1, size // len(chunk))
    whole = chunk * copies
    rules = Rules()
    rules.extract_block(Block(chunk), np)  # warm up: read the table, compile the kernels
    rules.extract_block(Block(whole), xp)

    began = time.perf_counter()
    on_cpu = [rules.extract_block(Block(chunk), np) for _ in range(copies)]
    switched = time.perf_counter()
    on_gpu = rules.extract_block(Block(whole), xp)
    ended = time.perf_counter()

    lines = chunk.count(b"\n")
    expected = SpanColumns.join([s.on_lines(s.line + i * lines) for i, s in enumerate(on_cpu)])
    agrees = np.array_equal(_rows(on_gpu), _rows(expected))
    detail = f"{len(expected):,} spans, {'identical' if agrees else 'not the same on the GPU'}"
    megabytes = len(whole) / 1e6
    cpu_rate, gpu_rate = megabytes / (switched - began), megabytes / (ended - switched)
    return [GpuCheck("rules", agrees, detail, "MB/s", cpu_rate, gpu_rate)]


def _text_with_entities(size: int) -> bytes:
    rng = random.Random(0)
    lines = rng.choices(_TEMPLATES, weights=[10] * 4 + [1] * 6, k=size // 70 + 1)
    return re.sub("0", lambda _: rng.choice("0123456789"), "\n".join(lines) + "\n").encode()


def _rows(spans: SpanColumns) -> Integers:
    return np.column_stack((spans.line, spans.start, spans.end, spans.label))
