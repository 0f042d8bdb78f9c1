"""`--shared-storage`: workers read and write the files, and give what a local run gives."""

import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import (
    TICKETS,
    prep,
    run,
    sentences,
    spawn,
    texts,
    wait_until,
    write,
    write_extractor,
    write_lines,
)

from prep_cli import Corpus, UsageError
from prep_cli.building.runtime import _ClientState
from prep_cli.cache.side_file import SideFile
from prep_cli.executors.dask import executor
from prep_cli.sources.source import Reader
from prep_cli.system import paths
from preprocessors.builtins.rules import Rules

pytestmark = pytest.mark.usefixtures("folder")

NOWHERE = "--scheduler", "tcp://127.0.0.1:0"
"""Connecting would be an error."""


@pytest.fixture
def shared(remote):
    return *remote, "--shared-storage"


def write_shards(count=3, size=60):
    os.mkdir("in")
    for number in range(count):
        write_lines(f"in/{number}.txt", sentences(size, seed=number) + sentences(5, seed=99))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    "job",
    [
        ["in"],
        ["in/0.txt", "-p", "t.py:Tickets", "-p", "rules", "--to", "jsonl"],
        ["in", "-p", "rules", "-p", "length min=5", "-p", "dedup", "-p", "dedup near=0.8"],
        ["in", "--placeholder", "<{label}_{hash}>", "--store", "spans"],
        ["in/0.txt", "in/1.txt", "--aligned", "-p", "rules", "-p", "length min=5"],
    ],
    ids=" ".join,
)
def test_the_outputs_are_those_of_a_local_run(job, shared, monkeypatch):
    monkeypatch.setenv("PREP_KEY", "0123456789abcdef")
    write_shards()
    write("t.py", TICKETS)
    prep("run", *job, "--cache-dir", "local-cache", "--output-dir", "local")
    with monkeypatch.context() as patch:
        patch.setattr(Reader, "_read", None)
        patch.setattr(SideFile, "fields", None)
        said = prep("run", *job, "--output-dir", "out", "--json", *shared).stdout
    assert {json.loads(line)["workers"] for line in said.splitlines()} == {2}
    assert contents("out") == contents("local")
    again = prep("run", *job, "--output-dir", "out", *NOWHERE, "--shared-storage")
    assert "out: 0 files written" in again.stderr


@pytest.mark.parametrize("source", ["in", "in/0.txt"])
def test_a_cache_hit_does_not_connect_without_shared_storage_either(source):
    write_shards()
    prep("run", source)
    prep("run", source, *NOWHERE)
    prep("run", source, *NOWHERE, "--force", status=2)


def test_only_the_changed_shard_and_the_missing_output_are_made(shared):
    write_shards()
    prep("run", "in", "--output-dir", "out")
    write("in/1.txt", "pay 5\n")
    os.remove("out/2.txt")
    result = prep("run", "in", "--output-dir", "out", "--json", *shared)
    assert [json.loads(line)["processed"] for line in result.stdout.splitlines()] == [0, 1, 0]
    assert "2 files written, 1 up to date" in result.stderr


def test_large_files_are_neither_sent_nor_read_by_the_client(shared, monkeypatch):
    noise = os.urandom(17 << 20).hex().translate(str.maketrans("0123456789", "ghijklmn  "))
    write_lines("c.txt", [noise[start : start + 999] for start in range(0, len(noise), 999)])
    wait_until(lambda: paths.is_settled(paths.signature("c.txt")))
    submit, sizes = executor.Connection.submit, []

    def measuring(self, *arguments):
        sizes.append(len(pickle.dumps([arguments, reply := submit(self, *arguments)])))
        return reply

    monkeypatch.setattr(executor.Connection, "submit", measuring)
    monkeypatch.setattr(paths, "_digest", None)
    monkeypatch.setattr(SideFile, "frame", None)
    assert run("c.txt", "-o", "out", *shared)["rebuilt"]
    assert not run("c.txt", "-o", "out", *NOWHERE, "--shared-storage")["rebuilt"]
    assert len(sizes) == 2
    assert sum(sizes) < 10_000


def test_fitting_gives_the_same_state(shared, monkeypatch):
    write_shards()
    job = "fit", "in", "-p", "rules", "-p", "dedup", "-p", "vocab state=v.json"
    prep(*job, "--cache-dir", "local-cache")
    os.rename("v.json", "local.json")
    monkeypatch.setattr(Reader, "_read", None)
    monkeypatch.setattr(SideFile, "fields", None)
    prep(*job, *shared)
    assert Path("v.json").read_bytes() == Path("local.json").read_bytes()


def test_from_python_and_from_a_config_file(cluster):
    write("c.txt", "pay 5\n")
    corpus = Corpus("c.txt", scheduler=cluster.address, shared_storage=True)
    assert corpus.run(output="out").workers == 2
    assert Path("out").read_text() == "pay <NUMBER_1>\n"
    assert Corpus("c.txt", scheduler=cluster.address).run(force=True).workers == 2
    with pytest.raises(UsageError, match="is an object"):
        Corpus("c.txt", Rules(), scheduler=cluster.address).run()
    write("prep.toml", f"scheduler = '{cluster.address}'\nshared_storage = true")
    assert run("c.txt", "--force")["workers"] == 2
    assert texts("c.txt", "--force") == ["pay <NUMBER_1>"]


def test_it_needs_a_scheduler():
    write("c.txt", "1\n")
    assert "needs --scheduler" in prep("run", "c.txt", "--shared-storage", status=2).stderr


@pytest.mark.parametrize(
    ("file", "theirs", "message"),
    [
        ("c.txt", None, "c.txt: no such file (on a worker)"),
        ("t.py", None, "t.py: no such file (on a worker)"),
        ("c.txt", "OPS-2\n", "a worker sees other files. Here, the source has changed"),
        ("t.py", f"{TICKETS}#", "Here, t.py, which t.py:Tickets depends on, has changed"),
        ("side", None, "Here, there is no side"),
    ],
)
def test_a_worker_that_sees_other_files_is_an_error(file, theirs, message, shared, monkeypatch):
    write("c.txt", "OPS-1\n")
    write("t.py", TICKETS)
    copy, of = shutil.copytree(".", Path("../theirs").resolve()), _ClientState.of
    (copy / file).unlink(missing_ok=True)
    if theirs:
        write(copy / file, theirs)
    monkeypatch.setattr(_ClientState, "of", lambda *given: of(*given)._replace(cwd=str(copy)))
    side_file = "side" if file == "side" else os.path.abspath("side")
    job = "c.txt", "-p", "t.py:Tickets", "--side-file", side_file, "-o", "out"
    said = prep("run", *job, *shared, status=1).stderr
    assert message in said
    assert "same files at the same paths" in said
    assert not list(Path("..").rglob("out"))


def test_a_task_that_runs_twice_leaves_the_same_result(shared, monkeypatch):
    submit = executor.Connection.submit

    def twice(*arguments):
        with ThreadPoolExecutor() as pool:
            calls = [pool.submit(submit, *arguments) for _ in range(2)]
        return [call.result() for call in calls][1]

    write_shards()
    prep("run", "in", "--cache-dir", "local-cache", "--output-dir", "local")
    monkeypatch.setattr(executor.Connection, "submit", twice)
    prep("run", "in", "--force", "--output-dir", "out", *shared)
    assert contents("out") == contents("local")
    assert len([*Path("in").rglob("*")]) == 7


def test_a_worker_that_is_killed_midway_leaves_the_same_result(own_cluster):
    cluster = own_cluster.start(2)
    write_shards(size=150)
    write("t.py", TICKETS)
    job = "in", "-p", "t.py:Tickets pause=0.01", "--output-dir", "out"
    with spawn("run", *job, "--scheduler", cluster.address, "--shared-storage") as process:
        wait_until(lambda: len(list(Path("in").glob(".*.journal"))) == 2)
        cluster.workers[0].kill()
        assert process.wait() == 0, process.stderr.read()
    assert len([*Path("in").rglob("*")]) == 7
    prep("run", "in", "-p", "t.py:Tickets", "--output-dir", "local")
    assert contents("out") == contents("local")


def test_shards_in_an_object_store(bucket, own_cluster, monkeypatch):
    cluster = own_cluster.start(1)
    for number in range(3):
        bucket[f"in/{number}.txt"] = b"pay %d\nthe same\n" % number
    job = "run", bucket / "in", "-p", "rules", "-p", "dedup", "--output-dir", bucket / "out"
    monkeypatch.setattr(paths, "_digest", None)
    monkeypatch.setattr(SideFile, "fields", None)
    prep(*job, "--cache-dir", bucket / "cache", "--scheduler", cluster.address, "--shared-storage")
    assert [bucket[f"out/{number}.txt"].count(b"\n") for number in range(3)] == [2, 1, 1]


@pytest.mark.parametrize("storage", [[], ["--shared-storage"]])
class TestMachinesThatDiffer:
    @pytest.mark.parametrize("read", ["os.environ['PROJECT']", "os.getenv('PROJECT', 'DEV')"])
    def test_a_variable_that_a_plugin_reads(self, read, storage, remote, monkeypatch):
        monkeypatch.setenv("PROJECT", "s3cret")
        write_extractor("p.py", f"{read}\nreturn []", "import os")
        write("c.txt", "a\n")
        said = prep("run", "c.txt", "-p", "p.py:Plugin", *remote, *storage, status=1).stderr
        assert "the environment variable PROJECT, which differs on a worker" in said
        assert "s3cret" not in said
        assert not Path("c.txt_preprocessed.msgpack").exists()

    def test_variables_that_may_differ(self, storage, remote, monkeypatch):
        monkeypatch.setenv("PROJECT", "OPS")
        body = (
            "os.getenv('XDG_CACHE_HOME'), os.getenv('UNSET'), dict(os.environ), os.environ.copy()"
        )
        write_extractor("p.py", f"{body}\nreturn []", "import os")
        write("c.txt", "a\n")
        assert run("c.txt", "-p", "p.py:Plugin", *remote, *storage)["lines"] == 1

    def test_a_worker_without_a_gpu(self, storage, remote):
        if json.loads(prep("doctor", "--json").stdout)["gpu"]:
            pytest.skip("this machine has a GPU")
        write("c.txt", "a\n")
        job = "c.txt", "-p", "normalize", "--device", "gpu"
        said = prep("run", *job, *remote, *storage, status=1).stderr
        assert said.startswith("prep: the worker at tcp://127.0.0.1")
        assert "no GPU" in said


def test_workers_write_with_the_clients_umask(shared):
    write_shards()
    before = os.umask(0o077)
    try:
        prep("run", "in", *shared, "--cache-dir", "cache", "--output-dir", "out")
    finally:
        os.umask(before)
    files = [path for top in ("cache", "out") for path in Path(top).rglob("*") if path.is_file()]
    assert [path.stat().st_mode & 0o777 for path in files] == [0o600] * 6


def test_a_folders_summary_counts_the_workers(remote):
    write_shards()
    assert Corpus("in", scheduler=remote[1], shared_storage=True).run().workers > 0
