"""What a worker needs to run one preprocessor: its stage, and the files to mirror."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from prep_cli.pipeline.anchors import anchors
from prep_cli.pipeline.libraries import is_library
from prep_cli.pipeline.plugins import package_path
from prep_cli.pipeline.stage import Stage
from prep_cli.system.digests import file_digest
from prep_cli.system.paths import files_in, is_inside


@dataclass(frozen=True)
class Kit:
    token: str
    stage: Stage
    device: str
    counting: bool
    revision: str | None
    files: dict[str, str | None]
    """By absolute path on the client, each one's digest, or None for a folder."""
    moved: dict[str, str]
    """The words of its options that are to point into the mirror, each with its absolute path."""

    @classmethod
    def pack(
        cls, stage: Stage, device: str, counting: bool, revision: str | None, read: Iterable[str]
    ) -> "Kit":
        """`read` has the paths that the preprocessor used on this machine, as it spelled them."""
        read = {path for path in read if os.path.exists(os.path.join(stage.cwd, path))}
        moved = _named_by_options(stage, read)
        paths = {absolute(stage, path) for path in read if _travels(stage, path, moved.values())}
        if stage.plugin and not (stage.plugin.file or is_installed(stage)):
            paths.update(filter(os.path.isdir, [package_path(stage.plugin)]))
        paths.update(*map(files_in, paths.copy()))
        files = {stage.cwd: None} | {path: file_digest(path) for path in sorted(paths)}
        bare = replace(stage, instance=None)
        return cls(os.urandom(8).hex(), bare, device, counting, revision, files, moved)


def mirrored(root: str, path: str) -> str:
    """Return where a worker keeps the client's file of this absolute path."""
    return root + os.path.splitdrive(path)[1]


def absolute(stage: Stage, path: str) -> str:
    return os.path.normpath(os.path.join(stage.cwd, path))


def is_installed(stage: Stage) -> bool:
    """Tell whether the workers must have the plugin themselves, as they must its libraries."""
    plugin = stage.plugin
    return plugin is not None and not plugin.file and is_library(package_path(plugin))


def _named_by_options(stage: Stage, read: Collection[str]) -> dict[str, str]:
    """A value may be mere text that looks like a path, so it must be one that was used."""
    assert stage.spec
    spelt_out = [os.path.normpath(path) for path in read if os.path.isabs(path)]
    words = (word for value in stage.spec.options.values() for word in (value, *value.split(",")))

    def was_used(path: str) -> bool:
        holds_plugin = stage.plugin and is_inside(stage.plugin.folder, path)
        return not holds_plugin and any(is_inside(each, path) for each in spelt_out)

    paths = {word: os.path.normpath(os.path.expanduser(word)) for word in words}
    return {word: path for word, path in paths.items() if was_used(path)}


def _travels(stage: Stage, path: str, named: Collection[str]) -> bool:
    """Leave behind what it would not look for in a mirror: ~/.cache and /etc, say."""
    if not (stage.plugin and os.path.isabs(path)) or any(is_inside(path, n) for n in named):
        return True
    if is_installed(stage) and is_library(path):
        return False
    anchor = anchors(stage, path)[0]
    hidden = any(part.startswith(".") and part.strip(".") for part in anchor.path.split(os.sep))
    return anchor.base != "absolute" and not hidden
