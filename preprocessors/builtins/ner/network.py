"""The forward pass, for all architectures and both devices."""

import numpy as np

from preprocessors.block import Integers
from preprocessors.builtins.ner.architecture import Architecture
from preprocessors.builtins.ner.cpu_steps import CpuSteps
from preprocessors.builtins.ner.gpu_steps import GpuSteps
from preprocessors.builtins.ner.weights import Weights
from preprocessors.device import Array, ArrayModule


class Network:
    """A BERT encoder with a token classifier. Thread-safe."""

    def __init__(self, architecture: Architecture, weights: Weights, xp: ArrayModule) -> None:
        self.architecture = architecture
        self.weights = weights
        self.xp = xp
        self.steps = (
            CpuSteps(architecture)
            if xp is np
            else GpuSteps(architecture, weights.word_embeddings.dtype, xp)
        )

    def logits(self, ids: Integers, lengths: Integers) -> Array:
        """Return a float32 row per token, given sequences laid end to end without padding.

        On a GPU this makes one upload, and returns without waiting for the result.
        """
        xp, steps, weights = self.xp, self.steps, self.weights
        bounds = np.append([0], np.cumsum(lengths))
        position = np.arange(len(ids)) - np.repeat(bounds[:-1], lengths)
        uploaded = xp.asarray(np.concatenate([ids, position, bounds], dtype=np.int32))
        count = len(ids)
        ids, position, bounds = uploaded[:count], uploaded[count : 2 * count], uploaded[2 * count :]

        x = weights.word_embeddings.take(ids, axis=0)
        x = steps.add_norm(
            x, weights.position_embeddings.take(position, axis=0), weights.embedding_norm
        )
        for layer in weights.layers:
            context = steps.attend(x @ layer.qkv.T, layer.query_bias, bounds)
            x = steps.add_norm(context @ layer.attention_output.T, x, layer.attention_norm)
            inner = steps.add_gelu(x @ layer.intermediate.T, layer.intermediate_bias)
            x = steps.add_norm(inner @ layer.output.T, x, layer.output_norm)
        return x @ weights.classifier.T + weights.classifier_bias
