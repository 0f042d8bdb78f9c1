"""`--scheduler` gives what a local run gives."""

import json
import os
from pathlib import Path

import pytest
from harness import (
    TICKETS,
    is_running,
    prep,
    records,
    run,
    sentences,
    status_of,
    take_calls,
    texts,
    write,
    write_extractor,
    write_lines,
)
from neural.models import save_model

from prep_cli.cluster import connection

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

COMMONEST = """
from collections import Counter
from prep_cli import Rewriter, Stateful

class Commonest(Stateful, Rewriter):
    def count(self, texts):
        return Counter(word for word in " ".join(texts).split() if word.isalpha())

    def finish(self, counts, kept):
        return counts.most_common(1)[0][0]

    def rewrite(self, text):
        return text.replace(self.fitted, "#")
"""


@pytest.fixture
def remote(cluster):
    return "--scheduler", cluster.address


@pytest.mark.parametrize(
    "specs",
    [
        ["rules"],
        ["gazetteer file=terms.tsv", "regex label=T pattern=OPS", "rules", "normalize lower=true"],
        ["ner model=model", "tagger model=tagger.npz"],
    ],
    ids=" ".join,
)
def test_built_ins_give_the_records_of_a_local_run(specs, remote, format):
    write_lines("c.txt", sentences(100))
    write("terms.tsv", "Zoë\tPER\n")
    if "ner model=model" in specs:
        os.mkdir("model")
        save_model(Path("model"))
        write("gold", "Zoë B-PER\nclosed O\n\n" * 9)
        prep("train", "gold", "-o", "tagger.npz", "--max-steps", "9")
    pipeline = [word for spec in specs for word in ("-p", spec)]
    summary = run("c.txt", *pipeline, *remote, "--format", format)
    assert (summary["workers"], summary["processed"]) == (2, 100)
    assert summary["entities"] > 0
    assert records("--cached") == records("c.txt", "--no-cache", *pipeline)
    assert not run("c.txt", *pipeline)["rebuilt"]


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
    assert {e["text"] for each in found for e in each["entities"]} == {"closed", "mail", "plain"}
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
def test_a_file_that_did_not_travel_is_an_error_and_never_another_result(body, what, remote):
    preamble = "from contextlib import suppress"
    write_extractor("p.py", f"if text == 'b':\n    {body}\nreturn []", preamble)
    write("late", "")
    write("c.txt", "a\nb\n")
    said = prep("run", "c.txt", "-p", "p.py:Plugin", *remote, status=1).stderr
    assert what in said
    assert "files() names it" in said
    assert "dask-scratch" not in said
    assert status_of("c.txt")["status"] == "missing"


def test_files_in_hidden_folders_stay_here(remote, tmp_path):
    write(".secrets/token", "x")
    check = "assert os.path.exists('.secrets') == ('ON_A_WORKER' not in os.environ)"
    preamble = f"import os\nopen({os.path.abspath('.secrets/token')!r}).close()\n{check}"
    write_extractor("p.py", "return []", preamble)
    write("c.txt", "a\n")
    assert run("c.txt", "-p", "p.py:Plugin", *remote)["lines"] == 1


def test_an_edit_sends_only_the_new_line(remote, tmp_path):
    write("t.py", TICKETS)
    log, lines = tmp_path / "log", sentences(300)
    pipeline = "-p", f"t.py:Tickets log={log}"
    write_lines("c.txt", lines)
    run("c.txt", *pipeline)
    take_calls(log)
    write_lines("c.txt", [*lines[:150], "OPS-1 is new", *lines[150:]])
    assert run("c.txt", *pipeline, *remote)["processed"] == 1
    assert set(take_calls(log)) == {"OPS-1 is new"}
    assert texts("--cached")[150] == "<TICKET_1> is new"


def test_fitting_gives_the_same_state(remote):
    write("common.py", COMMONEST)
    write_lines("c.txt", sentences(300))
    states = []
    for options in (), remote:
        specs = "rules", "common.py:Commonest state=c.json", "vocab state=v.json"
        pipeline = [word for spec in specs for word in ("-p", spec)]
        prep("fit", "c.txt", *pipeline, *options)
        prep("run", "c.txt", *pipeline, *options)
        states.append(
            [*(json.loads(Path(n).read_bytes()) for n in ("c.json", "v.json")), records()]
        )
        prep("clean", "c.txt")
        os.remove("c.json")
        os.remove("v.json")
    assert states[0] == states[1]


def test_work_in_flight_is_bounded(remote, monkeypatch):
    submit, flying, counts = connection.Connection.submit, [], []

    def counting(*arguments):
        flying.append(None)
        counts.append(len(flying))
        try:
            return submit(*arguments)
        finally:
            flying.pop()

    monkeypatch.setattr(connection.Connection, "submit", counting)
    write_lines("c.txt", sentences(1500))
    run("c.txt", *remote)
    assert len(counts) > 40
    assert 2 <= max(counts) <= 4


@pytest.mark.parametrize(
    ("body", "what"), [("1 / 0", "c.txt:2: p.py:Plugin failed"), ("os._exit(7)", "exit status 7")]
)
def test_a_plugins_failure_is_the_runs_and_spares_the_workers(body, what, cluster, remote):
    write_extractor("p.py", f"if text == 'b':\n    {body}\nreturn []", "import os")
    write("c.txt", "a\nb\n")
    assert what in prep("run", "c.txt", "-p", "p.py:Plugin", *remote, status=1).stderr
    assert [worker.poll() for worker in cluster.workers] == [None, None]
