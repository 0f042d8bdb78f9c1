import numpy as np
import pytest
from harness import prep, records, sentences, texts, write_lines

from prep_cli import Corpus, UsageError

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")


def numbers(*arguments):
    return [record["line"] for record in records("c.txt", *arguments)]


def test_every_line_once_an_epoch_in_a_new_order_that_the_seed_fixes():
    write_lines("c.txt", sentences(600))
    options = "--shuffle", "--seed", 3, "--epochs", 2, "--window", 4
    order = numbers(*options)
    assert sorted(order[:600]) == sorted(order[600:]) == list(range(1, 601))
    assert order[:600] != order[600:]
    assert order == numbers(*options, "--in-memory") == numbers(*options, "--no-cache", "-j", 1)
    assert order != numbers(*options, "--seed", 4)
    shuffled = list(Corpus("c.txt").stream(shuffle=True, seed=3, epochs=2, window=4))
    assert [record.line for record in shuffled] == order
    assert [record.text for record in shuffled] == texts("c.txt", *options)


def test_a_sorted_corpus_is_mixed_although_only_a_window_is_in_memory():
    write_lines("c.txt", sentences(6000))
    order = np.array(numbers("--shuffle", "--window", 16)) / 6000
    assert np.abs(order.reshape(-1, 200).mean(axis=1) - 0.5).max() < 0.1


@pytest.mark.parametrize("order", [(), ("--shuffle", "--epochs", 2)])
def test_shards_are_disjoint_and_even(order):
    write_lines("c.txt", sentences(101))
    shards = [numbers(*order, "--shard", f"{shard}/3") for shard in range(3)]
    assert sorted(sum(shards, [])) == sorted(numbers(*order))  # noqa: RUF017
    assert sorted(shards[0][:34] + shards[1][:34] + shards[2][:33]) == list(range(1, 102))


def test_limits_and_filters():
    write_lines("c.txt", ["a", "", "b c d", " \xa0", "7 e"])
    assert numbers("--skip-empty", "--max-length", 2) == [1, 5]
    assert numbers("--epochs", "inf", "--limit", 7) == [1, 2, 3, 4, 5, 1, 2]
    assert numbers("--limit", 0) == numbers("--epochs", "inf", "--shard", "5/6") == []
    assert (
        prep("stream", "-", "--skip-empty", "--epochs", 2, stdin="7\n\n").stdout
        == "<NUMBER_1>\n" * 2
    )


def test_a_split_by_hash_keeps_duplicates_together_and_appending_moves_nothing():
    write_lines("c.txt", lines := sentences(400) * 2)
    valid, train = (
        numbers("--split", part, "--valid-fraction", 0.25) for part in ("valid", "train")
    )
    assert sorted(valid + train) == list(range(1, 801))
    assert 140 < len(valid) < 260
    assert {lines[n - 1] for n in valid}.isdisjoint(lines[n - 1] for n in train)
    write_lines("c.txt", lines + sentences(100, 1))
    assert numbers("--split", "valid", "--valid-fraction", 0.25)[: len(valid)] == valid
    numbers("--split", "train", "--valid-fraction", 0.1, "--split-by", "position")
    assert numbers("--split", "valid", "--valid-fraction", 0.1, "--split-by", "position") == list(
        range(811, 901)
    )


def test_several_sources_and_aligned_ones_are_shuffled_together():
    write_lines("a", [f"a{n} {'x' * (n % 50)}" for n in range(200)])
    write_lines("b", [f"b{n}" for n in range(200)])
    mixed = records("a", "b", "--shuffle")
    assert {record["source"] for record in mixed[:30]} == {"a", "b"}
    assert len({(record["source"], record["line"]) for record in mixed}) == 400
    pairs = [line.split("\t") for line in texts("a", "b", "--aligned", "--shuffle", "--window", 2)]
    assert [first.split()[0][1:] for first, _ in pairs] == [second[1:] for _, second in pairs]


@pytest.mark.parametrize(
    "options",
    ["--shard 2/2", "--shard 1", "--epochs 0", "--epochs inf -o out", "--valid-fraction 0.1"],
)
def test_wrong_options(options):
    write_lines("c.txt", ["a"])
    assert prep("stream", "c.txt", *options.split(), status=2).stdout == ""
    with pytest.raises(UsageError, match="seed=-1"):
        Corpus("c.txt").stream(seed=-1)


@pytest.mark.parametrize(
    "command", [["stream"], ["stream", "--shuffle", "--epochs", 3], ["export", "-o", "x.parquet"]]
)
def test_the_lines_that_are_left_out_are_counted_once(command):
    write_lines("c.txt", ["a b", "", "a b c", " ", "a"] * 200)
    message = prep(*command, "c.txt", "--skip-empty", "--max-length", 2).stderr
    assert message.count("left out 600 of 1,000 lines: 400 empty, 200 too long") == 1
    assert "left out" not in prep(*command, "c.txt", "--max-length", 3).stderr


def test_they_are_counted_for_arrays_and_for_python_too(caplog):
    write_lines("c.txt", ["a b", "", "a b c"])
    pipeline = "-p", "vocab state=vocab.json"
    prep("fit", "c.txt", *pipeline)
    message = prep("export", "c.txt", *pipeline, "-o", "x.npz", "--max-length", 2).stderr
    assert "left out 1 of 3 lines: 1 too long" in message
    assert len(list(Corpus("c.txt").stream(skip_empty=True))) == 2
    assert "left out 1 of 3 lines: 1 empty" in caplog.text
