"""The calls that a worker answers for the one preprocessor that it hosts."""

import os
import pickle

from prep_cli.stages.file_tracing import FileAccessTracer
from prep_cli.stages.loaded import LoadedStage, StageInfo, StageResult, loading
from prep_cli.stages.plugins import import_plugin, make_preprocessor, package_path
from prep_cli.stages.registry import Description, describe
from prep_cli.stages.stage import Stage
from preprocessors.block import Block

_engine: LoadedStage


def start(stage: Stage, device: str, packed: bytes | None, counting: bool) -> StageInfo:
    """`packed` is an object that was passed from Python."""
    global _engine
    instance, tracer = stage.instance, None
    with loading(stage.name):
        os.chdir(stage.cwd)
        if stage.plugin and stage.spec:
            tracer = FileAccessTracer.everywhere = FileAccessTracer(package_path(stage.plugin))
            instance = make_preprocessor(stage.plugin, stage.name, stage.spec.options)
        elif packed:
            instance = pickle.loads(packed)
            tracer = FileAccessTracer.everywhere = FileAccessTracer()
    assert instance is not None
    _engine = LoadedStage(instance, stage.name, tracer, counting=counting)
    return _engine.start(device)


def process(block: Block) -> StageResult:
    return _engine.process(block)


def describe_plugin(stage: Stage) -> Description:
    assert stage.plugin
    with loading(stage.name):
        found = import_plugin(stage.plugin, stage.name)
        return describe(found if isinstance(found, type) else type(found))
