"""Input past a limit, a machine that runs out of something, and signals that come early."""

import errno
import fcntl
import os
import resource
import signal
import tracemalloc

import pytest
import zstandard
from harness import prep, sentences, spawn, texts, write, write_extractor, write_lines

from prep_cli import Corpus, PrepError
from prep_cli.building import finish, plan
from prep_cli.dataset import dataset
from prep_cli.sources.source import Source

pytestmark = pytest.mark.usefixtures("folder")


def test_a_line_of_too_many_entities_is_refused(monkeypatch):
    monkeypatch.setattr(finish, "MAX_LINE_ENTITIES", 3)
    write("c.txt", "1; 2; 3\n4; 5; 6\n")
    prep("run", "c.txt")
    write("c.txt", "1; 2; 3\n4; 5; 6; 7\n")
    message = prep("run", "c.txt", status=1).stderr
    assert "c.txt:2: the line has 4 entities, and the limit is 3" in message


def test_a_compressed_line_is_refused_before_much_of_it_is_in_memory():
    with zstandard.open("c.zst", "wb") as file:
        for _ in range(300):
            file.write(b"a" * (1 << 20))
    tracemalloc.start()
    with pytest.raises(PrepError, match="the line is over"):
        list(Source("c.zst", None, "strict", 1 << 20).reader())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 << 20


@pytest.mark.usefixtures("small_blocks")
def test_a_shuffles_window_is_bounded_in_lines_too(monkeypatch):
    monkeypatch.setattr(dataset, "_MOST_BLOCK_LINES", 200)
    write("c.txt", "\n" * 40_000)
    lines = [record.line for record in Corpus("c.txt").stream(shuffle=True, window=20)]
    assert sorted(lines) == list(range(1, 40_001))
    # The first window has a few whole blocks, of some 1,500 lines each.
    first = set(lines[:7_000])
    assert sum(line + 1 in first for line in first) > 4_000


@pytest.mark.parametrize("sources", [["a.txt"], ["a.txt", "b.txt"]])
@pytest.mark.parametrize(
    ("failure", "message"),
    [("MemoryError()", "out of memory"), ("OSError(24, 'no')", "too many open files")],
)
def test_a_plugin_that_runs_out_is_not_blamed(sources, failure, message):
    write_extractor("p.py", f"raise {failure}")
    for source in sources:
        write(source, "1\n")
    said = prep("run", *sources, "-p", "p.py:Plugin", status=1).stderr
    assert f"prep: {message}\n" in said
    assert "plugin" not in said


def test_running_out_of_memory_in_prep_itself(engine, monkeypatch):
    monkeypatch.setattr(plan, "mask_packed", lambda *_: bytearray(1 << 60))
    monkeypatch.setattr(finish, "mask", lambda *_: bytearray(1 << 60))
    write("c.txt", "1\n")
    assert prep("run", "c.txt", status=1).stderr.startswith("prep: out of memory\n")


@pytest.mark.parametrize("command", ["run", "stream"])
def test_any_number_of_descriptors_works_or_is_named_as_the_cause(command):
    write_lines("c.txt", sentences(5))
    statuses = set()
    for limit in range(5, 12):
        prep("run", "c.txt", "--placeholder", "none", "-p", "rules")

        def restrict(limit=limit):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

        with spawn(command, "c.txt", "-p", "rules", "-o", "out", preexec_fn=restrict) as process:
            message = process.communicate()[1]
        assert process.returncode == 0 or message.startswith("prep: too many open files\n")
        statuses.add(process.returncode)
    assert statuses == {0, 1}


@pytest.mark.parametrize("number", [errno.ENOTSUP, errno.EBADF, errno.EINVAL, errno.EIO])
def test_a_lock_that_fails_is_not_waited_for(number, monkeypatch):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", fail)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits"))
    write("c.txt", "1\n")
    prep("run", "c.txt")
    assert texts("--cached") == ["<NUMBER_1>"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("module", ["click", "numpy", "preprocessors.builtins.rules.matching"])
@pytest.mark.parametrize(
    "sending", ["send()", "as_import_error()", "weakref.finalize(set(), send); time.sleep(9)"]
)
def test_a_signal_during_an_import_ends_prep_quietly(stop, module, sending, monkeypatch):
    hook = f"""
        import signal, sys, time, weakref

        def send():
            signal.raise_signal({int(stop)})

        def as_import_error():
            try:
                send()
            except BaseException:
                raise ImportError("a library's own words") from None

        class Finder:
            def find_spec(name, *_):
                if name == {module!r}:
                    {sending}

        sys.meta_path.insert(0, Finder)
    """
    write("../site/sitecustomize.py", hook)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("../site"), prepend=os.pathsep)
    monkeypatch.setenv("PREP_ENGINE", "numpy")
    write("c.txt", "1\n")
    with spawn("run", "c.txt") as process:
        assert process.communicate()[1] == ("prep: interrupted\n" if stop == signal.SIGINT else "")
    assert process.returncode == 128 + stop
    assert os.listdir() == ["c.txt"]
