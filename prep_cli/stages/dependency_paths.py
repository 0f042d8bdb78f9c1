"""Name a preprocessor's files in the way that it will look for them next time.

Then a moved folder stays fresh, while the same relative name in another working folder does not.
"""

import os
from typing import NamedTuple

from prep_cli.stages.stage import Stage
from prep_cli.system.paths import is_inside, relative


class DependencyPath(NamedTuple):
    """The path of a file that a stage depends on, with the folder that it is relative to."""

    base: str
    """What `path` is relative to: "plugin", "cwd" or "absolute"."""
    path: str
    primary: bool = True
    """False for a less likely reading of the path, which counts only if there is such a file."""

    def locate(self, stage: Stage) -> str:
        folder = stage.plugin.folder if self.base == "plugin" and stage.plugin else stage.cwd
        return os.path.normpath(os.path.join(folder, self.path))


def dependency_paths(stage: Stage, opened: str) -> list[DependencyPath]:
    """Return the likeliest reading of a path that `stage` opened, then any others."""
    if not os.path.isabs(opened):
        return [DependencyPath("cwd", os.path.normpath(opened))]
    path = os.path.normpath(opened)
    options = stage.spec.options if stage.spec else {}
    for value in options.values():
        named = os.path.normpath(os.path.join(stage.cwd, value))
        if named == stage.cwd:
            continue
        for spelling in (named, os.path.realpath(named)):
            if is_inside(path, spelling):
                by_name = os.path.normpath(os.path.join(value, os.path.relpath(path, spelling)))
                return [DependencyPath("absolute" if os.path.isabs(value) else "cwd", by_name)]

    # An absolute path does not tell whether it came from `__file__`, from `resolve()` or as is.
    readings = [DependencyPath("cwd", relative(path, stage.cwd)), DependencyPath("absolute", path)]
    if stage.plugin:
        readings.insert(0, DependencyPath("plugin", relative(path, stage.plugin.folder)))
        if path == stage.plugin.file or (path.endswith(".py") and _climb(readings[0]) == 0):
            return readings[:1]
    likeliest = min(readings, key=_climb)
    return [likeliest, *(other._replace(primary=False) for other in readings if other != likeliest)]


def _climb(dependency: DependencyPath) -> float:
    """Count the steps up. `../data` is likelier than an absolute path, and `../../..` less so."""
    return 2.5 if dependency.base == "absolute" else dependency.path.split(os.sep).count(os.pardir)
