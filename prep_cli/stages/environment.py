"""On a cluster's worker, stop a plugin that reads an environment variable unlike the client's."""

import collections.abc
import os
import sys
from hashlib import sha256
from types import FrameType

from prep_cli.stages.libraries import is_library
from prep_cli.system.paths import is_inside
from preprocessors.errors import PrepError

_FORBIDDEN = "PREP_DIFFERING_VARIABLES"
"""It passes their names on to the plugin's process."""

_OF_THE_MACHINE = (
    *("HOME", "HOSTNAME", "LOGNAME", "PATH", "PWD", "PYTHONPATH", "TMPDIR", "USER"),
    *("CUDA_", "MKL_", "OMP_", "OPENBLAS_", "XDG_"),
)
"""The variables that may differ, and the beginnings of such names."""

_MAPPING_CODE = {os.getenv.__code__.co_filename, collections.abc.Mapping.get.__code__.co_filename}


def digests(salt: str) -> dict[str, bytes]:
    """Return a digest of each variable, since a value may be a secret."""
    return {
        name: sha256(os.fsencode(salt + value)).digest()
        for name, value in os.environ.items()
        if not any(name == own or own == name[: name.find("_") + 1] for own in _OF_THE_MACHINE)
    }


def differing(theirs: dict[str, bytes], salt: str) -> list[str]:
    return sorted({name for name, _ in digests(salt).items() ^ theirs.items()})


def forbid(names: list[str]) -> None:
    """Note the variables that no plugin may read, in this process or its children."""
    os.environ[_FORBIDDEN] = "=".join(names)  # No name has that character.


def watch(package: str) -> None:
    """Make reading a forbidden variable an error for this package, and for local modules."""
    if not (forbidden := set(filter(None, os.environ.get(_FORBIDDEN, "").split("=")))):
        return
    copying: set[tuple[object, int]] = set()
    """The instructions that take the whole environment, as for a subprocess."""

    class Watched(os._Environ[str]):
        """The type of `os.environ`, with the check."""

        def __iter__(self) -> collections.abc.Iterator[str]:
            caller = _caller()
            copying.add((caller.f_code, caller.f_lasti))
            return super().__iter__()

        def __getitem__(self, name: str) -> str:
            if name in forbidden and ((caller := _caller()).f_code, caller.f_lasti) not in copying:
                file = caller.f_code.co_filename
                if is_inside(file.removesuffix(".py"), package) or _is_local(file):
                    raise PrepError(
                        f"it reads the environment variable {name}, which differs on a worker",
                        "Give it the same value on every machine, or make it an option.",
                    )
            return super().__getitem__(name)

    os.environ.__class__ = Watched


def _is_local(file: str) -> bool:
    return not (file.startswith("<") or is_library(file))


def _caller() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_code.co_filename in _MAPPING_CODE and frame.f_back:
        frame = frame.f_back
    return frame
