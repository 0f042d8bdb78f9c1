"""The functions that Dask is given. They travel by value, and use only what they import.

So the scheduler needs no prep, and a worker with another prep, or none, can still say so.
"""

from typing import Any


def release() -> str:
    """Name what decides this machine's results. Two checkouts can have one version number."""
    import hashlib
    import sys
    from importlib import import_module
    from pathlib import Path

    try:
        packages = import_module("prep_cli"), import_module("preprocessors")
    except ImportError:
        return "no prep"
    code = hashlib.sha256()
    for folder in (Path(package.__file__ or "").parent for package in packages):
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".py", ".c", ".h", ".cu", ".zst"):
                code.update(path.read_bytes())
    python = ".".join(map(str, sys.version_info[:2]))
    version = getattr(packages[0], "__version__", "of an unknown version")
    return f"prep {version} (code {code.hexdigest()[:8]}) on Python {python}"


async def init_worker(
    session: str, client: tuple[str, dict[str, str | None]], dask_worker: Any
) -> str:
    """Make a `WorkerState`, if the worker's release is the client's. Return that release."""
    import asyncio

    ours, variables = client

    def open_state() -> str:
        if (theirs := release()) == ours and session not in vars(dask_worker):
            from prep_cli.executors.dask.worker import WorkerState

            WorkerState(session, vars(dask_worker), dask_worker.local_directory, variables)
        return theirs

    return await asyncio.to_thread(open_state)


async def call_worker(session: str, request: bytes, dask_worker: Any) -> bytes | None:
    """Call one worker's state, outside the scheduler's queue."""
    import asyncio

    state = vars(dask_worker).get(session)
    return await asyncio.to_thread(state.handle, request) if state else None


def run_task(session: str, request: bytes) -> tuple[str, bytes | None]:
    """Call the state of whichever worker the scheduler has chosen."""
    from distributed import get_worker

    worker = get_worker()
    state = vars(worker).get(session)
    return worker.address, state.handle(request) if state else None
