"""Delta tables, whose folders have more rows than they do."""

import json
import os
from glob import glob

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import prep, write, write_lines

from prep_cli import Corpus
from prep_cli.sources.discovery import refuse_deleted_rows
from preprocessors.errors import PrepError

pytestmark = pytest.mark.usefixtures("folder")

OLD, NEW = {"path": "k=a%2520b/old.parquet"}, {"path": "k=a%2520b/new.parquet"}


def commit(version, *actions):
    write_lines(f"t/_delta_log/{version:020}.json", map(json.dumps, [{"commitInfo": {}}, *actions]))


def check():
    refuse_deleted_rows(glob("t/k=*/*.parquet"))


@pytest.fixture(autouse=True)
def table(folder):
    for name in "old", "new":
        write(f"t/k=a%20b/{name}.parquet", "")
        pq.write_table(pa.table({"text": [name]}), f"t/k=a%20b/{name}.parquet")
    os.mkdir("t/_delta_log")
    commit(0, {"add": OLD})


@pytest.mark.parametrize(
    "actions",
    [[{"remove": OLD}], [{"add": OLD | {"deletionVector": {"cardinality": 1}}}, {"remove": OLD}]],
    ids=["file", "rows"],
)
def test_deleted_rows_are_refused_until_they_are_gone(actions):
    commit(1, {"add": NEW})
    check()
    commit(2, *actions)
    with pytest.raises(PrepError, match=r"old\.parquet: it has rows that its Delta") as error:
        check()
    assert "VACUUM" in error.value.advice
    os.remove("t/k=a%20b/old.parquet")
    check()


def test_a_file_that_was_never_committed_is_refused():
    with pytest.raises(PrepError, match=r"new\.parquet: it has rows"):
        check()


def test_a_checkpoint_stands_for_the_commits_before_it():
    os.remove(f"t/_delta_log/{0:020}.json")
    checkpoint = pa.table({"add": [NEW, None], "remove": [None, OLD]})
    pq.write_table(checkpoint, f"t/_delta_log/{10:020}.checkpoint.parquet")
    with pytest.raises(PrepError, match=r"old\.parquet: it has rows"):
        check()
    commit(11, {"add": OLD})
    check()


def test_a_damaged_log_is_refused():
    write(f"t/_delta_log/{1:020}.json", '{"remove": ')
    with pytest.raises(PrepError, match=r"01\.json: it is not a valid Delta log"):
        check()


@pytest.mark.parametrize("name", ["t", "t/k=a%20b", "t/**/*.parquet", "t/k=a%20b/old.parquet"])
def test_a_deletion_is_noticed_after_a_run_and_does_not_stop_cleaning(name):
    commit(1, {"add": NEW})
    prep("run", name, "--field", "text")
    commit(2, {"remove": OLD})
    assert "old.parquet: it has rows" in prep("stream", name, status=1).stderr
    with pytest.raises(PrepError, match="it has rows"):
        list(Corpus("t"))
    prep("clean", name)
