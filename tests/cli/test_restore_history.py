"""`restore` gives the values that a text was masked with, or an error, whatever came between."""

import os
import random
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from harness import prep, run, sentences, texts, write, write_lines

from prep_cli.cache import side_file

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

LINES = [f"Mail u{n}@example.org about x{n}y" for n in range(100)]
every_store = pytest.mark.parametrize("store", ["text", "spans"])


def mask(*options, lines=LINES):
    write_lines("c.txt", lines)
    return prep("stream", "c.txt", *options).stdout.replace("Mail", "Schreib")


def restore(masked, *options):
    return prep("restore", "c.txt", *options, stdin=masked).stdout.replace("Schreib", "Mail")


def refusal(masked, *options, status=3):
    result = prep("restore", "c.txt", *options, stdin=masked, status=status)
    assert (result.stdout, "prep run" in result.stderr) == ("", False)
    return result.stderr


def joined(lines):
    return "".join(f"{line}\n" for line in lines)


def forget_receipts():
    shutil.rmtree(os.environ["XDG_CACHE_HOME"], ignore_errors=True)


@pytest.mark.parametrize("lines", [LINES[::-1], LINES[:3], []])
def test_the_side_file_is_used_whatever_became_of_the_source_and_the_pipeline(lines, format):
    write("ours.txt", "nobody")
    write("prep.toml", 'preprocessors = ["rules", "allow file=ours.txt"]')
    masked = mask("--format", format)
    write_lines("c.txt", lines)
    write("ours.txt", "u1@example.org")
    prep("stream", "c.txt", "--cached", status=3)
    prep("show", "c.txt", "--limit", "1", "--no-cache")
    assert restore(masked) == joined(LINES)
    write("prep.toml", 'preprocessors = ["pii"]')
    assert restore(masked) == joined(LINES)
    forget_receipts()
    assert "another pipeline" in refusal(masked)


@every_store
@pytest.mark.parametrize("has_receipts", [True, False])
@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ([*LINES[:70], "Mail new@example.org about x70y", *LINES[71:]], []),
        ([LINES[1], LINES[0], *LINES[2:]], ["--force"]),
        ([*LINES[1:], LINES[0]], ["--format", "pickle", "--store", "text"]),
        (LINES, ["-p", "rules", "-p", "allow pattern=u99@.*"]),
        (LINES, ["--placeholder", "[{label}{n}]"]),
    ],
)
def test_a_rebuild_with_other_values_is_refused(store, has_receipts, lines, options):
    masked = mask("--store", store)
    if not has_receipts:
        forget_receipts()
    write_lines("c.txt", lines)
    for _ in "rebuilt", "rebuilt with the same values":
        run("c.txt", *options, "--force")
        prep("stats", "c.txt")
        assert "rebuilt with other values" in refusal(masked)
    assert restore(masked, "--force").count("\n") == 100
    assert restore(prep("stream", "c.txt").stdout) == joined(lines)


@every_store
@pytest.mark.parametrize("has_receipts", [True, False])
@pytest.mark.parametrize(
    "options", [[], ["--shuffle"], ["--split", "valid", "--split-by", "position"]]
)
def test_appending_and_the_same_result_are_no_reason_to_refuse(store, has_receipts, options):
    masked = mask("--store", store, *options)
    expected = restore(masked, *options)
    assert set() < set(expected.splitlines()) <= set(LINES)
    if not has_receipts:
        forget_receipts()
    for count in 1, 200:
        write_lines("c.txt", [*LINES, *sentences(count)])
        assert restore(masked, *options) == expected
        run("c.txt", "--force", "-p", "rules", "-p", "length min=1")
        if has_receipts or "position" not in options:
            assert restore(masked, *options) == expected
        else:
            assert "moves a split by position" in refusal(masked, *options)
            break


def test_an_edit_beside_the_values_is_no_reason_to_refuse():
    masked = mask()
    write_lines("c.txt", [f"{line} and more" for line in LINES])
    run("c.txt")
    assert restore(masked) == joined(LINES)


def test_spans_need_the_source_as_it_was():
    masked = mask("--store", "spans")
    write_lines("c.txt", LINES[::-1])
    side_file._recent.clear()
    assert "the source as it was" in refusal(masked)


def test_a_side_file_that_was_removed_and_made_again():
    masked = mask()
    for lines, is_same in (LINES, True), (LINES[::-1], False):
        prep("clean", "c.txt")
        assert "has no side file" in refusal(masked)
        write_lines("c.txt", lines)
        run("c.txt")
        assert restore(masked) == joined(LINES) if is_same else "other values" in refusal(masked)


def test_a_file_from_before_the_last_masking_is_refused():
    write("old.txt", mask())
    os.utime("old.txt", (0, 0))
    write("new.txt", mask(lines=LINES[::-1]))
    assert "other values" in refusal("", "old.txt")
    assert restore("", "new.txt") == joined(LINES[::-1])


@pytest.mark.parametrize("options", [["--no-cache"], ["--limit", "3"]])
def test_text_that_was_not_saved_is_not_restored_from_an_older_side_file(options):
    mask()
    masked = mask(*options, lines=LINES[::-1])
    assert "without saving" in refusal(masked, *options * (len(options) - 1))


def test_a_run_without_aligned():
    write("en", "3 to 7\n")
    write("de", "7 ab 3\n")
    prep("run", "en", "de", "--aligned", "--output-dir", "out")
    run("de", "-p", "rules")
    assert "other values" in prep("restore", "de", "out/de", status=3).stderr
    prep("run", "en", "de", "--aligned")
    assert prep("restore", "de", "out/de").stdout == "7 ab 3\n"


@pytest.mark.parametrize("options", [[], ["--shuffle", "--seed", "2"]])
def test_a_forgotten_shuffle_or_seed(options):
    masked = mask("--shuffle", "--seed", "1")
    assert "was streamed with --shuffle --seed 1" in refusal(masked, *options, status=1)
    assert sorted(restore(masked, "--shuffle", "--seed", "1").splitlines()) == sorted(LINES)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda lines: random.Random(0).sample(lines, len(lines)),
        lambda lines: [*lines[:900], *lines[901:], ""],
    ],
)
def test_translated_lines_that_are_out_of_step(reorder):
    write_lines("c.txt", sentences(1000))
    masked = [f"de: {line}" for line in texts("c.txt")]
    assert "out of step" in refusal(joined(reorder(masked)), "-o", "out", status=1)
    assert not Path("out").exists()


def test_two_unchanged_lines_that_have_changed_places():
    first, second, *rest = mask().replace("Schreib", "Mail").splitlines()
    assert "<stdin>:1: it is another record's" in refusal(joined([second, first, *rest]), status=1)


def test_a_model_that_drops_and_invents_placeholders_is_only_reported():
    write_lines("c.txt", sentences(1000))
    rng = random.Random(0)
    words = (line.split() for line in texts("c.txt"))
    lines = [
        [w for w in line if rng.random() < 0.6] + ["<URL_1>"] * (rng.random() < 0.05)
        for line in words
    ]
    result = prep("restore", "c.txt", stdin=joined(map(" ".join, lines)))
    assert result.stdout.count("\n") == 1000
    assert "is missing" in result.stderr


def test_edited_lines_that_were_sorted():
    rng = random.Random(0)
    words = [f"w{a}{b}" for a in "abcdefgh" for b in "abcdefgh"]
    lines = [f"{line} {' '.join(rng.sample(words, 6))}" for line in LINES]
    masked = sorted(mask(lines=lines).splitlines(), key=lambda line: line[::-1])
    assert "more like another record's" in refusal(joined(masked), status=1)


def test_after_two_maskings_the_least_misfit_is_refused_until_the_later_is_restored():
    earlier = mask(lines=["Pay 5 to a@example.org", *LINES])
    later = mask(lines=["Mail b@example.org", *LINES])
    assert "also masked in another way" in refusal(earlier, status=1)
    assert restore(later).startswith("Mail b@example.org")
    assert restore(f"<URL_1> {later}").startswith("<URL_1> Mail b@example.org")


def test_late_answers_after_appending_and_streaming_again():
    masked = mask()
    mask(lines=[*LINES, "Mail last@example.org"])
    assert restore(masked) == joined(LINES)


def test_another_shard_of_the_same_size():
    masked = mask("--shard", "0/2")
    assert "streamed with --shard 0/2" in refusal(masked, "--shard", "1/2", status=1)


def test_an_export_counts_as_masking():
    mask()
    write_lines("c.txt", LINES[::-1])
    prep("export", "c.txt", "-o", "c.parquet", "--masked-only")
    assert restore(joined(pq.read_table("c.parquet")["text"].to_pylist())) == joined(LINES[::-1])
