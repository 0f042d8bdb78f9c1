"""Checks that the kernel gives numpy's bytes. The tests and the fuzzer share them."""

import os
from contextlib import suppress
from dataclasses import replace
from unittest.mock import patch

from prep_cli.building.columns import Column
from prep_cli.building.finish import BlockTask, DirectCaller, finish_block
from prep_cli.building.plan import BuildPlan, finish_in_kernel
from prep_cli.cache.manifest import Fingerprint
from prep_cli.output.jsonl import to_jsonl
from prep_cli.sources.source import SourceBlock
from prep_cli.stages.loaded import LoadedStage
from preprocessors import kernel
from preprocessors.builtins.pii import Pii
from preprocessors.builtins.rules import Rules

PIPELINES = {
    "rules": [Rules()],
    "pii": [Pii()],
    "both": [Rules(), Pii()],
    "no URL": [Rules(labels=["EMAIL", "IP", "NUMBER", "PHONE"])],
    "some": [Pii(labels=["ID", "USER"]), Rules(labels=["DATE", "URL"])],
}
TEMPLATES = ["<{label}_{n}>", "[{label}]", "{label}{n}X", "｟{label}：{n}｠"]


def numpy_engine():
    return patch.dict(os.environ, PREP_ENGINE="numpy")


def caller_of(extractor):
    stage = LoadedStage(extractor, extractor.table)
    stage.load("cpu")
    return DirectCaller(lambda method, block: method(stage, block))


def check_block(data, extractors, template=TEMPLATES[0], store="text"):
    """Compare a block's frame and JSON Lines. Return the masked block, or None if declined."""
    source = SourceBlock(data, b"key", 1, data.count(b"\n"), len(data))
    plan = BuildPlan(
        [*range(len(extractors))],
        {},
        (),
        {},
        [],
        [],
        {},
        template,
        None,
        "msgpack",
        store,
        True,
        None,
    )
    if not (found := finish_in_kernel(source, plan, extractors)):
        return None
    with numpy_engine():
        columns = [
            Column(Fingerprint("", None, None, kind="extractor"), source) for _ in extractors
        ]
        stages = dict(enumerate(map(caller_of, extractors)))
        expected = finish_block(BlockTask(source, columns, stages), plan)
        jsonl = to_jsonl(998, expected.masked, "é.txt")
    assert found.masked == expected.masked
    assert (found.frame, found.entry) == (expected.frame, expected.entry)
    assert to_jsonl(998, found.masked, "é.txt") == jsonl
    return found.masked


def check_utf8(data):
    is_valid = data.decode(errors="replace").encode() == data
    assert kernel.confirms_utf8(data) == is_valid, data
    assert is_valid or Rules().extract_packed(data) is None
    assert kernel.count_lines(data) == data.count(b"\n")


def write_damaged(masked, field, at, size, new):
    """Replace some bytes of a block, and write it as JSON Lines. That may raise, but not crash."""
    old = getattr(masked, field)
    at %= len(old) + 1
    with suppress(IndexError, ValueError):
        return to_jsonl(1, replace(masked, **{field: old[:at] + new + old[at + size :]}))
    return None
