"""The steps of fitting one preprocessor, in whichever process it is sent to."""

import os
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from prep_cli.stages.loaded import LoadedStage, StageResult, loading
from prep_cli.stages.plugins import describe_failure, make_preprocessor
from prep_cli.stages.serialize import pack_object
from prep_cli.stages.stage import Stage
from prep_cli.stages.state_file import dump_state, read_state, state_path
from preprocessors.contract import Kind, Stateful, kind_of
from preprocessors.errors import PrepError
from preprocessors.marked import MarkedBlock

Result = TypeVar("Result")


class Nature(NamedTuple):
    kind: Kind
    state: str | None
    """The state file's absolute path, if it is stateful."""


class Fitter:
    def __init__(self, stage: Stage, packed: bytes | None = None, token: bytes = b"") -> None:
        self._stage = stage
        self._packed = packed
        self._token = token or os.urandom(8)
        self._made: Any = stage.instance
        self._counts: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker keeps one `Fitter` for all the calls that this one makes."""
        stage = self._stage
        if stage.instance is not None and not self._packed:
            self._packed = pack_object(stage.instance, stage.code)
        return _resident, (replace(stage, instance=None), self._packed, self._token)

    def nature(self) -> Nature:
        instance = self._instance()
        path = state_path(instance) if isinstance(instance, Stateful) else None
        return Nature(kind_of(instance), path and os.path.abspath(path))

    def check_state(self, needed: bool) -> None:
        """Raise now if the state file is someone else's, or is needed and missing."""
        if needed or os.path.exists(state_path(self._instance())):
            read_state(self._instance(), self._stage.name)

    def count(self, block: MarkedBlock) -> StageResult:
        return LoadedStage(self._instance(), self._stage.name, None, counting=True).process(block)

    def absorb(self, counts: bytes) -> None:
        merge, more = self._instance().merge, pickle.loads(counts)
        self._counts = more if self._counts is None else self._guarded(merge, self._counts, more)

    def finish(self, keep: bool) -> tuple[bytes, str]:
        """Return the state file's content, and a few words on it."""
        instance = self._instance()
        kept = read_state(instance, self._stage.name) if keep else None
        state = self._guarded(instance.finish, self._counts, kept)
        content = self._guarded(dump_state, instance, state)
        return content, str(self._guarded(instance.describe, state))

    def _instance(self) -> Any:
        stage = self._stage
        if self._made is None:
            with loading(stage.name):
                if stage.plugin and stage.spec:
                    os.chdir(stage.cwd)
                    self._made = make_preprocessor(stage.plugin, stage.name, stage.spec.options)
                else:
                    self._made = pickle.loads(self._packed or b"")
        return self._made

    def _guarded(self, step: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return step(*arguments)
        except (Exception, SystemExit) as error:
            what, advice = describe_failure(error)
            raise PrepError(f"{self._stage.name} failed: {what}", advice) from error


_residents: dict[bytes, Fitter] = {}


def _resident(stage: Stage, packed: bytes | None, token: bytes) -> Fitter:
    return _residents.setdefault(token, Fitter(stage, packed, token))
