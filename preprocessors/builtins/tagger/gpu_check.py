"""Compare the tagger's training and tagging on the GPU with the CPU's, for `prep doctor --gpu`."""

import random
import time

import numpy as np

from preprocessors.block import Block, SpanColumns
from preprocessors.builtins.tagger.features import Tokens
from preprocessors.builtins.tagger.trainer import Trainer
from preprocessors.contract import Span
from preprocessors.device import ArrayModule, GpuCheck, to_host

BATCH_SIZE = 64
_CUES = {"PER": "asked", "LOC": "near", "ORG": "joined"}


def check_tagger(xp: ArrayModule, lines: int = 20_000, steps: int = 30) -> list[GpuCheck]:
    block, spans = _lines_with_names(lines)
    tokens = Tokens(block.text)
    trainers, rates = [Trainer(tokens, spans, {}, module) for module in (np, xp)], []
    for trainer in trainers:
        rng = np.random.default_rng(0)
        for step in range(steps + 1):
            if step == 1:  # The first compiles the kernels.
                began = time.perf_counter()
            trainer.learn(rng.integers(lines, size=BATCH_SIZE), rng)
        rates.append(steps * BATCH_SIZE / (time.perf_counter() - began))
    on_cpu, on_gpu = (to_host(trainer.arrays["weights"]) for trainer in trainers)
    gap = float(np.abs(on_cpu - on_gpu).max())
    detail = f"weights differ by at most {gap:.1e}"
    training = GpuCheck("tagger training", gap < 0.01, detail, "sentences/s", *rates)

    found, rates = [], []
    for model in (trainers[0].model().on(module) for module in (np, xp)):
        model.tag(tokens)
        began = time.perf_counter()
        found.append(model.tag(Tokens(block.text)))
        rates.append(lines / (time.perf_counter() - began))
    # Sums in another order can flip a near-tie.
    differing = sum(a != b for a, b in zip(*(spans.by_line(lines) for spans in found), strict=True))
    agrees = differing <= lines / 1000 and len(found[0]) > 0
    detail = f"{len(found[0]):,} spans; {differing} of {lines:,} lines differ"
    return [training, GpuCheck("tagger", agrees, detail, "sentences/s", *rates)]


def _lines_with_names(count: int) -> tuple[Block, SpanColumns]:
    rng = random.Random(0)
    words = ["".join(rng.choices("aeioubdfgklmnprst", k=rng.randint(2, 9))) for _ in range(5000)]
    lines, spans = [], []
    for label in rng.choices(list(_CUES), k=count):
        before = " ".join([*rng.choices(words, k=rng.randrange(30)), _CUES[label], ""])
        name = " ".join(rng.choices(words, k=rng.randint(1, 2))).title()
        lines.append(f"{before}{name} {rng.choice(words)}.")
        spans.append([Span(len(before), len(before + name), label)])
    return Block.of(lines), SpanColumns.of(spans)
