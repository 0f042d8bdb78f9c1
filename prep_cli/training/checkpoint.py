"""The state of an unfinished training, from which the same command resumes."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from prep_cli.system.atomic import AtomicFile, writing
from prep_cli.system.paths import hidden_beside, remove_link
from preprocessors.builtins.tagger.model import pack_arrays, unpack_arrays
from preprocessors.device import Array, to_host
from preprocessors.errors import PrepError


@dataclass
class Progress:
    """The counts of a training run so far, and its best model."""

    step: int = 0
    sentences: int = 0
    last_loss: float = 0.0
    total_loss: float = 0.0
    seconds: float = 0.0
    best_step: int = 0
    best_f1: float = -1.0
    arrays: dict[str, Array] = field(default_factory=dict)
    """The best model's so far."""


class Checkpoint:
    """The file that holds an unfinished training run.

    `identity` stands for the data and every setting that the steps depend on, by name.
    """

    def __init__(self, output: str, identity: dict[str, Any]) -> None:
        self.path = hidden_beside(output, "checkpoint")
        self._identity = identity

    def save(self, progress: Progress, current: Mapping[str, Array]) -> None:
        about = vars(progress) | {"identity": self._identity}
        best = {f"best {name}": array for name, array in about.pop("arrays").items()}
        arrays = {name: to_host(array) for name, array in {**best, **current}.items()}
        with writing(self.path):
            remove_link(self.path)
        with AtomicFile(self.path) as file:
            file.write(pack_arrays(about, arrays))
            file.commit()

    def load(self) -> tuple[Progress, dict[str, Array]] | None:
        """Return the progress and the current arrays, or raise if they are another run's."""
        if not os.path.exists(self.path):
            return None
        advice = "Give what it was started with to resume it, or --force to start afresh."
        try:
            about, arrays = unpack_arrays(self.path)
        except (OSError, ValueError) as error:
            message = f"{self.path}: cannot be read: {error}"
            raise PrepError(message, "--force starts afresh.") from None
        saved = about.pop("identity", {})
        if changed := [name for name, value in self._identity.items() if saved.get(name) != value]:
            raise PrepError(f"{self.path}: an unfinished run differs in its {changed[0]}", advice)
        best = {name[5:]: arrays.pop(name) for name in list(arrays) if name[:5] == "best "}
        return Progress(**about, arrays=best), arrays

    def remove(self) -> None:
        with suppress(OSError):
            os.unlink(self.path)
