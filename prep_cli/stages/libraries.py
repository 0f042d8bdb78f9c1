"""Tell installed libraries from a user's own code and data."""

import os
import sys

import preprocessors
from prep_cli.system.paths import is_inside

_PREP = os.path.dirname(os.path.dirname(__file__)), os.path.dirname(preprocessors.__file__)
_PYTHON = os.path.dirname(os.__file__), os.path.realpath(os.path.dirname(os.__file__))
_SITE_FOLDERS = {
    spelling
    for folder in sys.path
    if os.path.basename(folder) in ("site-packages", "dist-packages")
    for spelling in (os.path.abspath(folder), os.path.realpath(folder))
}
"""Where this Python's packages are installed. Another folder of that name is the user's."""


def is_library(path: str) -> bool:
    """Tell whether an absolute path belongs to Python, an installed package or prep."""
    return any(is_inside(path, home) for home in (*_SITE_FOLDERS, *_PYTHON, *_PREP))


def is_package_data(path: str) -> bool:
    """Tell whether a path is an installed package's data, and not its code or its metadata."""
    if path.endswith((".py", ".pyc")) or ".dist-info" in path or ".egg-info" in path:
        return False
    is_ours = any(is_inside(path, home) for home in _PREP)
    return not is_ours and any(is_inside(path, home) for home in _SITE_FOLDERS)
