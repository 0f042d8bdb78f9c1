"""A real Dask scheduler and its workers, as processes on loopback."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
from harness import ROOT, wait_until

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class Cluster(ExitStack):
    """Its processes run in a folder of their own, and so see none of a test's relative paths."""

    def __init__(self, folder, **environment):
        super().__init__()
        self.folder = folder
        self.workers = []
        self.environment = {"ON_A_WORKER": "yes", "XDG_CACHE_HOME": str(folder), **environment}

    def start(self, workers):
        from distributed import Client

        file = self.folder / "scheduler.json"
        self.scheduler = self._spawn("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = Client(self.address, set_as_default=False)
        self.callback(self._close_client)
        for _ in range(workers):
            self.add_worker()
        self.wait_for(workers)
        return self

    def add_worker(self, path=ROOT, threads=1, restarts=False):
        nanny = "--nanny" if restarts else "--no-nanny"
        options = nanny, "--nthreads", str(threads), "--local-directory", self.folder
        self.workers.append(self._spawn("worker", self.address, *options, path=path))

    def wait_for(self, workers):
        wait_until(lambda: len(self.client.nthreads()) == workers)

    def _close_client(self):
        with suppress(OSError):
            self.client.close(timeout=1)

    def _spawn(self, *arguments, path=ROOT):
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *LOOPBACK],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(path)} | self.environment,
            stderr=self.enter_context((self.folder / "log").open("ab")),
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers, which a module's tests share."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster.start(2)


@pytest.fixture
def own_cluster(tmp_path_factory):
    """Not started yet. For a test that breaks it."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def remote(cluster):
    return "--scheduler", cluster.address
