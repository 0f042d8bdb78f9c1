"""Workers and schedulers that die, differ or are not there."""

import asyncio
import shutil
import signal
import socket
from pathlib import Path

import pytest
from harness import (
    ROOT,
    TICKETS,
    is_running,
    prep,
    records,
    run,
    sentences,
    spawn,
    wait_until,
    worker_ids,
    write,
    write_extractor,
    write_lines,
)

from prep_cli import __version__
from prep_cli.executors.dask import worker

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def slow(tmp_path):
    """The arguments of a run that takes some seconds, and the log of its calls."""
    write("t.py", TICKETS)
    write_lines("c.txt", sentences(600))
    log = tmp_path / "log"
    log.touch()
    return ("c.txt", "-p", f"t.py:Tickets pause=0.01 log={log}", "-p", "rules"), log


def expected():
    return records("c.txt", "--no-cache", "-p", "t.py:Tickets", "-p", "rules")


def test_a_worker_that_is_killed_midway_costs_no_record(own_cluster, slow):
    (arguments, log), cluster = slow, own_cluster.start(2)
    with spawn("run", *arguments, "--scheduler", cluster.address) as process:
        wait_until(lambda: len(worker_ids(log)) == 3)  # The third is this machine's.
        cluster.workers[0].kill()
        assert process.poll() is None
        assert process.wait() == 0, process.stderr.read()
    assert records("--cached") == expected()
    assert not any(map(is_running, worker_ids(log)))


def test_work_that_kills_each_worker_that_restarts_is_an_error(own_cluster, tmp_path):
    kills = tmp_path / "kills"
    body = f"""
    if text == "b":
        with open({str(kills)!r}, "a") as log:
            log.write("x")
        os.kill(os.getppid(), signal.SIGKILL)
        os._exit(1)
    return []
    """
    write_extractor("p.py", body, "import os, signal")
    write("c.txt", "a\nb\n")
    cluster = own_cluster.start(0)
    cluster.add_worker(restarts=True)
    cluster.wait_for(1)
    arguments = "c.txt", "-p", "p.py:Plugin", "--scheduler", cluster.address
    assert "workers died" in prep("run", *arguments, status=1).stderr
    assert kills.read_text() == "xxx"


def test_ctrl_c_leaves_nothing_on_the_workers(own_cluster, slow):
    (arguments, log), cluster = slow, own_cluster.start(2)
    Path("shards").mkdir()
    for number in range(4):
        write_lines(f"shards/{number}", sentences(300, seed=number))
    with spawn("run", "shards", *arguments, "--scheduler", cluster.address) as process:
        wait_until(lambda: len(worker_ids(log)) == 3)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert not list(cluster.folder.rglob("prep-*"))
    assert not any(map(is_running, worker_ids(log)))


def test_a_run_waits_for_a_worker_and_resumes_after_its_scheduler_is_lost(own_cluster, slow):
    (arguments, log), cluster = slow, own_cluster.start(0)
    with spawn("run", *arguments, "--scheduler", cluster.address) as process:
        assert "waiting for a worker" in process.stderr.readline()
        cluster.add_worker(threads=2)
        assert "--nthreads 1" in process.stderr.readline()
        wait_until(lambda: log.read_bytes().count(b"\n") > 250)
        cluster.scheduler.kill()
        assert process.wait() == 1
        said = process.stderr.read()
    assert said.startswith(f"prep: {cluster.address}: lost the connection"), said
    assert said.count("\n") == 2
    log.unlink()
    run(*arguments)
    assert 0 < log.read_bytes().count(b"\n") < 500
    assert records("--cached") == expected()


@pytest.mark.parametrize(
    ("file", "addition", "theirs"),
    [
        ("prep_cli/__init__.py", "__version__ = '0.0.9'", "has prep 0.0.9"),
        ("preprocessors/builtins/rewriters.py", "# Edited.", f"has prep {__version__} (code"),
        ("prep_cli/__init__.py", "raise ImportError", "has no prep"),
    ],
)
def test_a_worker_with_another_prep_is_refused(file, addition, theirs, own_cluster, tmp_path):
    for package in "prep_cli", "preprocessors":
        shutil.copytree(ROOT / package, tmp_path / "other" / package)
    with (tmp_path / "other" / file).open("a") as code:
        code.write(addition)
    cluster = own_cluster.start(0)
    cluster.add_worker(tmp_path / "other")
    cluster.wait_for(1)
    write("c.txt", "1\n")
    said = prep("run", "c.txt", "--scheduler", cluster.address, status=1).stderr
    assert theirs in said
    assert "Install this prep on every worker" in said


@pytest.mark.parametrize("command", [["run"], ["fit", "-p", "vocab state=vocab.json"]])
def test_a_closed_port_is_a_clear_error(command):
    write("c.txt", "1\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        said = prep(*command, "c.txt", "--scheduler", address, status=1).stderr
    assert f"{address}: no Dask scheduler answers (Connection refused)" in said


@pytest.mark.parametrize("address", ["", "127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:port"])
def test_what_is_no_address(address):
    write("c.txt", "1\n")
    assert "tcp://host:8786" in prep("run", "c.txt", "--scheduler", address, status=2).stderr


def test_an_idle_workers_state_is_removed(monkeypatch):
    monkeypatch.setattr(worker, "_IDLE_SECONDS", 0.5)
    home = {}
    worker.WorkerState("session", home, ".", {})
    assert (list(home), len(list(Path().iterdir()))) == (["session"], 1)
    wait_until(lambda: not (home or list(Path().iterdir())))


def test_a_slow_download_is_waited_for(remote, monkeypatch):
    from distributed import Client

    from prep_cli.executors.dask import executor

    gather = Client._gather

    async def slowly(*arguments, **options):
        await asyncio.sleep(0.3)
        return await gather(*arguments, **options)

    monkeypatch.setattr(Client, "_gather", slowly)
    monkeypatch.setattr(executor, "_POLL_SECONDS", 0.1)
    write("c.txt", "1\n")
    assert run("c.txt", *remote)["entities"] == 1
