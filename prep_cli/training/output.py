"""Where a model is to be written."""

import os

from prep_cli.system.atomic import AtomicFile
from preprocessors.errors import UsageError
from preprocessors.tagger.model_file import FORMAT, unpack_arrays


def check_output(path: str) -> None:
    """Refuse, before any work, a path that cannot be written or that holds something else."""
    if path == "-" or (os.path.exists(path) and not _is_replaceable(path)):
        raise UsageError(
            f"{path} is not a tagger model, so it stays", "Name another file for the model."
        )
    AtomicFile(path).discard()


def _is_replaceable(path: str) -> bool:
    try:
        return os.path.isfile(path) and (
            not os.path.getsize(path) or unpack_arrays(path)[0].get("format") == FORMAT
        )
    except (OSError, ValueError):
        return False
