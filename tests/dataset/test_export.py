import errno
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from harness import prep, records, sentences, write_lines

from prep_cli import AlignedCorpus, Corpus, PrepError, UsageError
from prep_cli.output.arrays import TokenStream

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

PIPELINE = "-p", "rules", "-p", "vocab state=v.json"


@pytest.fixture
def expected():
    write_lines("c.txt", ["", *sentences(150)])
    prep("fit", "c.txt", *PIPELINE)
    return records("c.txt", *PIPELINE)


def npz(path):
    with np.load(path) as arrays:
        return dict(arrays)


def test_arrays(expected):
    ids = [record["ids"] for record in expected]
    width = max(map(len, ids))
    prep("export", "-o", "a.npy")
    assert np.load("a.npy", mmap_mode="r").tolist() == [
        row + [0] * (width - len(row)) for row in ids
    ]
    prep("export", "-o", "a.npy", "--ragged")
    assert np.load("a.npy").tolist() == [n for row in ids for n in row]
    prep("export", "-o", "a.npz", "--truncate", 3, "--skip-empty")
    arrays = npz("a.npz")
    assert (arrays["ids"].dtype, arrays["ids"].tolist()) == (np.int32, [row[:3] for row in ids[1:]])
    assert (arrays["lines"].tolist(), set(arrays["lengths"])) == (list(range(2, 152)), {3})


def test_parquet_has_the_records(expected):
    prep("export", "-o", "a.parquet", "--with-originals")
    assert pq.read_table("a.parquet").to_pylist() == expected


def test_parquet_for_sharing_has_no_value_in_it(expected):
    prep("export", "-o", "a.parquet")
    shared = pq.read_table("a.parquet").to_pylist()
    assert [row["text"] for row in shared] == [record["text"] for record in expected]
    assert "example.org" in str(expected)
    assert "example.org" not in str(shared)
    prep(
        "export",
        "c.txt",
        "-o",
        "b.parquet",
        "--masked-only",
        "--placeholder",
        "none",
        "-p",
        "rules",
        status=2,
    )
    prep("export", "c.txt", "-o", "b.parquet", "--masked-only", "-p", "normalize", status=2)
    assert not Path("b.parquet").exists()


def test_aligned_and_several_sources(expected):
    write_lines("d.txt", [f"x {n}" for n in range(151)])
    both = "c.txt", "d.txt", *PIPELINE
    prep("export", *both, "-o", "a.npz", "--ragged")
    assert npz("a.npz")["sources"].tolist() == [0] * 151 + [1] * 151
    prep("export", *both, "--aligned", "-o", "a.npz")
    assert npz("a.npz")["ids_2"].shape == (151, 2)
    prep("export", *both, "--aligned", "-o", "a.parquet", "--split", "train", "--with-originals")
    for row in pq.read_table("a.parquet").to_pylist():
        assert (row["text"], row["original_2"]) == (
            expected[row["line"] - 1]["text"],
            f"x {row['line'] - 1}",
        )


def test_an_empty_source_and_wrong_uses(expected):
    write_lines("e.txt", [])
    for name in "e.npz", "e.parquet":
        prep("export", "e.txt", *PIPELINE, "-o", name)
    assert (npz("e.npz")["ids"].shape, pq.read_table("e.parquet").num_rows) == ((0, 0), 0)
    assert ".parquet" in prep("export", "c.txt", "-o", "a.csv", status=2).stderr
    assert "no encoder" in prep("export", "c.txt", "-p", "rules", "-o", "a.npy", status=2).stderr


@pytest.mark.parametrize("more", [(), ("--window", 2), ("--window", 1, "--split", "train")])
def test_a_shuffled_export_has_the_order_of_a_shuffled_stream(expected, more, monkeypatch):
    monkeypatch.setattr("prep_cli.dataset.reading._CHUNK", 7)
    order = "--shuffle", "--seed", 5, *more
    streamed = records("c.txt", *order)
    lines, ids = ([record[key] for record in streamed] for key in ("line", "ids"))
    assert lines != sorted(lines)
    for form in "a.parquet --with-originals", "a.npz --ragged", "a.npy", "a.bin", "p.npy --pack 9":
        prep("export", "-o", *form.split(), *order)
    assert pq.read_table("a.parquet").to_pylist() == streamed
    arrays = npz("a.npz")
    assert (arrays["lines"].tolist(), arrays["lengths"].tolist()) == (lines, list(map(len, ids)))
    assert arrays["ids"].tolist() == [n for row in ids for n in row]
    assert [row[row > 0].tolist() for row in np.load("a.npy")] == ids
    ended = [n for row in ids for n in (*row, 3)]
    assert np.fromfile("a.bin", "<u2").tolist() == ended
    starts = np.fromfile("a.idx", "<i8", len(ids), offset=34 + 4 * len(ids)) // 2
    assert np.diff([*starts, len(ended)]).tolist() == [len(row) + 1 for row in ids]
    assert np.load("p.npy").ravel().tolist() == ended + [0] * (-len(ended) % 9)


def test_another_seed_makes_an_export_stale(expected):
    def export(*options):
        stderr = prep("export", "-o", "a.bin", *options).stderr
        return "up to date" in stderr, Path("a.bin").read_bytes()

    _, first = export("--shuffle", "--seed", 1)
    assert export("--shuffle", "--seed", 1) == (True, first)
    assert export("--shuffle", "--seed", 2)[1] not in (first, export()[1])
    assert "does nothing without" in prep("export", "-o", "a.bin", "--seed", 1).stderr


def test_python_exports_as_the_command_does(expected):
    corpus = Corpus("c.txt")
    prep("export", "-o", "a.npy", "--pack", 8, "--shuffle", "--seed", 3, "--skip-empty")
    options = {"pack": 8, "shuffle": True, "seed": 3, "skip_empty": True}
    assert corpus.export(Path("b.npy"), **options)
    assert not corpus.export("b.npy", **options)
    assert Path("b.npy").read_bytes() == Path("a.npy").read_bytes()
    with pytest.raises(TypeError, match="no keyword 'epochs'"):
        corpus.export("b.npy", epochs=2)
    for wrong in {"pack": 0}, {"truncate": -1}, {"seed": -1}, {"end_id": 3}:
        with pytest.raises(UsageError):
            corpus.export("b.npy", **wrong)
    write_lines("train.bin", ["a"])
    with pytest.raises(UsageError, match="would destroy"):
        Corpus("train.bin", PIPELINE[1::2]).export("train.bin")


def test_shuffled_sides_stay_together_and_an_empty_source_has_no_row(expected):
    write_lines("d.txt", [r["original"] if r["line"] % 2 else "x 1 2 3 4 5 6" for r in expected])
    pairs = AlignedCorpus(["c.txt", "d.txt"], PIPELINE[1::2], skip_mismatched=True)
    pairs.export("a.npz", shuffle=True, window=2, ragged=True)
    streamed, arrays = list(pairs.stream(shuffle=True, window=2)), npz("a.npz")
    assert len(streamed) < len(expected)
    assert arrays["lines"].tolist() == [first.line for first, _ in streamed]
    assert arrays["ids_2"].tolist() == [n for _, second in streamed for n in second.ids]
    write_lines("e.txt", [])
    for name in "e.npz", "e.parquet":
        Corpus("e.txt", PIPELINE[1::2]).export(name, shuffle=True)
    assert (npz("e.npz")["ids"].shape, pq.read_table("e.parquet").num_rows) == ((0, 0), 0)


def pair():
    return {path.name: path.read_bytes() for path in Path().glob("*train*")}


@pytest.mark.parametrize(
    ("owner", "step", "call"),
    [
        (TokenStream, "_parts", 2),
        (os, "fsync", 1),
        (os, "fsync", 2),
        (os, "fsync", 3),
        (os, "replace", 1),
        (os, "replace", 2),
    ],
)
def test_a_failed_export_leaves_no_wrong_pair(owner, step, call, expected, monkeypatch):
    prep("export", "-o", "train.bin")
    old, real, calls = pair(), getattr(owner, step), []

    def failing(*arguments):
        calls.append(step)
        if step == "replace":  # What a kill would leave.
            assert not Path("train.idx").exists()
        if len(calls) == call:
            raise OSError(errno.ENOSPC, "No space") if owner is os else PrepError("No space", "")
        return real(*arguments)

    monkeypatch.setattr(owner, step, failing)
    assert "No space" in prep("export", "-o", "train.bin", "--truncate", 2, status=1).stderr
    if (step, call) == ("replace", 2):
        assert list(pair()) == ["train.bin"]
    else:
        assert pair() == old


def test_an_export_that_would_destroy_an_input_writes_neither_file(expected):
    write_lines("train.bin", ["Zoë\tPER"])
    job = "export", "c.txt", "-p", "gazetteer file=train.bin", *PIPELINE, "-o", "train.bin"
    assert "would destroy" in prep(*job, status=2).stderr
    assert pair() == {"train.bin": "Zoë\tPER\n".encode()}


def test_a_failed_upload_leaves_the_old_pair(expected, bucket, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    job = "export", "-o", bucket / "train.bin"
    prep(*job)
    old = bucket["train.bin"], bucket["train.idx"]
    bucket.server.drops = lambda method, path: method == "PUT" and path.endswith(".bin")
    prep(*job, "--truncate", 2, status=1)
    assert (bucket["train.bin"], bucket["train.idx"]) == old


def test_python_takes_skip_mismatched_as_the_command_does():
    write_lines("a.txt", ["pay 5", "pay 6"])
    write_lines("b.txt", ["zahle 5", "zahle sechs"])
    AlignedCorpus(["a.txt", "b.txt"], "rules").export("pairs.parquet", skip_mismatched=True)
    assert pq.read_table("pairs.parquet").num_rows == 1


@pytest.mark.parametrize("command", [["export", "-o", "out.parquet"], ["stream", "-vo", "out.txt"]])
def test_a_filtered_output_is_written_again_only_for_other_records(command):
    write_lines("c.txt", ["a", "a b", "a b c"])

    def is_kept(least):
        result = prep(*command, "c.txt", "--shuffle", "-p", "rules", "-p", f"length min={least}")
        return "up to date" in result.stderr

    assert [is_kept(least) for least in (2, 2, 3, 3)] == [False, True, False, True]
    prep("run", "c.txt", "-p", "rules", "-p", "length min=2")
    assert not is_kept(2)
