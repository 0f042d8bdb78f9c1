"""The inside of a worker process, which hosts one extractor and answers calls to it."""

import os
import pickle
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any

from prep_cli.pipeline.plugins import import_plugin, make_extractor, package_path
from prep_cli.pipeline.registry import Description, describe
from prep_cli.pipeline.stage import Stage
from prep_cli.pipeline.watch import Watch
from prep_cli.runner.engine import Engine, LineError, Piece, Ready, loading
from prep_cli.system.memory import keep_freed_memory
from preprocessors.block import Block
from preprocessors.errors import PrepError, UsageError


class _Calls:
    def start(self, stage: Stage, device: str) -> Ready:
        extractor, watch = stage.extractor, None
        if stage.plugin and stage.spec:
            watch = Watch.everywhere = Watch(package_path(stage.plugin))
            with loading(stage.name):
                extractor = make_extractor(stage.plugin, stage.name, stage.spec.options)
        assert extractor is not None
        self._engine = Engine(extractor, stage.name, watch)
        return self._engine.start(device)

    def extract(self, data: bytes) -> Piece:
        return self._engine.extract(Block(data))

    def describe(self, stage: Stage) -> Description:
        assert stage.plugin
        with loading(stage.name):
            found = import_plugin(stage.plugin, stage.name)
            return describe(found if isinstance(found, type) else type(found))


def serve() -> None:
    keep_freed_memory()
    requests, replies = _claim_pipes()
    inbox: SimpleQueue[tuple[str, tuple[Any, ...]] | None] = SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                inbox.put(pickle.load(requests))
        # The parent is done or dead. Leave a moment for a tidy exit, but do not outlive it.
        inbox.put(None)
        time.sleep(1)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    calls = _Calls()
    while request := inbox.get():
        try:
            reply = getattr(calls, request[0])(*request[1])
        except LineError as error:
            reply = error
        except PrepError as error:  # The parent could not unpickle a plugin's own subclass.
            kind = UsageError if isinstance(error, UsageError) else PrepError
            reply = kind(error.message, error.advice)
        try:
            pickle.dump(reply, replies)
            replies.flush()
        except OSError:
            os._exit(0)


def _claim_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Move the pipes out of a plugin's reach: its `print` goes to stderr, its `input` is empty."""
    requests, replies = os.dup(0), os.dup(1)
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(2 if sys.stderr else null, 1)
    sys.stdout = sys.stderr
    if hasattr(os, "register_at_fork"):
        # A plugin's own children must not hold the pipe open, or this process's death is missed.
        os.register_at_fork(after_in_child=lambda: os.dup2(null, replies, inheritable=False))
    return open(requests, "rb", closefd=False), open(replies, "wb", closefd=False)
