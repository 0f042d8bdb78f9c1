"""The checks of `prep doctor --gpu`: every built-in's GPU path against the CPU."""

import random
import re
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec
from time import perf_counter

import numpy as np

from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.builtins.ner.architecture import Architecture
from preprocessors.builtins.ner.network import (
    Floats,
    Network,
    TensorSource,
    make_network,
    one_blas_thread,
)
from preprocessors.builtins.rules import Rules
from preprocessors.builtins.tagger import NAMES_MODEL
from preprocessors.builtins.tagger.features import Tokens
from preprocessors.builtins.tagger.model import read_model
from preprocessors.builtins.tagger.trainer import Trainer
from preprocessors.contract import Span
from preprocessors.device import ArrayModule, GpuCheck, open_gpu, to_host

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


BATCH_SIZE = 64
_CUES = {"PER": "asked", "LOC": "near", "ORG": "joined"}

TAGS = ("O", *(f"{side}-{label}" for label in ("PER", "ORG", "LOC", "MISC") for side in "BI"))
FULL_SIZE = (Architecture("bert", TAGS), Architecture("distilbert", TAGS, layers=6))
TOLERANCES = {"float32": 1e-4, "float16": 5e-2}


def check_every_path() -> Iterator[GpuCheck]:
    xp = open_gpu()
    yield from check_rules(xp)
    yield from check_tagger(xp)
    yield from check_ner(xp)


def check_rules(xp: ArrayModule, size: int = 32_000_000) -> list[GpuCheck]:
    """Scan about `size` bytes of generated text on both devices, in the blocks that suit each."""
    chunk = _text_with_entities(min(size, CPU_BLOCK_BYTES))
    copies = max(1, size // len(chunk))
    whole = chunk * copies
    rules = Rules()
    rules.extract_block(Block(chunk), np)  # warm up: read the table, compile the kernels
    rules.extract_block(Block(whole), xp)

    began = perf_counter()
    on_cpu = [rules.extract_block(Block(chunk), np) for _ in range(copies)]
    switched = perf_counter()
    on_gpu = rules.extract_block(Block(whole), xp)
    ended = perf_counter()

    lines = chunk.count(b"\n")
    expected = SpanColumns.join([s.on_lines(s.line + i * lines) for i, s in enumerate(on_cpu)])
    agrees = on_gpu.pack() == expected.pack()
    detail = f"{len(expected):,} spans, {'identical' if agrees else 'not the same on the GPU'}"
    megabytes = len(whole) / 1e6
    cpu_rate, gpu_rate = megabytes / (switched - began), megabytes / (ended - switched)
    return [GpuCheck("rules", agrees, detail, "MB/s", cpu_rate, gpu_rate)]


def _text_with_entities(size: int) -> bytes:
    rng = random.Random(0)
    lines = rng.choices(_TEMPLATES, weights=[10] * 4 + [1] * 6, k=size // 70 + 1)
    return re.sub("0", lambda _: rng.choice("0123456789"), "\n".join(lines) + "\n").encode()


def check_tagger(xp: ArrayModule, lines: int = 20_000, steps: int = 30) -> list[GpuCheck]:
    """Train and tag on both devices, with the same batches of generated sentences."""
    block, spans = _lines_with_names(lines)
    tokens = Tokens(block.text)
    base = read_model(NAMES_MODEL)
    trainers, rates = [Trainer(tokens, spans, base, module) for module in (np, xp)], []
    for trainer in trainers:
        rng = np.random.default_rng(0)
        for step in range(steps + 1):
            if step == 1:  # The first compiles the kernels.
                began = perf_counter()
            trainer.learn(rng.integers(lines, size=BATCH_SIZE), rng)
        rates.append(steps * BATCH_SIZE / (perf_counter() - began))
    on_cpu, on_gpu = (to_host(trainer.arrays["weights"]) for trainer in trainers)
    gap = float(np.abs(on_cpu - on_gpu).max())
    detail = f"weights differ by at most {gap:.1e}"
    training = GpuCheck("tagger training", gap < 0.01, detail, "sentences/s", *rates)

    found, rates = [], []
    for model in map(trainers[0].model(trainers[0].parameters()).on, (np, xp)):
        model.tag(tokens)
        began = perf_counter()
        found.append(model.tag(Tokens(block.text)))
        rates.append(lines / (perf_counter() - began))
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


def check_ner(
    xp: ArrayModule,
    architectures: tuple[Architecture, ...] = FULL_SIZE,
    cpu_sentences: int = 16,
    gpu_sentences: int = 1024,
) -> list[GpuCheck]:
    """Compare logits in each dtype, and time one batch of the forward pass alone on each device.

    Sentences have 8 to 48 tokens. The CPU computes the last of those in the GPU's batch, on one
    core, or without the `ner` extra on as many as BLAS chooses.
    """
    checks = []
    for architecture in architectures:
        tensors = seeded_tensors()
        rng = np.random.default_rng(0)
        lengths = np.minimum(rng.integers(8, 49, gpu_sentences), architecture.window)
        ids = rng.integers(architecture.vocabulary, size=lengths.sum())
        shared = lengths[-cpu_sentences:]

        cpu = make_network(tensors, architecture, np, "float32")
        with one_blas_thread() if find_spec("threadpoolctl") else nullcontext():
            expected, cpu_rate = _measure(cpu, ids[-shared.sum() :], shared)
        for dtype, tolerance in TOLERANCES.items():
            gpu = make_network(tensors, architecture, xp, dtype)
            logits, gpu_rate = _measure(gpu, ids, lengths)
            error = float(np.abs(logits[-len(expected) :] - expected).max())
            name = f"ner {architecture.model_type} {dtype}"
            detail = f"logits differ by at most {error:.1e} (allowed: {tolerance:.0e})"
            checks.append(
                GpuCheck(name, error <= tolerance, detail, "sentences/s", cpu_rate, gpu_rate)
            )
    return checks


def seeded_tensors() -> TensorSource:
    """Return a source of random tensors, scaled so that every step of the network matters."""
    rng = np.random.default_rng(0)

    @cache
    def tensor(name: str, shape: tuple[int, ...]) -> Floats:
        noise: Floats = rng.random(tuple(map(abs, shape)), np.float32) - np.float32(0.5)
        noise *= 0.25 if len(shape) == 1 else (4 / shape[1]) ** 0.5
        if len(shape) == 1 and name.endswith(".weight"):  # A layer norm's weight.
            noise += 1
        return noise

    return tensor


def _measure(network: Network, ids: Integers, lengths: Integers) -> tuple[Floats, float]:
    """Return the logits and the sentences per second, after a run that compiles and allocates."""
    to_host(network.logits(ids, lengths))
    started = perf_counter()
    logits = to_host(network.logits(ids, lengths))
    return logits, len(lengths) / (perf_counter() - started)
