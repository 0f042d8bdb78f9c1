"""On a worker a plugin finds the files that it finds here, or else the run fails."""

import os
from pathlib import Path
from textwrap import dedent

import pytest
from harness import (
    is_running,
    prep,
    records,
    run,
    sentences,
    status_of,
    texts,
    write,
    write_extractor,
    write_lines,
)

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

LISTED = """
import os
from pathlib import Path
from prep_cli import Extractor, Span
from helper import LABEL

class Listed(Extractor):
    def __init__(self, *, words: str, loads: str):
        self.words, self.loads = words, loads

    def files(self):
        return ["late/words.txt"]

    def load(self):
        with open(self.loads, "a") as log:
            print(os.getpid(), os.getppid(), file=log)
        beside = Path(__file__).with_name("beside.txt")
        self.listed = Path(self.words).read_text().split() + beside.read_text().split()

    def extract(self, text):
        late = Path("late/words.txt").read_text().split() if "plain" in text else []
        for word in self.listed + late:
            if word in text:
                yield Span(text.index(word), text.index(word) + len(word), LABEL)
"""

LOOKING = """
import glob, os
from pathlib import Path
from prep_cli import Extractor, Span

HERE = Path(__file__).parent

def read(paths):
    return [Path(path).read_text() for path in paths]

def imported(module):
    try:
        return __import__(module).NAMES
    except ImportError:
        return []

class Plugin(Extractor):
    def __init__(self, *, folder=""):
        self.folder, self.names = folder, []

    def files(self):
        return {declared}

    def load(self):
        self.names += {early}

    def extract(self, text):
        names = self.names + ({late} if text == "Ana" else [])
        return [Span(0, 3, "PER")] * (text in names)
"""

WAYS = [
    "read((HERE / 'lists').glob('*.txt'))",
    "read(glob.glob('lists/*.txt'))",
    "read(Path(self.folder).glob('*.txt'))",
    "read(HERE.glob('*.names'))",
    "read((HERE / '.hidden').glob('*.txt'))",
    "read((HERE / 'links').glob('*/*.txt'))",
    "read(entry for entry in os.scandir('lists') if entry.is_file())",
    "read(filter(os.path.exists, ['top.names']))",
    "read(['lists/../top.names'])",
    "imported('beside')",
    "imported('on_the_path')",
]


@pytest.fixture
def looking(tmp_path, monkeypatch):
    """Write a plugin that looks for a name, and return the arguments that run it."""
    for path in "lists/a.txt", ".hidden/a.txt", "top.names":
        write(path, "Ana")
    for path in "beside.py", tmp_path / "far/far/away/on_the_path.py":
        write(path, "NAMES = ['Ana']")
    write("lists/README", "Names")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "far/far/away"), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path / "far/far/away")
    os.mkdir("links")
    os.symlink("../lists", "links/linked")
    write("c.txt", "first\nAna\n")

    def arguments(early="[]", late="[]", declared=()):
        write("p.py", LOOKING.format(early=early, late=late, declared=declared))
        return "run", "c.txt", "-p", "p.py:Plugin folder=lists", "-o", "-"

    return arguments


@pytest.mark.parametrize("words", ["../words.txt", "{}/words.txt"])
def test_a_plugin_and_its_files_reach_the_workers_and_it_loads_once_on_each(
    words, cluster, remote, tmp_path
):
    write("code/listed.py", LISTED)
    write("code/helper.py", "LABEL = 'WORD'")
    write("code/beside.txt", "closed")
    write("../words.txt", "mail")
    write("late/words.txt", "plain")
    for number in range(3):
        write_lines(f"{number}.txt", ["first", *sentences(200, seed=number)])
    loads = tmp_path / "loads"
    pipeline = "-p", f"code/listed.py:Listed words={words.format(tmp_path)} loads={loads}"
    prep("run", "?.txt", *pipeline, *remote)

    loaded = [tuple(map(int, line.split())) for line in loads.read_text().splitlines()]
    parents = [os.getpid(), *(worker.pid for worker in cluster.workers)]
    assert sorted(parent for _, parent in loaded) == sorted(parents)
    assert not any(is_running(process) for process, _ in loaded)
    assert not list(cluster.folder.rglob("listed.py"))
    found = records("?.txt", "--cached")
    assert {e["text"] for record in found for e in record["entities"]} == {
        "closed",
        "mail",
        "plain",
    }
    assert found == records("?.txt", "--no-cache", *pipeline)

    for path in "code/helper.py", "code/beside.txt", "../words.txt", "late/words.txt":
        before = Path(path).read_text()
        write(path, f"{before}\n")
        assert status_of("2.txt")["status"] == "stale"
        write(path, before)
    write("code/helper.py", "LABEL = 'EDITED'")
    prep("run", "2.txt", *pipeline, *remote)
    assert "<EDITED_1>" in "".join(texts("2.txt"))


def test_a_package_travels_whole(remote):
    write("mine/__init__.py", "")
    write("mine/late.py", "LABEL = 'LATE'")
    body = "if text == 'b':\n    from mine.late import LABEL\n    yield Span(0, 1, LABEL)"
    write_extractor("mine/find.py", body)
    write("c.txt", "a\nb\n")
    run("c.txt", "-p", "mine.find:Plugin", *remote)
    assert texts("--cached") == ["a", "<LATE_1>"]
    write("mine/late.py", "LABEL = 'LATER'")
    assert status_of("c.txt")["status"] == "stale"


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("open('late').close()", "c.txt:2: p.py:Plugin failed: FileNotFoundError"),
        (
            "with suppress(OSError): open('late').close()",
            "late, which p.py:Plugin reads, is missing",
        ),
    ],
)
def test_opening_a_file_that_did_not_travel_is_an_error(body, what, remote):
    preamble = "from contextlib import suppress"
    write_extractor("p.py", f"if text == 'b':\n    {body}\nreturn []", preamble)
    write("late", "")
    write("c.txt", "a\nb\n")
    said = prep("run", "c.txt", "-p", "p.py:Plugin", *remote, status=1).stderr
    assert what in said
    assert "files() names it" in said
    assert "dask-scratch" not in said
    assert status_of("c.txt")["status"] == "missing"


@pytest.mark.parametrize("way", WAYS)
def test_what_it_finds_as_it_loads_is_sent(way, looking, remote):
    assert prep(*looking(early=way), *remote).stdout == "first\n<PER_1>\n"


@pytest.mark.parametrize("way", WAYS)
def test_looking_later_for_what_was_not_sent_is_an_error(way, looking, remote):
    said = prep(*looking(late=way), *remote, status=1).stderr
    assert "on a worker" in said
    assert "files() names it" in said
    assert status_of("c.txt")["status"] == "missing"
    assert prep(*looking(late=way)).stdout == "first\n<PER_1>\n"


@pytest.mark.parametrize("way", [way for way in WAYS if "lists" in way or "links" in way][:-1])
def test_what_it_declares_is_there_later(way, looking, remote):
    arguments = looking(late=way, declared=["lists", "links"])
    assert prep(*arguments, *remote).stdout == "first\n<PER_1>\n"


@pytest.mark.parametrize(
    "late",
    [
        "read(['lists/a.txt'])",
        "read(filter(os.path.getsize, ['lists/a.txt']))",
        "[int(open('lists/a.txt').read())]",
    ],
)
def test_a_file_that_was_only_listed_cannot_be_read_later(late, looking, remote):
    write("empty", "")
    arguments = looking(early="os.listdir('lists') + read(['empty'])", late=late)
    assert "files() names it" in prep(*arguments, *remote, status=1).stderr


def test_what_is_nowhere_may_be_looked_for(looking, remote):
    late = "imported('absent') + glob.glob('absent/*') + [os.path.exists('absent.txt'), 'Ana']"
    assert prep(*looking(late=late), *remote).stdout == "first\n<PER_1>\n"


def test_the_hidden_folders_of_home_stay_here(remote, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    write(".secrets/token", "secret")
    check = """
    if b"ON_A_WORKER" in os.environb:
        assert os.system("grep -rqs 'secre[t]$' .") != 0
    """
    preamble = f"import os\nopen({os.path.abspath('.secrets/token')!r}).close()\n{dedent(check)}"
    write_extractor("p.py", "return []", preamble)
    write("c.txt", "a\n")
    assert run("c.txt", "-p", "p.py:Plugin", *remote)["lines"] == 1
