"""`--store masked`: a de-identifying run keeps nothing of what it hid."""

import os
import pickle
import shutil
from contextlib import suppress
from pathlib import Path

import msgpack
import pytest
import xxhash
import zstandard
from harness import prep, records, run, sentences, texts, write, write_lines, write_tokenizer

from prep_cli import Corpus, NotCachedError
from prep_cli.cache import side_file

pytestmark = pytest.mark.usefixtures("folder")

VALUE = "ann.lee@example.org"
SOURCES = {
    "t.txt": (f"mail {VALUE}\n", []),
    "t.csv": (f"Sent by {VALUE}\nid,a\n1,mail {VALUE}\n", ["--field", "a"]),
    "t.jsonl": (f'{{"a": "mail\\u0020{VALUE}"}}\n', ["--field", "a"]),
}


def unpacked(value):
    """Return all the bytes in a side file, with whatever is packed or compressed laid open."""
    if isinstance(value, dict | list):
        return b"".join(map(unpacked, value.values() if isinstance(value, dict) else value))
    if not isinstance(value, bytes):
        return str(value).encode()
    with suppress(zstandard.ZstdError):
        return zstandard.ZstdDecompressor().decompressobj().decompress(value) or value
    return value


def stored(path):
    with open(path, "rb") as file:
        return unpacked(list(msgpack.Unpacker(file)))


def store_of(path):
    return side_file.SideFile(str(path)).manifest.header.store


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("command", ["run", "stream"])
@pytest.mark.parametrize("name", SOURCES)
def test_no_value_outlives_the_source(name, command):
    text, flags = SOURCES[name]
    write(name, text)
    prep("run", name, *flags)
    assert VALUE.encode() in stored(f"{name}_preprocessed.msgpack")
    prep(command, name, "-p", "pii", *flags, "-o", f"out.{name}")
    assert VALUE.encode() not in stored(f"{name}_preprocessed.msgpack")
    assert prep("restore", name, f"out.{name}").stdout.count(VALUE) == text.count(VALUE)
    os.unlink(name)
    assert prep("stream", name, "--cached").stdout == Path(f"out.{name}").read_text()
    for reader in ["stream", name, "--cached", "--to", "jsonl"], ["restore", name, f"out.{name}"]:
        result = prep(*reader, status=3)
        assert f"{name} is gone, and under --store masked" in result.stderr
        assert VALUE not in result.output
    with pytest.raises(NotCachedError, match="is gone"):
        list(Corpus(name).stream(cached=True))


@pytest.mark.parametrize("store", ["masked", "spans"])
@pytest.mark.parametrize("more", [[], ["-p", "length"]])
def test_a_guessed_line_cannot_be_confirmed_by_its_hash(store, more):
    write_lines("t.txt", [line := "ssn 078-05-1120", "other"])
    prep("run", "t.txt", "-p", "pii", *more, "--store", store)
    digest = xxhash.xxh3_64_intdigest(line.encode()).to_bytes(8, "little")
    assert digest[:4] not in stored("t.txt_preprocessed.msgpack")


def test_a_pickle_has_no_originals_either():
    write("t.txt", f"mail {VALUE}\n")
    prep("run", "t.txt", "-p", "pii", "--format", "pickle")
    ((text, (entity,), original),) = pickle.loads(Path("t.txt_preprocessed.pickle").read_bytes())
    assert (text, entity["label"], entity["text"], original) == (
        "mail <EMAIL_1>",
        "EMAIL",
        None,
        None,
    )
    assert records("t.txt")[0]["original"] == f"mail {VALUE}"


@pytest.mark.parametrize(
    ("flags", "store"),
    [
        (["-p", "rules"], "text"),
        (["-p", "field name=a label=PER"], "masked"),
        (["--placeholder", "<{hash}>"], "masked"),
        (["-p", "pii", "--store", "text"], "text"),
    ],
)
def test_the_default_follows_the_pipeline(flags, store, monkeypatch):
    monkeypatch.setenv("PREP_KEY", "k" * 32)
    write("t.csv", "a,b\n7,8\n")
    prep("run", "t.csv", "--field", "a", *flags)
    assert store_of("t.csv_preprocessed.msgpack") == store


def test_text_is_kept_only_while_it_is_asked_for():
    write("t.txt", f"mail {VALUE}\n")
    prep("run", "t.txt", "-p", "pii", "--store", "text")
    assert run("t.txt", "-p", "pii")["processed"] == 0
    assert store_of("t.txt_preprocessed.msgpack") == "masked"


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    "reading",
    [
        ["--to", "jsonl"],
        ["--to", "ids", "--shuffle", "--window", 3],
        ["--to", "jsonl", "--shuffle", "--window", 3, "--epochs", 2],
        ["--split", "valid", "--valid-fraction", 0.3, "--epochs", 2],
    ],
)
def test_readers_get_the_same_with_rewriters_encoders_and_shuffling(reading, monkeypatch):
    monkeypatch.setattr(side_file, "RECENT_BLOCKS", 4)
    write_lines("t.txt", sentences(600))
    write_tokenizer("t.json", sentences(50))
    pipeline = "-p", "pii", "-p", "normalize lower=true", "-p", "tokenizer model=t.json"
    outputs = []
    for store in "text", "masked":
        prep("run", "t.txt", *pipeline, "--store", store)
        outputs.append((texts("t.txt", *reading), [Corpus("t.txt")[n] for n in (500, 3, 250)]))
    assert outputs[0] == outputs[1]


@pytest.mark.usefixtures("small_blocks")
def test_an_edit_processes_one_line_and_without_the_users_cache_only_its_block():
    write_lines("t.txt", lines := sentences(300))
    masked = prep("stream", "t.txt", "-p", "pii").stdout
    write_lines("t.txt", lines := [*lines[:150], f"{lines[150]} too", *lines[151:]])
    assert run("t.txt", "-p", "pii")["processed"] == 1
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    write_lines("t.txt", [*lines, "more"])
    assert 1 < run("t.txt", "-p", "pii")["processed"] < 100
    assert prep("restore", "t.txt", stdin=masked).stdout.splitlines() == sentences(300)


@pytest.mark.parametrize("flags", [[], ["--cache-dir", "cache"]])
@pytest.mark.parametrize("store", ["masked", "spans"])
def test_a_chosen_store_survives_renaming_and_repair(store, flags):
    write("s/a.txt", "pay 7\n")
    prep("run", "s", "--store", store, *flags)
    os.rename("s/a.txt", "s/b.txt")
    path = Path(run("s", *flags)["side_file"])
    assert store_of(path) == store
    path.write_bytes(b"")
    assert run("s", *flags)["rebuilt"]
    assert store_of(path) == store


def test_values_are_shown_only_on_request():
    write("t.txt", f"mail {VALUE}\n")
    (record,) = Corpus("t.txt", ["pii"])
    assert f"{record}" == str(record) == f"{record:s}" == "mail <EMAIL_1>"
    assert VALUE not in f"{[record]}{record!r}{prep('stats', 't.txt', '--json').stdout}"
    assert VALUE in prep("stats", "t.txt", "--top", 1).stdout
