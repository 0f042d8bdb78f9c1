"""The calls that a worker answers for the one extractor that it hosts."""

from prep_cli.pipeline.plugins import import_plugin, make_extractor, package_path
from prep_cli.pipeline.registry import Description, describe
from prep_cli.pipeline.stage import Stage
from prep_cli.pipeline.watch import Watch
from prep_cli.runner.engine import Engine, Piece, Ready, loading
from preprocessors.block import Block

_engine: Engine


def start(stage: Stage, device: str) -> Ready:
    global _engine
    extractor, watch = stage.extractor, None
    if stage.plugin and stage.spec:
        watch = Watch.everywhere = Watch(package_path(stage.plugin))
        with loading(stage.name):
            extractor = make_extractor(stage.plugin, stage.name, stage.spec.options)
    assert extractor is not None
    _engine = Engine(extractor, stage.name, watch)
    return _engine.start(device)


def extract(data: bytes) -> Piece:
    return _engine.extract(Block(data))


def describe_plugin(stage: Stage) -> Description:
    assert stage.plugin
    with loading(stage.name):
        found = import_plugin(stage.plugin, stage.name)
        return describe(found if isinstance(found, type) else type(found))
