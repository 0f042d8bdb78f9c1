"""Kills, failing disks, and other processes at the same side file."""

import errno
import os
import signal
import stat
import sys
from pathlib import Path

import pytest
from harness import (
    TICKETS,
    is_running,
    prep,
    records,
    run,
    sentences,
    spawn,
    status_of,
    take_calls,
    texts,
    wait_until,
    worker_ids,
    write,
    write_extractor,
    write_lines,
)

from prep_cli import Corpus
from prep_cli.system.atomic import AtomicFile, Lock

pytestmark = pytest.mark.usefixtures("folder")

GATED = TICKETS.replace(
    "time.sleep(self.pause)",
    "time.sleep(self.pause)\n        while 'gate' in text and os.path.exists('shut'):"
    "\n            time.sleep(0.01)",
)


def at_the_gate():
    return os.path.exists("calls.log") and b"gate" in Path("calls.log").read_bytes()


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_stopped_run_leaves_the_old_side_file_and_no_worker_and_resumes(format, stop, status):
    write("t.py", GATED)
    write("shut", "")
    write_lines("c.txt", [*sentences(50), "gate"])
    side_file = Path(run("c.txt", "--format", format)["side_file"])
    before, options = side_file.read_bytes(), ["c.txt", "-p", "t.py:Tickets pause=0.05", "-j", "1"]

    process = spawn("run", *options)
    wait_until(at_the_gate)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    wait_until(lambda: not any(map(is_running, worker_ids())))
    assert side_file.read_bytes() == before

    take_calls()
    os.unlink("shut")
    prep("run", *options)
    assert len(take_calls()) <= 12  # One time slice's worth.
    assert sorted(os.listdir()) == ["c.txt", side_file.name, "t.py"]
    assert records("--cached") == records("c.txt", "-p", "t.py:Tickets", "--no-cache")


@pytest.mark.parametrize("meanwhile", ["a torn journal", "an edited plugin"])
def test_resuming_uses_only_what_still_holds(meanwhile):
    write("t.py", GATED)
    write("shut", "")
    write_lines("c.txt", [*sentences(30), "gate"])
    options = ["c.txt", "-p", "t.py:Tickets pause=0.05", "-j", "1"]
    process = spawn("run", *options)
    wait_until(at_the_gate)
    process.kill()
    process.communicate()
    os.unlink("shut")
    journal = Path(".c.txt_preprocessed.journal")
    if meanwhile == "a torn journal":
        os.truncate(journal, journal.stat().st_size - 3)
    else:
        write("t.py", GATED.replace('"TICKET"', '"ISSUE"'))
    assert (run(*options)["processed"] == 31) == (meanwhile == "an edited plugin")
    assert records("--cached") == records("c.txt", "-p", "t.py:Tickets", "--no-cache")


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_failing_system_call_leaves_the_old_side_file(format, call, monkeypatch):
    write("c.txt", "1\n")
    side_file = Path(run("c.txt", "--format", format)["side_file"])
    before = side_file.read_bytes()
    write("c.txt", "2\n")

    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, call, fail)
    assert "cannot write: Input/output error" in prep("run", "c.txt", status=1).stderr
    assert side_file.read_bytes() == before
    assert sorted(os.listdir()) == ["c.txt", side_file.name]


@pytest.mark.parametrize("room", [0, 100, 20_000, -100])
def test_a_failing_write_leaves_the_old_side_file(format, room):
    resource = pytest.importorskip("resource")
    write_lines("c.txt", sentences(3000))
    side_file = Path(run("c.txt", "--format", format)["side_file"])
    before = side_file.read_bytes()
    limit = (room % len(before),) * 2
    process = spawn(
        "run",
        "c.txt",
        "--force",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
    )
    message = process.communicate()[1]
    assert process.returncode == 1
    assert "cannot write: File too large" in message
    assert "Traceback" not in message
    assert side_file.read_bytes() == before
    assert not [name for name in os.listdir() if name.endswith((".tmp", ".lock"))]


def test_of_eight_runs_one_works_and_the_others_wait(format):
    write("t.py", GATED)
    write("shut", "")
    write_lines("c.txt", ["gate", *sentences(20)])
    options = ["run", "c.txt", "-p", "t.py:Tickets", "--format", format]
    first = spawn(*options)
    wait_until(at_the_gate)
    others = [spawn(*options) for _ in range(7)]
    for process in others:
        assert "waiting for another prep" in process.stderr.readline()
    assert len(texts("c.txt")) == 21  # A stream does not wait, and does not save.
    assert status_of("c.txt")["status"] == "missing"
    os.unlink("shut")
    for process in first, *others:
        process.communicate()
        assert process.returncode == 0
    assert len(take_calls()) == 21
    assert sorted(os.listdir()) == ["c.txt", f"c.txt_preprocessed.{format}", "t.py"]


@pytest.mark.usefixtures("small_blocks")
def test_a_reader_keeps_its_side_file_through_a_rewrite(format):
    write_lines("c.txt", sentences(900))
    prep("run", "c.txt", "--format", format)
    reader = Corpus("c.txt").stream(cached=True)
    first = next(reader)
    write_lines("c.txt", sentences(500, seed=1))
    prep("run", "c.txt")
    assert [record.original for record in (first, *reader)] == sentences(900)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1 / 0", "c.txt:3001: p.py:Plugin failed: ZeroDivisionError"),
        ("sys.exit(0)", "c.txt:3001: p.py:Plugin failed: SystemExit"),
        ("os.kill(os.getpid(), 9)", "the worker for p.py:Plugin died (signal 9)"),
        ("os._exit(0)", "the worker for p.py:Plugin died (exit status 0)"),
    ],
)
def test_a_plugin_that_raises_or_dies(format, fault, message):
    write_lines("c.txt", [*sentences(3000), "bad", *sentences(3000)])
    write_extractor("p.py", f"if text == 'bad':\n    {fault}\nreturn []", "import os, sys")
    result = prep("run", "c.txt", "-p", "p.py:Plugin", "-j", "2", "--format", format, status=1)
    assert message in result.stderr
    assert result.stderr.startswith("prep: c.txt:")
    assert status_of("c.txt")["status"] == "missing"


@pytest.fixture
def read_only(folder, monkeypatch):
    """Permissions do not bind root, so refuse the first thing that a writer creates."""
    open_lock = Lock._open

    def refuse(lock):
        if os.path.dirname(lock._path) == str(folder):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_lock(lock)

    return lambda: monkeypatch.setattr(Lock, "_open", refuse)


def test_a_read_only_folder(format, read_only, tmp_path):
    write("c.txt", "a 1\nb 2\n")
    prep("run", "c.txt", "--format", format)
    read_only()
    assert run("c.txt")["side_file"] == f"c.txt_preprocessed.{format}"

    write("c.txt", "a 1\nc 3\n")
    message = prep("run", "c.txt").stderr
    assert f"cannot be written; using {tmp_path}/cache/prep" in message
    assert "1 processed" in message
    assert run("c.txt")["rebuilt"] is False
    assert texts("c.txt", "--cached") == ["a <NUMBER_1>", "c <NUMBER_1>"]
    assert "s: cannot write" in prep("run", "c.txt", "--side-file", "s", status=1).stderr


def test_a_side_file_is_never_more_readable_than_its_source(format):
    write("c.txt", "1\n")
    os.chmod("c.txt", 0o640)
    side_file = run("c.txt", "--format", format)["side_file"]
    assert stat.S_IMODE(os.stat(side_file).st_mode) & ~0o640 == 0
    os.chmod("c.txt", 0o600)
    prep("run", "c.txt")
    assert stat.S_IMODE(os.stat(side_file).st_mode) == 0o600


def test_fixing_the_line_that_a_plugin_choked_on_loses_little():
    write("t.py", TICKETS.replace("time.sleep(", "assert text != 'bad'\n        time.sleep("))
    options = ["c.txt", "-p", "t.py:Tickets pause=0.05", "-j", "1"]
    write_lines("c.txt", [*sentences(50), "bad"])
    prep("run", *options, status=1)
    write_lines("c.txt", ["new", *sentences(50), "fixed"])
    assert run(*options)["processed"] <= 13
    assert records("--cached") == records("c.txt", "-p", "t.py:Tickets", "--no-cache")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the worker must notice by itself")
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGHUP])
def test_a_worker_that_is_stuck_in_c_dies_too_and_the_litter_goes(stop):
    stuck = "print(os.getpid(), flush=True)\nre.match(r'(\\w+\\s?)+@', 'word ' * 50)"
    write_extractor("p.py", stuck, "import os, re")
    write("c.txt", "1\n")
    prep("run", "c.txt")
    with spawn(
        *("run", "c.txt", "-p", "p.py:Plugin", "-o", "out"),
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        assert "no longer masked by rules" in process.stderr.readline()
        worker = int(process.stderr.readline())
        process.send_signal(stop)
    wait_until(lambda: not is_running(worker))
    for litter in Path().glob(".out.*"):
        os.utime(litter, (0, 0))
    prep("run", "c.txt", "-o", "out")
    assert [name for name in os.listdir() if name.endswith((".tmp", ".lock"))] == []


def test_writers_of_one_output_leave_each_other_alone():
    with AtomicFile("out") as first:
        first.write(b"1" * 100_000)
        with AtomicFile("out") as second:
            second.commit()
        first.commit()
    assert os.path.getsize("out") == 100_000


def test_with_nowhere_to_save_a_stream_goes_on_and_a_run_says_what_to_do(monkeypatch):
    def refuse(lock):
        raise PermissionError(errno.EACCES, "Permission denied")

    write("c.txt", "1\n")
    monkeypatch.setattr(Lock, "_open", refuse)
    assert texts("c.txt") == ["<NUMBER_1>"]
    assert "XDG_CACHE_HOME" in prep("run", "c.txt", status=1).stderr


def test_a_name_too_long_for_a_side_file_uses_the_users_cache():
    write("c" * 245, "1\n")
    assert "/cache/prep/" in run("c" * 245)["side_file"]
    assert texts("c" * 245, "--cached") == ["<NUMBER_1>"]
    assert "removed" in prep("clean", "c" * 245).stderr


def test_a_source_in_a_private_folder_has_a_private_side_file_elsewhere():
    write("private/c.txt", "1\n")
    os.chmod("private", 0o700)
    os.symlink("private/c.txt", "link.txt")
    assert stat.S_IMODE(os.stat(run("link.txt")["side_file"]).st_mode) == 0o600
