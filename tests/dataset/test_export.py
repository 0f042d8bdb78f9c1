from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from harness import prep, records, sentences, write_lines

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

PIPELINE = "-p", "rules", "-p", "vocab state=v.json"


@pytest.fixture
def expected():
    write_lines("c.txt", ["", *sentences(150)])
    prep("fit", "c.txt", *PIPELINE)
    return records("c.txt", *PIPELINE)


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
    arrays = np.load("a.npz")
    assert (arrays["ids"].dtype, arrays["ids"].tolist()) == (np.int32, [row[:3] for row in ids[1:]])
    assert (arrays["lines"].tolist(), set(arrays["lengths"])) == (list(range(2, 152)), {3})


def test_parquet_has_the_records(expected):
    prep("export", "-o", "a.parquet")
    assert pq.read_table("a.parquet").to_pylist() == expected


def test_parquet_for_sharing_has_no_value_in_it(expected):
    prep("export", "-o", "a.parquet", "--masked-only")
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
    assert np.load("a.npz")["sources"].tolist() == [0] * 151 + [1] * 151
    prep("export", *both, "--aligned", "-o", "a.npz")
    assert np.load("a.npz")["ids_2"].shape == (151, 2)
    prep("export", *both, "--aligned", "-o", "a.parquet", "--split", "train")
    for row in pq.read_table("a.parquet").to_pylist():
        assert (row["text"], row["original_2"]) == (
            expected[row["line"] - 1]["text"],
            f"x {row['line'] - 1}",
        )


def test_an_empty_source_and_wrong_uses(expected):
    write_lines("e.txt", [])
    for name in "e.npz", "e.parquet":
        prep("export", "e.txt", *PIPELINE, "-o", name)
    assert (np.load("e.npz")["ids"].shape, pq.read_table("e.parquet").num_rows) == ((0, 0), 0)
    assert ".parquet" in prep("export", "c.txt", "-o", "a.csv", status=2).stderr
    assert "no encoder" in prep("export", "c.txt", "-p", "rules", "-o", "a.npy", status=2).stderr
