"""Fixtures and helpers for using prep as people do: in a folder, through its command."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner

from prep_cli.cli.main import cli
from prep_cli.sources import lines as chunker

ROOT = Path(__file__).resolve().parents[1]
PREP = [sys.executable, "-m", "prep_cli"]

TICKETS = r'''
import os, re, time
from prep_cli import Extractor, Span

class Tickets(Extractor):
    """Find ticket ids such as OPS-142."""

    def __init__(self, *, project: str = "OPS", log: str = "calls.log", pause: float = 0):
        self.pattern = re.compile(rf"\b{project}-\d+\b")
        self.log, self.pause = log, pause

    def extract(self, text):
        with open(self.log, "a", encoding="utf-8") as log:
            log.write(f"{os.getpid()} {text}\n")
        time.sleep(self.pause)
        for match in self.pattern.finditer(text):
            yield Span(match.start(), match.end(), "TICKET")
'''


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, with a user's cache of its own."""
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return work


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of about twenty lines, for runs in this process."""
    monkeypatch.setattr(chunker, "FIRST_BLOCK_BYTES", ())
    monkeypatch.setattr(chunker, "BLOCK_BYTES", 1024)


@pytest.fixture(params=["msgpack", "pickle"])
def format(request):
    return request.param


def prep(*arguments, status=0, stdin=None):
    """Run a command in this process, and check its exit status."""
    with real_stdin(stdin.encode() if isinstance(stdin, str) else stdin or b""):
        result = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


@contextmanager
def real_stdin(data):
    """prep reads the descriptor, which CliRunner does not replace."""
    with tempfile.TemporaryFile() as file, open(os.dup(0)) as saved:
        file.write(data)
        file.seek(0)
        os.dup2(file.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 0)


def spawn(*arguments, **options):
    """Start a command as a real process, which hears Ctrl-C even if the tests are deaf to it."""
    options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([*PREP, *map(str, arguments)], **pipes | options)


def run(*arguments):
    return json.loads(prep("run", "--json", *arguments).stdout)


def status_of(*arguments):
    return json.loads(prep("status", "--json", *arguments).stdout)


def records(*arguments):
    output = prep("stream", "--to", "jsonl", *arguments).stdout_bytes
    return [json.loads(line) for line in output.splitlines()]


def texts(*arguments):
    return prep("stream", *arguments).stdout_bytes.decode().split("\n")[:-1]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(textwrap.dedent(text).encode())


def write_lines(path, sentences):
    Path(path).write_bytes("".join(f"{line}\n" for line in sentences).encode())


def write_extractor(path, body, preamble=""):
    """Write a plugin named Plugin whose `extract(self, text)` has this body."""
    head = f"from prep_cli import Extractor, Span\n{textwrap.dedent(preamble)}\n"
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    write(path, f"{head}class Plugin(Extractor):\n    def extract(self, text):\n{body}\n")


def sentences(number, seed=0):
    """Return distinct lines, most of them with entities."""
    rng, serial = random.Random(seed), count()
    forms = [
        "Zoë closed OPS-{0} and DEV-{1} at {1}% load",
        "mail u{0}@example.org about OPS-{1}",
        "a plain line",
        "欠款 ${0}.50 by 2031-07-09",
    ]
    return [
        f"{rng.choice(forms).format(rng.randrange(999), rng.randrange(99))} x{seed}y{next(serial)}"
        for _ in range(number)
    ]


def take_calls(log="calls.log"):
    """Return the lines that `Tickets` has been given since the last time."""
    path = Path(log)
    logged = path.read_bytes().decode().split("\n")[:-1] if path.exists() else []
    path.unlink(missing_ok=True)
    return [line.partition(" ")[2] for line in logged]


def worker_ids(log="calls.log"):
    return {int(line.partition(b" ")[0]) for line in Path(log).read_bytes().splitlines()}


def is_running(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True)
    return state.stdout.strip()[:1] not in (b"", b"Z")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def flip(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0xFF]))


def write_tokenizer(path, lines):
    """Train a small byte-level tokenizer, which can spell anything."""
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(lines, 400, 1, show_progress=False, special_tokens=["<s>"])
    tokenizer.save(str(path))
