"""Sources, side files and outputs in an object store."""

import gzip
import os
import shutil
from pathlib import Path

import fsspec
import pytest
from harness import prep, records, run, sentences, spawn, status_of, texts, write
from s3fs import S3FileSystem

from prep_cli import AlignedCorpus, Corpus
from prep_cli.system import storage

pytestmark = pytest.mark.usefixtures("folder", "bucket")

SIDE_FILE = "c.txt_preprocessed.msgpack"


def lines(count, seed=0):
    return "".join(f"{line}\n" for line in sentences(count, seed)).encode()


@pytest.mark.parametrize("options", [[], ["--store", "spans"], ["--format", "pickle"]])
def test_an_object_gives_the_records_of_a_file(options, bucket, small_blocks, monkeypatch):
    monkeypatch.setattr(storage, "_PIECE_BYTES", 1000)
    bucket["c.txt"] = lines(200)
    Path("c.txt").write_bytes(lines(200))
    assert run(bucket / "c.txt", *options)["side_file"].startswith(bucket / "c.txt_preprocessed.")
    assert len(bucket.keys()) == 2
    assert records(bucket / "c.txt", "--cached") == records("c.txt", "--no-cache")


def test_an_unchanged_object_is_not_read_again_on_any_machine(bucket):
    bucket["c.txt"] = b"pay 5\n"
    run(bucket / "c.txt")
    bucket.take_requests("GET")
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    with spawn("run", bucket / "c.txt", "--json") as process:
        assert '"rebuilt": false' in process.stdout.read()
    assert bucket.take_requests("GET") == {SIDE_FILE}


def test_a_changed_object_of_the_same_size_is_stale(bucket):
    bucket["c.txt"] = lines(50) + b"pay 5\n"
    corpus = Corpus(bucket / "c.txt")
    assert corpus[50].text == "pay <NUMBER_1>"
    bucket["c.txt"] = lines(50) + b"pay x\n"
    assert status_of(bucket / "c.txt")["reasons"] == ["the source has changed"]
    assert run(bucket / "c.txt")["processed"] == 1
    assert corpus[50].text == "pay x"


def test_an_object_that_changes_while_it_is_read_is_an_error(bucket, monkeypatch):
    bucket["c.txt"], chunks = b"pay 5\n", storage.RemoteFile.chunks

    def changing(*arguments):
        yield from chunks(*arguments)
        bucket["c.txt"] = b"pay 6\n"

    monkeypatch.setattr(storage.RemoteFile, "chunks", changing)
    assert "changed while it was being read" in prep("run", bucket / "c.txt", status=1).stderr
    assert bucket.keys() == ["c.txt"]


@pytest.mark.parametrize("name", ["in", "in/", "in/*", "in/**/*.gz"])
def test_a_folder_of_shards_to_another(name, bucket):
    rows = b'{"id": 7, "text": "pay 5"}\n{"id": 8, "text": "same"}\n'
    for key in "in/a.jsonl.gz", "in/sub/b.jsonl.gz", "in/.hidden", "in/_SUCCESS", "inner/c.jsonl":
        bucket[key] = gzip.compress(rows.replace(b"5", key.encode()[3:4] + b" 5"))
    bucket["in/sub/"] = b""
    job = "run", bucket / name, "--field", "text", "-p", "rules", "-p", "dedup"
    folders = "--output-dir", bucket / "out", "--cache-dir", bucket / "cache"
    assert "2 files written, such as a.jsonl.gz" in prep(*job, *folders).stderr
    assert (
        gzip.decompress(bucket["out/sub/b.jsonl.gz"]) == b'{"id": 7, "text": "pay s <NUMBER_1>"}\n'
    )
    assert sum(key.startswith("cache/") for key in bucket.keys()) == 2  # noqa: SIM118
    bucket.take_requests("PUT")
    assert "0 files written, 2 up to date" in prep(*job, *folders).stderr
    bucket["out/a.jsonl.gz"] = b"edited"
    prep(*job, *folders)
    assert bucket.take_requests("PUT") == {"out/a.jsonl.gz"}
    assert gzip.decompress(bucket["out/a.jsonl.gz"]).count(b"\n") == 2


def test_a_listing_of_several_pages(bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    for number in range(5):
        bucket[f"in/{number}"] = b"shard %c\n" % (ord("a") + number)
    assert len(bucket.keys()) == 2
    assert texts(bucket / "in", "--no-cache") == [f"shard {letter}" for letter in "abcde"]


def test_local_and_remote_mix_from_any_folder(bucket, monkeypatch):
    bucket["c.txt"] = b"pay 5\n"
    write("d/c.txt", "pay $6\n")
    cache, local = os.path.abspath("cache"), os.path.abspath("d/c.txt")
    prep("run", bucket / "c.txt", "--cache-dir", cache, "--output-dir", "out")
    prep("run", local, "--cache-dir", bucket / "cache", "-o", bucket / "masked.txt")
    assert Path("out/c.txt").read_text() == "pay <NUMBER_1>\n"
    assert bucket["masked.txt"] == b"pay <MONEY_1>\n"
    monkeypatch.chdir("d")
    assert not run(bucket / "c.txt", "--cache-dir", cache)["rebuilt"]
    assert not run(local, "--cache-dir", bucket / "cache")["rebuilt"]


def test_a_config_file_with_aligned_sources_and_restoring(bucket):
    bucket["en"], bucket["de"] = b"5 or 6\n", b"6 oder 5\n"
    sources = [bucket / "en", bucket / "de"]
    write("prep.toml", f"sources = {sources}\naligned = true\noutput_dir = '{bucket / 'out'}'")
    prep("run")
    assert bucket["out/de"] == b"<NUMBER_2> oder <NUMBER_1>\n"
    assert prep("restore", bucket / "en", bucket / "out/de").stdout == "6 oder 5\n"
    assert not any(summary.rebuilt for summary in AlignedCorpus(sources).run())


def test_parquet_fitting_and_exporting(bucket):
    write("c.jsonl", '{"text": "pay 5 now"}\n')
    prep("stream", "c.jsonl", "--field", "text", "-p", "normalize", "-o", bucket / "c.parquet")
    job = bucket / "c.parquet", "--field", "text", "-p", "rules", "-p", "vocab state=v.json"
    prep("fit", *job)
    prep("export", *job, "-o", bucket / "train.bin")
    assert len(bucket["train.bin"]) == 2 * 4
    assert bucket["train.idx"].startswith(b"MMIDIDX")


def test_a_damaged_side_file_is_repaired_and_clean_removes_it(bucket):
    bucket["c.txt"] = lines(50)
    run(bucket / "c.txt")
    data = bucket[SIDE_FILE]
    bucket[SIDE_FILE] = data[:600] + b"damage" + data[606:]
    prep("stream", bucket / "c.txt", "--cached", status=3)
    assert run(bucket / "c.txt")["rebuilt"]
    prep("clean", bucket / "")
    assert bucket.keys() == ["c.txt"]


def test_a_store_without_versions_or_atomic_uploads(bucket):
    store, root = fsspec.filesystem("memory"), f"memory://{bucket.name}"
    for line in b"pay 5\n", b"5 due\n":
        store.pipe(f"{root}/in/c.txt", line)
        prep("run", f"{root}/in", "--output-dir", f"{root}/out/a")
    assert list(map(store.cat, store.find(f"{root}/out"))) == [b"<NUMBER_1> due\n"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["s3://nowhere/c.txt"],
        ["s3://nowhere/shards/*"],
        ["c.txt", "--cache-dir", "s3://nowhere/cache"],
        ["c.txt", "--output-dir", "s3://nowhere/out"],
        ["c.txt", "-o", "s3://nowhere/out.txt"],
    ],
)
def test_a_missing_bucket_is_named_before_any_work(arguments):
    write("c.txt", "1\n")
    assert "there is no bucket s3://nowhere" in prep("run", *arguments, status=1).stderr
    assert os.listdir() == ["c.txt"]


def test_other_names_that_lead_nowhere(bucket):
    assert f"{bucket / 'c'}: no such file" in prep("run", bucket / "c", status=1).stderr
    assert "Protocol not known" in prep("run", "s4://bucket/c", status=1).stderr
    assert "--depfile" in prep("run", bucket / "c", "--depfile", "d", status=2).stderr


def test_missing_credentials(bucket, monkeypatch):
    bucket["c.txt"] = b"1\n"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with spawn("run", bucket / "c.txt") as process:
        said = process.stderr.read()
    assert (process.returncode, said.count("\n")) == (1, 2)
    assert "Unable to locate credentials" in said
    assert "AWS_ACCESS_KEY_ID" in said


@pytest.mark.parametrize(
    ("method", "key"),
    [("GET", "c.txt"), ("GET", SIDE_FILE), ("HEAD", SIDE_FILE), ("PUT", SIDE_FILE), ("PUT", "out")],
)
def test_a_dropped_connection_loses_nothing(method, key, bucket, monkeypatch):
    monkeypatch.setattr(S3FileSystem, "retries", 1)
    job = bucket / "c.txt", "-o", bucket / "out"
    bucket["c.txt"] = b"pay 5\n"
    run(*job, "--store", "spans")
    bucket["c.txt"], before = b"pay 5\npay $6\n", bucket["out"]
    storage._read_once.cache_clear()
    bucket.server.drops = lambda *request: request == (method, f"/{bucket.name}/{key}")
    said = prep("run", *job, status=1).stderr
    assert f"{bucket / key}: cannot {'write' if method == 'PUT' else 'read'}" in said
    bucket.server.drops = lambda *_: False
    assert (bucket["out"], len(bucket.keys())) == (before, 3)
    assert run(*job)["processed"] <= 1
    assert bucket["out"] == b"pay <NUMBER_1>\npay <MONEY_1>\n"
    assert b"pay" not in bucket[SIDE_FILE]


def test_an_object_does_not_hide_the_folder_of_its_name(bucket):
    bucket["in/a.txt"] = b"inside\n"
    write("c.txt", "outside\n")
    assert "is a folder" in prep("run", "c.txt", "-o", bucket / "in", status=2).stderr
    bucket["in"] = b""
    assert texts(bucket / "in/", "--no-cache") == ["inside"]


@pytest.mark.parametrize("name", ["in", "in/*"])
def test_an_empty_object_that_marks_a_folder_is_no_source(name, bucket):
    for key in "in", "in/sub", "in/sub_$folder$", "in/empty", "in/empty.txt":
        bucket[key] = b""
    bucket["in/sub/deep/a.txt"] = b"pay 5\n"
    prep("run", bucket / name, "--output-dir", "out")
    written = {str(path): path.read_text() for path in Path("out").rglob("*") if path.is_file()}
    assert written == {
        "out/empty": "",
        "out/empty.txt": "",
        "out/sub/deep/a.txt": "pay <NUMBER_1>\n",
    }
    assert texts(bucket / "in/empty") == []


@pytest.mark.parametrize("option", ["-o", "--side-file", "--dropped"])
@pytest.mark.parametrize(
    "name",
    [
        "s3a://{}/c.txt",
        "S3://{}/c.txt",
        "s3:///{}/c.txt",
        "s3://{}//c.txt",
        "s3://{}/c.txt?versionId=1",
        "simplecache://::s3://{}/c.txt",
    ],
)
def test_no_other_name_of_an_object_overwrites_it(name, option, bucket):
    bucket["c.txt"] = b"pay 5\n"
    prep("run", bucket / "c.txt", "--force", option, name.format(bucket.name), status=2)
    assert bucket["c.txt"] == b"pay 5\n"


def test_s3a_is_s3(bucket):
    bucket["in/c.txt"], folder = b"pay 5\n", f"s3a://{bucket.name}/in"
    said = prep("run", bucket / "in/c.txt", "--output-dir", folder, status=2).stderr
    assert "would destroy" in said
    assert run(folder)["source"] == bucket / "in/c.txt"


def test_no_byte_of_a_replacing_object_is_served(bucket, monkeypatch):
    monkeypatch.setattr(storage, "_PIECE_BYTES", 4)
    url, bucket["c.txt"] = bucket / "c.txt", b"old line\n"
    pieces = storage.RemoteFile(url).chunks(1 << 20)
    assert next(pieces) == b"old "
    bucket["c.txt"] = b"new LINE\n"
    with pytest.raises(storage.StorageError, match="changed while it was being read"):
        next(pieces)


def test_an_outage_ends_a_run_of_many(bucket):
    for number in range(12):
        bucket[f"in/{number}.txt"] = b"pay 5\n"
    bucket.server.drops = lambda method, _: method == "PUT"
    said = prep("run", bucket / "in", status=1).stderr
    assert (said.count("cannot write"), said.count("stopping")) == (5, 1)


@pytest.mark.parametrize(
    "options",
    [
        ["-p", "dedup against={}"],
        ["-p", "vocab state={}"],
        ["--placeholder", "{{hash}}", "--key-file", "{}"],
    ],
)
def test_a_pipelines_files_must_be_local(options, bucket):
    write("c.txt", "pay 5\n")
    words = [word.format(bucket / "file") for word in options]
    assert "must be a local file" in prep("run", "c.txt", *words, status=2).stderr


@pytest.mark.parametrize("name", ["in", "in/*"])
def test_sparks_unfinished_files_are_no_sources(name, bucket):
    for key in "in/part-0", "in/_temporary/0/part-0":
        bucket[key] = b"once\n"
        write(key, "once\n")
    assert texts(name, "--no-cache") == texts(bucket / name, "--no-cache") == ["once"]
    assert texts("in/_temporary", "--no-cache") == ["once"]
