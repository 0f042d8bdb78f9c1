"""The checks of `prep doctor --gpu`: every built-in's GPU path against the CPU."""

from collections.abc import Iterator

from preprocessors.device import GpuCheck, open_gpu


def check_every_path() -> Iterator[GpuCheck]:
    xp = open_gpu()
    from preprocessors.builtins.ner import gpu_check as bert
    from preprocessors.builtins.rules import gpu_check as rules
    from preprocessors.builtins.tagger import gpu_check as tagger

    yield from rules.check_rules(xp)
    yield from tagger.check_tagger(xp)
    yield from bert.check_ner(xp)
