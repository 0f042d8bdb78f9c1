"""Tables in the commands other than `run`, and fields as the sides of a parallel corpus."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from harness import prep, records, run, sentences, texts, write, write_lines

from prep_cli import AlignedCorpus, Corpus, NotCachedError

pytestmark = pytest.mark.usefixtures("folder")

TICKETS = 'id,subject,body\r\n1,Order 12,"Mail a@example.org\r\n\r\nabout 13 or 12"\r\n2,,"x"\r\n'
BOTH = "t.csv", "--field", "subject", "--field", "body"
SIDES = "c.tsv", "--field", "1", "--field", "2", "--aligned"
VOCAB = "-p", "rules", "-p", "normalize", "-p", "vocab state=v.json"


@pytest.fixture
def pairs(folder):
    """The same pairs as two files and as a table."""
    english = [*sentences(80), "3,000 or 12", "only 5", "", "<NUMBER_1> é 7"]
    german = [" ".join(reversed(line.split())) for line in sentences(80)]
    german += ["12 oder 3.000", "nur", "ä 1", "7 ﬁ"]
    write_lines("c.en", english)
    write_lines("c.de", german)
    write_lines("c.tsv", (f"{en}\t{de}\t0.5" for en, de in zip(english, german, strict=True)))


@pytest.mark.usefixtures("pairs", "small_blocks")
@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--skip-mismatched"],
        ["--split", "test", "--test-fraction", "0.3"],
        ["--skip-empty", "--max-length", "6"],
    ],
    ids=" ".join,
)
def test_aligned_fields_give_what_aligned_files_give(options):
    files = "c.en", "c.de", "--aligned", *VOCAB
    prep("fit", *files)
    state = Path("v.json").read_bytes()
    prep("fit", *SIDES, *VOCAB)
    assert Path("v.json").read_bytes() == state

    for to in "text", "ids":
        assert texts(*SIDES, *VOCAB, *options, "--to", to) == texts(*files, *options, "--to", to)
    ours, theirs = records(*SIDES, *VOCAB, *options), records(*files, *options)
    for row in *ours, *theirs:
        for record in row["records"]:
            del record["source"]
    assert ours == theirs

    for name, sources in ("ours", (*SIDES, *VOCAB)), ("theirs", files):
        prep("export", *sources, *options, "-o", f"{name}.npz")
        prep("export", *sources, *options, "-o", f"{name}.parquet")
    assert Path("ours.npz").read_bytes() == Path("theirs.npz").read_bytes()
    assert pq.read_table("ours.parquet").equals(pq.read_table("theirs.parquet"))


@pytest.mark.usefixtures("pairs")
def test_aligned_fields_as_rows_and_back():
    rows = prep("stream", *SIDES).stdout
    assert rows.split("\n")[80] == "<NUMBER_1> or <NUMBER_2>\t<NUMBER_2> oder <NUMBER_1>\t0.5"
    assert run(*SIDES)["mismatched"] == len(texts(*SIDES)) - len(texts(*SIDES, "--skip-mismatched"))
    for flags in [], SIDES[1:-1]:
        assert prep("restore", "c.tsv", *flags, stdin=rows).stdout == Path("c.tsv").read_text()


@pytest.mark.usefixtures("pairs")
def test_a_test_set_from_a_table_is_translated_and_restored():
    chosen = "--split", "test", "--test-fraction", "0.3", "--skip-mismatched"
    prep("stream", *SIDES, *chosen, "--to", "text", "--output-dir", "test")
    assert sorted(path.name for path in Path("test").iterdir()) == ["c.1.txt", "c.2.txt"]
    originals = [row["records"][0]["original"] for row in records(*SIDES, *chosen)]
    assert prep("restore", "c.tsv", "test/c.1.txt", *chosen).stdout.split("\n")[:-1] == originals
    assert 10 < len(originals) < 40


@pytest.mark.usefixtures("pairs")
def test_aligned_fields_in_python():
    prep("fit", *SIDES, *VOCAB)
    table = AlignedCorpus("c.tsv", VOCAB[1::2], fields=[1, 2], skip_mismatched=True)
    files = AlignedCorpus(["c.en", "c.de"], VOCAB[1::2], skip_mismatched=True)
    assert list(table) == list(files)
    ours, theirs = (next(iter(corpus.batches(batch_size=99))) for corpus in (table, files))
    assert ours.lines.tolist() == theirs.lines.tolist()
    assert np.array_equal(ours.sides[1].ids, theirs.sides[1].ids)
    english, german = next(iter(table))
    assert Corpus("c.tsv")[english.line - 1].ids == english.ids + german.ids


def test_aligned_fields_from_the_configuration_and_from_a_pipe():
    write("c.tsv", "1 2\t2 1\n")
    expected = "<NUMBER_1> <NUMBER_2>\t<NUMBER_2> <NUMBER_1>\n"
    assert prep("stream", "-", *SIDES[1:], "--from", "tsv", stdin="1 2\t2 1").stdout == expected
    write("prep.toml", 'sources = ["c.tsv"]\nfields = [1, 2]\nfrom = "tsv"\naligned = true')
    assert prep("stream").stdout == expected


def test_aligned_tables_get_a_table_each():
    write("en.csv", "text,n\n1 2,x\n3,y\n")
    write("de.csv", "n;text\nx;2 1\ny;drei\n")
    prep(
        "run",
        "en.csv",
        "de.csv",
        "--aligned",
        "--field",
        "text",
        "--skip-mismatched",
        "--output-dir",
        "o",
    )
    assert Path("o/en.csv").read_text() == "text,n\n<NUMBER_1> <NUMBER_2>,x\n"
    assert Path("o/de.csv").read_text() == "n;text\nx;<NUMBER_2> <NUMBER_1>\n"


def test_a_table_is_restored_as_rows_or_as_text():
    write("t.csv", "")
    Path("t.csv").write_bytes(TICKETS.encode())
    rows = prep("stream", *BOTH).stdout_bytes
    edited = rows.replace(b"Mail <EMAIL_1>", b"<NUMBER_1>, write to < email_1 >")
    restored = TICKETS.replace("Mail", "12, write to")
    assert prep("restore", *BOTH, stdin=edited).stdout_bytes.decode() == restored

    text = prep("stream", "t.csv", "--to", "text").stdout_bytes
    expected = b"Order 12\nMail a@example.org\r\n\r\nabout 13 or 12\n\nx\n"
    assert prep("restore", "t.csv", "--to", "text", stdin=text).stdout_bytes == expected
    assert "pass --to text" in prep("restore", "t.csv", stdin=text, status=2).stderr
    error = prep("restore", "t.csv", "--to", "text", stdin=text + b"more\n", status=1).stderr
    assert "t.csv has 6, and <stdin> has 7" in error

    prep("stream", "t.csv", "-o", "shared.jsonl")
    first = prep("restore", "t.csv", "shared.jsonl").stdout.split("\n")[0]
    assert json.loads(first)["body"] == "Mail a@example.org\r\n\r\nabout 13 or 12"


def test_show_and_stats_count_rows():
    Path("t.csv").write_bytes(TICKETS.encode())
    assert prep("show", *BOTH, "--lines", "1").stdout == (
        "1  Order [12 NUMBER]\n   Mail [a@example.org EMAIL]\n   \n"
        "   about [13 NUMBER] or [12 NUMBER]\n"
    )
    stats = json.loads(prep("stats", *BOTH, "--json").stdout)
    assert (stats["lines"], stats["entities"], stats["lengths"]["words"]["max"]) == (2, 4, 8)


def test_a_stateful_rewriter_learns_from_each_line():
    write_lines("d.jsonl", [json.dumps({"text": "we saw the cat\nThe end\nThe cat"})])
    pipeline = "d.jsonl", "--field", "text", "-p", "truecase state=t.json"
    prep("fit", *pipeline)
    assert texts(*pipeline, "--to", "text") == ["we saw the cat", "the end", "the cat"]


def test_a_tagger_learns_from_the_lines_of_a_field():
    rows = (json.dumps({"text": f"first\r\nmail u{n}@example.org now\n"}) for n in range(20))
    write_lines("d.jsonl", rows)
    options = "--max-steps", "30", "--valid-fraction", "0"
    prep("train", "d.jsonl", "--field", "text", "-p", "rules", "-o", "m.npz", *options)
    tagged = prep("stream", "-", "-p", "tagger model=m.npz", stdin="mail u3@example.org now")
    assert tagged.stdout == "mail <EMAIL_1> now\n"


def test_tables_in_one_output_must_be_alike():
    write("a.csv", "body,n\n1,x\n")
    write("b.csv", "body,n\n2,y\n")
    write("c.csv", "n,body\nz,3\n")
    assert texts("a.csv", "b.csv", "--field", "body") == ["body,n", "<NUMBER_1>,x", "<NUMBER_1>,y"]
    error = prep("stream", "a.csv", "c.csv", "--field", "body", "-o", "o.csv", status=2).stderr
    assert "c.csv differs from the other sources in its columns" in error


def test_a_new_shard_is_not_read_with_other_fields_unasked():
    write("d/b.jsonl", '{"id":1,"text":"x 2"}\n')
    prep("run", "d", "--field", "text")
    write("d/a.jsonl", '{"id":3,"text":"y 4"}\n')
    assert "--field text" in prep("stream", "d", "-o", "all.jsonl", status=3).stderr
    with pytest.raises(NotCachedError, match="a pipeline to keep"):
        list(Corpus("d"))
    assert "d/a.jsonl: missing" in prep("status", "d").stdout


def test_forgetting_the_fields_is_pointed_out():
    write("t.csv", TICKETS)
    prep("run", *BOTH)
    error = prep("run", "t.csv", "-q", "-p", "rules", "--from", "lines").stderr
    assert "no longer read with --field subject --field body" in error
    prep("run", "t.csv", "-p", "rules")
    assert "no longer masked outside body" in prep("run", "t.csv", "-q", "--field", "body").stderr


def test_equal_lines_with_other_placeholders_are_not_rewritten_again():
    rows = '{"id":"%s","text":"pay 3\\nPage 1"}\n{"id":"b","text":"hi\\nPage 1"}\n'
    for name, processed in ("a", 4), ("z", 0):
        write("d.jsonl", rows % name)
        summary = run("d.jsonl", "--field", "text", "-p", "rules", "-p", "normalize")
        assert summary["processed"] == processed


@pytest.mark.parametrize(("name", "cause"), [("o.xlsx", "workbooks"), ("o.parquet", "only rows")])
def test_an_output_s_name_does_not_lie(name, cause):
    write("c.txt", "x\n")
    assert cause in prep("stream", "c.txt", "-o", name, status=2).stderr


def test_an_export_is_written_again_only_if_it_would_differ():
    write("t.csv", TICKETS)
    prep("fit", *BOTH, *VOCAB)
    export = "export", *BOTH, *VOCAB, "-o", "t.bin"
    assert "2 lines" in prep(*export).stderr
    assert "t.bin is up to date" in prep(*export).stderr
    for change in (
        lambda: Path("t.idx").unlink(),
        lambda: write("t.csv", TICKETS.replace("about", "on")),
    ):
        change()
        assert "2 lines" in prep(*export).stderr
    assert "2 lines" in prep(*export, "--truncate", "2").stderr
