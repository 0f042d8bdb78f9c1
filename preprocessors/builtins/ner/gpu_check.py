"""A check of the GPU's forward pass against the CPU's, on seeded weights, with no download."""

from contextlib import nullcontext
from functools import cache
from importlib.util import find_spec
from time import perf_counter

import numpy as np

from preprocessors.block import Integers
from preprocessors.builtins.ner.architecture import Architecture
from preprocessors.builtins.ner.blas import one_blas_thread
from preprocessors.builtins.ner.network import Network
from preprocessors.builtins.ner.weights import Floats, TensorSource, arrange_weights
from preprocessors.device import ArrayModule, GpuCheck, to_host

TAGS = ("O", *(f"{side}-{label}" for label in ("PER", "ORG", "LOC", "MISC") for side in "BI"))
FULL_SIZE = (Architecture("bert", TAGS), Architecture("distilbert", TAGS, layers=6))
TOLERANCES = {"float32": 1e-4, "float16": 5e-2}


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
        random = np.random.default_rng(0)
        lengths = np.minimum(random.integers(8, 49, gpu_sentences), architecture.window)
        ids = random.integers(architecture.vocabulary, size=lengths.sum())
        shared = lengths[-cpu_sentences:]

        cpu = Network(architecture, arrange_weights(tensors, architecture, np, "float32"), np)
        with one_blas_thread() if find_spec("threadpoolctl") else nullcontext():
            expected, cpu_rate = _measure(cpu, ids[-shared.sum() :], shared)
        for dtype, tolerance in TOLERANCES.items():
            gpu = Network(architecture, arrange_weights(tensors, architecture, xp, dtype), xp)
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
    random = np.random.default_rng(0)

    @cache
    def tensor(name: str, shape: tuple[int, ...]) -> Floats:
        noise: Floats = random.random(tuple(map(abs, shape)), np.float32) - np.float32(0.5)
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
