"""Side files that are damaged, newer, or not prep's at all."""

import os
import pickle
import random
from pathlib import Path

import pytest
import zstandard
from harness import flip, prep, records, run, sentences, status_of, texts, write, write_lines

from prep_cli import Corpus, NotCachedError
from prep_cli.cache import container
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.system import paths
from prep_cli.system.zstd import decompress

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")


def build(format, number):
    write_lines("c.txt", sentences(number))
    return Path(run("c.txt", "--format", format)["side_file"])


def state_of(path):
    try:
        SideFile(str(path)).verify(use_stat_cache=False)
    except UnusableError as error:
        return error.state
    return "whole"


def test_every_flipped_byte_and_every_truncation_is_known_as_damage(format):
    side_file = build(format, 40)
    size = side_file.stat().st_size
    for offset in range(size):
        flip(side_file, offset)
        assert state_of(side_file) == "damaged", offset
        flip(side_file, offset)
    assert state_of(side_file) == "whole"
    for length in reversed(range(size)):
        os.truncate(side_file, length)
        assert state_of(side_file) == "damaged", length


@pytest.mark.parametrize("where", [0, 0.002, 0.3, 0.7, 0.97, 0.9999])
@pytest.mark.parametrize("harm", [flip, os.truncate])
def test_damage_is_never_served_and_is_repaired(format, harm, where):
    side_file = build(format, 300)
    expected, offset = prep("stream", "--cached").stdout, int(side_file.stat().st_size * where)
    for repair in "stream", "run":
        harm(side_file, offset)
        assert status_of()["status"] == "damaged"
        refused = prep("stream", "--cached", status=3)
        assert expected.startswith(refused.stdout)
        assert "prep run c.txt" in refused.stderr
        assert prep(repair, "c.txt", "-o", "-").stdout == expected
        assert status_of("--verify")["status"] == "fresh"


def test_only_the_damaged_block_is_done_again(format):
    side_file = build(format, 300)
    flip(side_file, side_file.stat().st_size // 2)
    assert 0 < run("c.txt")["processed"] < 50


def test_indexing_repairs_damage_too(format):
    side_file = build(format, 300)
    flip(side_file, side_file.stat().st_size // 2)
    assert [record.original for record in Corpus("c.txt")[:]] == sentences(300)


def test_a_damaged_side_file_still_names_its_pipeline(format):
    write_lines("c.txt", sentences(300))
    for harm, offset in (os.truncate, 900), (flip, 30):
        harm(run("c.txt", "-p", "rules labels=IP", "--format", format)["side_file"], offset)
        assert "-p 'rules labels=IP'" in prep("stream", "c.txt", status=3).stderr


def test_rot_behind_the_stat_cache_is_found_by_verify_and_then_repaired(format, monkeypatch):
    monkeypatch.setattr(paths, "STAT_CACHE_BYTES", 0)
    side_file = build(format, 300)
    monkeypatch.setattr(paths, "signature", lambda file: (1, 2, 3, 4))
    monkeypatch.setattr("prep_cli.sources.source.is_settled", lambda seen: False)
    prep("run", "c.txt")
    flip(side_file, side_file.stat().st_size // 2)
    assert status_of()["status"] == "fresh"
    assert status_of("--verify")["status"] == "damaged"
    assert run("c.txt")["rebuilt"]


@pytest.mark.parametrize("seed", range(3))
def test_no_mutation_gives_a_wrong_record(format, seed):
    side_file, rng = build(format, 100), random.Random(seed)
    whole, expected = side_file.read_bytes(), list(Corpus("c.txt"))
    for _ in range(150):
        data = bytearray(whole)
        start, other = rng.randrange(len(data)), rng.randrange(len(data))
        data[start : start + rng.choice([1, 5, 400])] = rng.choice(
            [b"", rng.randbytes(4), b"\xdd\xff\xff\xff\xff", whole[other : other + 400]]
        )
        side_file.write_bytes(data)
        served = []
        try:
            served.extend(Corpus("c.txt").stream(cached=True))
        except NotCachedError:
            assert served == expected[: len(served)]
        else:
            assert data == whole


def test_lengths_are_checked_before_anything_is_allocated(format):
    side_file = build(format, 10)
    body = side_file.read_bytes()[: -container.TRAILER_BYTES]
    side_file.write_bytes(body + container.trailer(format, 1 << 60))
    assert state_of(side_file) == "damaged"
    boastful = b"\x28\xb5\x2f\xfd\xe0" + (1 << 50).to_bytes(8, "little") + b"\x01\x00\x00"
    assert zstandard.frame_content_size(boastful) == 1 << 50
    with pytest.raises(ValueError, match="not credible"):
        decompress(boastful)


def test_a_newer_format_is_named_and_kept(format, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(container, "VERSION", 7)
        write("c.txt", "pay 5\n")
        prep("run", "c.txt", "-p", "length", "--format", format)
    side_file = Path(f"c.txt_preprocessed.{format}")
    before = side_file.read_bytes()
    for command, status in (["run"], 1), (["stream"], 1), (["stream", "--cached"], 3):
        message = prep(*command, "c.txt", status=status).stderr
        assert "a newer prep wrote it, in format version 7" in message
        assert "Upgrade prep" in message
    assert side_file.read_bytes() == before


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("protocol", [0, 3, 5])
def test_a_strangers_file_is_named_never_unpickled_and_replaced_only_by_force(format, protocol):
    write("c.txt", "1\n")
    side_file = Path(f"c.txt_preprocessed.{format}")
    side_file.write_bytes(before := pickle.dumps([Trap()], protocol))
    for command, status in (["run"], 1), (["stream"], 1), (["stream", "--cached"], 3):
        message = prep(*command, "c.txt", "--format", format, status=status).stderr
        assert f"{side_file}: prep did not write it" in message
        assert "--force" in message
    assert status_of()["status"] == "foreign"
    assert side_file.read_bytes() == before
    prep("run", "c.txt", "--format", format, "--force")
    assert texts("--cached") == ["<NUMBER_1>"]
    assert not os.path.exists("unpickled")


def test_a_strangers_pickle_is_not_in_the_way_of_msgpack():
    write("c.txt", "1\n")
    write("c.txt_preprocessed.pickle", "theirs")
    assert "prep did not write it" in prep("run", "c.txt").stderr
    assert len(records("--cached")) == 1
    assert Path("c.txt_preprocessed.pickle").read_text() == "theirs"


def test_run_repairs_what_readers_come_to_first():
    kept = (side_file := build("msgpack", 300)).read_bytes()
    build("pickle", 300)
    side_file.write_bytes(kept)  # As if that run had been killed before it removed this.
    flip(side_file, side_file.stat().st_size // 2)
    assert run("c.txt")["processed"] == 0
    assert len(texts("--cached")) == 300


def test_a_stream_that_cannot_go_on_from_the_damage_does_not_end_early(monkeypatch):
    side_file = build("msgpack", 300)
    flip(side_file, side_file.stat().st_size // 2)
    monkeypatch.setattr("prep_cli.sources.lines.BLOCK_BYTES", 1 << 20)  # Now no block starts there.
    assert "Run prep again" in prep("stream", "c.txt", status=1).stderr
    assert len(texts("c.txt")) == 300
