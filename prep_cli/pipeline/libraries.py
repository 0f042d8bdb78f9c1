"""Tell installed libraries from a user's own code and data."""

import os

import prep_cli
import preprocessors
from prep_cli.system.paths import is_inside

_HOMES = (
    os.path.dirname(os.__file__),
    os.path.realpath(os.path.dirname(os.__file__)),
    os.path.dirname(prep_cli.__file__),
    os.path.dirname(preprocessors.__file__),
)


def is_library(path: str) -> bool:
    """Tell whether an absolute path belongs to Python, an installed package or prep."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return installed or any(is_inside(path, home) for home in _HOMES)
