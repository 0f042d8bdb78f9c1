"""Folders and patterns of sources, which share one pool and fail one by one."""

import json
import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
from harness import (
    TICKETS,
    is_running,
    prep,
    records,
    sentences,
    spawn,
    take_calls,
    texts,
    wait_until,
    worker_ids,
    write,
    write_extractor,
    write_lines,
)

from prep_cli.executors.executor import Executor
from prep_cli.executors.pool import WorkerDiedError
from prep_cli.executors.stage_runner import open_runner
from prep_cli.stages.stage import make_stage

pytestmark = pytest.mark.usefixtures("folder")


def write_shards(count, lines=5):
    Path("shards").mkdir()
    for number in range(count):
        write_lines(f"shards/{number:03}", sentences(lines, seed=number))


def summaries(*arguments, status=0):
    output = prep("run", "--json", *arguments, status=status).stdout
    return [json.loads(line) for line in output.splitlines()]


def states(*arguments):
    return [
        json.loads(line)["status"]
        for line in prep("status", "--json", *arguments).stdout.splitlines()
    ]


def test_shards_share_their_workers_and_give_the_records_of_one_source(small_blocks):
    write("t.py", TICKETS)
    write_shards(30, lines=50)
    whole = b"".join(path.read_bytes() for path in sorted(Path("shards").iterdir()))
    pipeline = "-p", "t.py:Tickets", "-p", "rules", "-j", "2"
    said = prep("run", "shards", *pipeline, "-o", "out").stderr
    assert said.startswith("prep: 30 sources: 1,500 lines")
    assert said.count("\n") == 1
    workers = worker_ids()
    assert len(workers) <= 2
    assert not any(map(is_running, workers))
    assert len(take_calls()) == 1500
    assert Path("out").read_bytes() == prep("stream", "-", *pipeline, stdin=whole).stdout_bytes

    write("shards/007", "a new line\n")
    assert [item["processed"] for item in summaries("shards", *pipeline)] == [
        number == 7 for number in range(30)
    ]


def test_small_shards_of_built_ins_are_built_whole_by_any_process():
    write_shards(60)
    Path("shards/040").write_bytes(b"caf\xe9\n")
    Path("shards/050").write_bytes(b"caf\xe9 5\n")
    said = prep("run", "shards", "-j", "2", status=1).stderr
    assert "2 of 60 sources failed: shards/040, shards/050" in said
    options = "shards", "-j", "2", "--errors", "replace"
    said = prep("run", *options, "-o", "out", "--depfile", "deps").stderr
    assert "shards/050:1: replaced bad bytes" in said
    assert Path("out").read_bytes() == prep("stream", *options, "--no-cache").stdout_bytes
    assert Path("deps").read_text().count("_preprocessed.msgpack: shards/") == 60


def test_many_sources_get_no_line_each():
    write_shards(11)
    assert prep("stream", "shards").stderr == ""
    assert prep("clean", "shards").stderr == "prep: removed 11 files of 11 sources\n"
    assert prep("clean", "shards", "-v").stderr.count("nothing to remove") == 11


def test_many_aligned_sources_each_tell_their_mismatches():
    for number in range(11):
        write(f"shards/{number:02}", f"{number}\n")
    assert prep("stream", "shards", "--aligned").stderr.count(" mismatched line") == 10


def test_a_shuffle_takes_its_window_from_all_the_small_shards():
    for number in range(100):
        write(f"shards/{number}", f"{number}\n" * 20)
    first = texts("shards", "--shuffle", "--placeholder", "none", "--limit", "300")
    assert len(set(first)) > 80


def test_bad_shards_do_not_stop_the_rest():
    body = """
    if text == "raise":
        raise ValueError("no")
    if text == "die":
        os._exit(9)
    return []
    """
    write_extractor("p.py", body, "import os")
    write_shards(12)
    Path("shards/001").write_bytes(b"fine\ncaf\xe9\n")
    write("shards/002", "raise\n")
    write("shards/003", "die\n")
    write("out", "old\n")
    arguments = "shards", "gone", "-p", "p.py:Plugin"
    result = prep("run", *arguments, "--json", "-o", "out", "--depfile", "deps", status=1)
    for what in "001:2: byte 0xe9", "002:1: p.py:Plugin failed", "003:1: the worker", "gone: no":
        assert what in result.stderr
    assert "4 of 13 sources failed: shards/001, shards/002, shards/003, ..." in result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [item["lines"] for item in lines] == [5, None, None, None, *[5] * 8, None]
    assert [bool(item["error"]) for item in lines] == [item["lines"] is None for item in lines]
    assert len({tuple(item) for item in lines}) == 1
    assert states("shards") == ["fresh", *["missing"] * 3, *["fresh"] * 8]
    assert (Path("out").read_text(), os.path.exists("deps")) == ("old\n", False)


def test_what_is_wrong_for_every_shard_is_said_once():
    write("p.py", "open('loads', 'a').write('x')\n1 / 0\n")
    write_shards(20)
    said = prep("run", "shards", "-p", "p.py:Plugin", status=1).stderr
    assert said.count("p.py:Plugin") == 1
    assert "20 of 20 sources failed" in said
    assert Path("loads").read_text() == "x"
    said = prep("run", "shards", "-p", "rulez", status=2).stderr
    assert (said.count("rulez"), said.count("\n")) == (1, 2)


def test_a_file_that_was_read_for_one_shard_counts_for_the_later_ones():
    preamble = """
    from functools import cache
    word = cache(lambda: open("word").read())
    """
    write_extractor("p.py", "return [Span(0, 1, 'HIT')] * text.startswith(word())", preamble)
    write("word", "a")
    for number in range(6):
        write(f"shards/{number}", "ab\n")
    prep("run", "shards", "-p", "p.py:Plugin", "-j", "1")
    write("word", "b")
    assert states("shards") == ["stale"] * 6


def test_a_preprocessor_is_loaded_again_once_its_file_has_changed():
    write("terms", "Oslo\tLOC\n")
    with closing(Executor(1, shared=True)) as executor:

        def runner():
            stage = make_stage("gazetteer file=terms", os.getcwd())
            with open_runner(executor, stage, "cpu", 1) as lent:
                lent.start()
                return lent

        first = runner()
        assert runner() is first
        write("terms", "Rome\tLOC\n")
        assert runner().handle.token != first.handle.token


def test_the_pool_outlives_a_worker():
    with closing(Executor(2)) as executor:
        executor.expect(1 << 30, "os")
        wait_until(lambda: executor.call(os.getpid) != os.getpid())
        with pytest.raises(WorkerDiedError):
            wait_until(
                lambda: executor.call(
                    exec, f"import os; os.getpid() == {os.getpid()} or os._exit(1)"
                )
            )
        assert [executor.call(abs, -number) for number in range(20)] == list(range(20))


def test_ctrl_c_leaves_no_lock_or_worker_and_the_next_run_goes_on():
    write("t.py", TICKETS)
    write_shards(12, lines=30)
    arguments = "shards", "-p", "t.py:Tickets pause=0.02", "-j", "2"
    with spawn("run", *arguments) as process:
        wait_until(lambda: list(Path("shards").rglob("*.msgpack")))
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "prep: interrupted\n")
    assert not [name for name in os.listdir("shards") if name.endswith((".lock", ".tmp"))]
    assert not any(map(is_running, worker_ids()))
    assert sum(item["processed"] for item in summaries(*arguments)) < 360
    assert len(records("shards", "--cached")) == 360
