"""`--scheduler` gives what a local run gives."""

import json
import os
from pathlib import Path

import pytest
from harness import (
    TICKETS,
    prep,
    records,
    run,
    sentences,
    take_calls,
    texts,
    write,
    write_extractor,
    write_lines,
)
from neural.models import save_model

from prep_cli.executors.dask import executor

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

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


@pytest.mark.parametrize(
    "specs",
    [
        ["rules"],
        ["gazetteer file=terms.tsv", "regex label=T pattern=OPS", "rules", "normalize lower=true"],
        ["ner model=model any_script=true", "tagger model=tagger.npz"],
    ],
    ids=" ".join,
)
def test_built_ins_give_the_records_of_a_local_run(specs, remote, format):
    write_lines("c.txt", sentences(100))
    write("terms.tsv", "Zoë\tPER\n")
    if "ner model=model any_script=true" in specs:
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
    submit, flying, counts = executor.Connection.submit, [], []

    def counting(*arguments):
        flying.append(None)
        counts.append(len(flying))
        try:
            return submit(*arguments)
        finally:
            flying.pop()

    monkeypatch.setattr(executor.Connection, "submit", counting)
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
