"""Pipes, terminals and start-up, which need a real process."""

import gzip
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from harness import PREP, TICKETS, prep, sentences, spawn, take_calls, texts, write, write_lines

pytestmark = pytest.mark.usefixtures("folder")
pty = pytest.importorskip("pty")


def bash(script):
    command = f'set -o pipefail; prep() {{ {shlex.join(PREP)} "$@"; }}; {script}'
    return subprocess.run(["bash", "-c", command], capture_output=True, encoding="utf-8")


def on_terminal(stream, *arguments):
    import termios

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = b""
    with spawn(*arguments, **{stream: terminal}) as process:
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    return shown.decode()


@pytest.mark.parametrize("cached", [False, True])
def test_head_ends_a_stream_quietly_and_nothing_passes_for_complete(cached):
    write_lines("big.txt", ["first 1", *sentences(100_000)])
    if cached:
        prep("run", "big.txt")
    before = sorted(os.listdir())
    result = bash("prep stream big.txt | head -1")
    assert (result.returncode, result.stdout, result.stderr) == (0, "first <NUMBER_1>\n", "")
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
    "script",
    [
        "printf 'a 1\\n' | prep stream -",
        "printf 'a 1\\n' | gzip | prep stream -",
        "printf 'a 1\\n' | prep stream /dev/stdin",
        "prep stream <(printf 'a 1\\n')",
        "printf 'a 1\\n' | prep run - -o -",
        "(printf 'a'; sleep 0.5; printf ' 1\\r'; sleep 0.5; echo) | prep stream -",
    ],
)
def test_a_pipe_is_streamed_and_not_cached(script):
    result = bash(script)
    assert (result.returncode, result.stdout) == (0, "a <NUMBER_1>\n")
    assert os.listdir() == []


def test_a_pipe_has_no_side_file_to_run():
    result = bash("echo 1 | prep run -")
    assert result.returncode == 2
    assert "prep stream" in result.stderr


def test_lines_are_answered_while_the_pipe_stays_open():
    with spawn("stream", "-", stdin=subprocess.PIPE) as process:
        for word in "one", "two":
            print(word, 8, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{word} <NUMBER_1>\n"
        process.stdin.close()
        assert process.wait() == 0


def test_appending_a_stream_to_its_source_is_refused():
    write("c.txt", "1\n")
    assert bash("prep stream c.txt >> c.txt").returncode == 2
    assert Path("c.txt").read_text() == "1\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("output", ["> /dev/full", "-o /dev/full"])
def test_a_full_disk_is_a_clear_error(output):
    write("c.txt", "1\n")
    result = bash(f"prep stream c.txt {output}")
    assert result.returncode == 1
    assert "cannot write: No space left" in result.stderr
    assert "Traceback" not in result.stderr


def test_any_locale_gives_utf8():
    Path("naïve é.gz").write_bytes(gzip.compress("Zoë 8 北京\n".encode()))
    plain = "export LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0"
    result = bash(f"{plain}; prep run *.gz && prep status >&2 && prep stream --cached")
    assert (result.returncode, result.stdout) == (0, "Zoë <NUMBER_1> 北京\n")
    assert texts("--cached") == ["Zoë <NUMBER_1> 北京"]


def test_the_bar_moves_with_a_slow_plugin_and_only_on_a_terminal():
    write("t.py", TICKETS)
    write_lines("c.txt", sentences(60))
    shown = on_terminal("stderr", "run", "c.txt", "-p", "t.py:Tickets pause=0.05", "-j", "2")
    percentages = {part.partition("%")[0] for part in shown.split("\r") if "%|" in part}
    assert len(percentages) >= 3
    assert "B/s" in shown
    assert "%|" not in spawn("run", "c.txt").communicate()[1]


def test_many_sources_share_one_bar():
    write("t.py", TICKETS)
    for number in range(12):
        write_lines(f"{number}.txt", sentences(4, seed=number))
    shown = on_terminal("stderr", "run", "*.txt", "-p", "t.py:Tickets pause=0.05", "-j", "2")
    bars = [part.partition("%|")[0].split(":") for part in shown.split("\r") if "%|" in part]
    assert {name for name, _ in bars} == {"12 sources"}
    percentages = [int(percentage) for _, percentage in bars]
    assert percentages == sorted(percentages)
    assert len(set(percentages)) >= 3


def test_more_sources_are_shuffled_than_files_may_be_open_at_first():
    for number in range(80):
        write(f"shards/{number}", f"{number}\n")
    result = bash("ulimit -S -n 60; prep stream shards --shuffle --placeholder none -q")
    assert sorted(map(int, result.stdout.split())) == list(range(80))


def test_corpus_text_cannot_steer_a_terminal():
    write("c.txt", "a\x1b[2J\x9bb\n")
    assert on_terminal("stdout", "stream", "c.txt") == "a\\u001b[2J\\u009bb\r\n"
    assert texts("c.txt") == ["a\x1b[2J\x9bb"]


@pytest.mark.parametrize(
    "arguments", [["--help"], ["run", "c.txt"], ["stream", "--cached", "--to", "jsonl"]]
)
def test_help_and_cache_hits_import_nothing_heavy(arguments):
    write("c.txt", "1\n")
    prep("run", "c.txt")
    command = [sys.executable, "-X", "importtime", *PREP[1:], *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "tqdm", "importlib.metadata"}


@pytest.mark.parametrize("reader", ["2>&1 | true", "--json | true"])
def test_a_run_finishes_although_nobody_reads_its_summaries(reader):
    for name in "ab":
        write(name, f"{name}\n")
    assert bash(f"prep run a b -o out {reader}").returncode == 0
    assert Path("out").read_text() == "a\nb\n"


def test_dev_stdout_is_written_to_and_not_replaced():
    write("c.txt", "1\n")
    write("log", "precious\n")
    bash("prep stream c.txt -o /dev/stdout >> log")
    assert Path("log").read_text() == "precious\n<NUMBER_1>\n"


@pytest.mark.parametrize("command", ["status c.txt", "stream c.txt", "run c.txt --json"])
def test_a_closed_stdout_is_a_clear_error(command):
    write("c.txt", "1\n")
    result = bash(f"prep {command} >&-")
    assert result.returncode == 1
    assert "prep: stdout: cannot write" in result.stderr


def test_a_slow_plugin_stops_when_the_reader_has_left():
    write("t.py", TICKETS)
    write_lines("c.txt", sentences(200))
    assert bash("prep stream c.txt -j 1 -p 't.py:Tickets pause=0.05' | true").returncode == 0
    assert len(take_calls()) < 50
