"""A forgotten flag never swaps the pipeline, and advice is a command that can be pasted."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from harness import prep, run, sentences, texts, write, write_tokenizer

from prep_cli import Corpus, NotCachedError

pytestmark = pytest.mark.usefixtures("folder")

LINE, MASKED = "password: hunter2x9 of 7\n", "password: <SECRET_1> of 7\n"


def follow(result):
    """Run the command that an error advises."""
    words = shlex.split(result.stderr.rpartition("Run: prep ")[2])
    return prep(*(word.replace("NAME", "t.json") for word in words))


@pytest.fixture
def masked(folder):
    write("t.txt", LINE)
    prep("run", "t.txt", "-p", "pii", "-o", "o.txt")
    return Path("o.txt")


def test_a_plain_run_keeps_the_pipeline_and_rules_goes_back(masked):
    assert not run("t.txt", "-o", "o.txt")["rebuilt"]
    assert not Corpus("t.txt").run(output="o.txt").rebuilt
    assert masked.read_text() == MASKED
    summary = run("t.txt", "-p", "rules", "-o", "o.txt")
    assert summary["warnings"] == ["t.txt: is no longer masked by pii"]
    write("t.txt", "8\n")
    assert run("t.txt", "-o", "o.txt")["warnings"] == []
    assert masked.read_text() == "<NUMBER_1>\n"


@pytest.mark.parametrize(
    "flags",
    [
        ["--force"],
        ["--format", "pickle"],
        ["--cache-dir", "cache"],
        ["--side-file", "other"],
        ["--store", "text"],
        ["--errors", "replace"],
        ["--placeholder", "<{label}_{n}>", "--encoding", "latin-1"],
    ],
)
def test_no_other_flag_brings_rules_back(masked, flags):
    refusal = prep("run", "t.txt", "-o", "o.txt", *flags, status=3)
    assert f"Run: prep run t.txt -p pii -o o.txt {shlex.join(flags)}" in refusal.stderr
    masked.unlink()
    follow(refusal)
    assert masked.read_text() == MASKED


@pytest.mark.parametrize("change", ["edited", "emptied", "truncated"])
def test_nor_does_an_edit_or_damage(masked, change):
    side_file = Path("t.txt_preprocessed.msgpack")
    if change == "edited":
        write("t.txt", LINE * 2)
    else:
        side_file.write_bytes(side_file.read_bytes()[: 0 if change == "emptied" else -9])
    with pytest.raises(NotCachedError, match="-p pii"):
        Corpus("t.txt").run(output="o.txt")
    follow(prep("run", "t.txt", "-o", "o.txt", status=3))
    assert masked.read_text().startswith(MASKED)


def test_nor_does_a_forgotten_cache_dir_or_no_cache():
    write("t.txt", LINE)
    prep("run", "t.txt", "-p", "pii", "--cache-dir", "cache")
    for command in ["run"], ["stream"], ["stream", "--no-cache"], ["stream", "--shuffle"]:
        assert "-p pii" in prep(*command, "t.txt", status=3).stderr
    prep("clean", "t.txt", "--cache-dir", "cache")
    assert "hunter2x9" in texts("t.txt")[0]


@pytest.mark.parametrize("flags", [[], ["--cache-dir", "cache"]])
@pytest.mark.parametrize("change", [shutil.copy, os.rename])
def test_nor_does_a_new_or_renamed_shard(change, flags):
    write("s/a.txt", LINE)
    prep("run", "s", "-p", "pii", *flags)
    change("s/a.txt", "s/b.txt")
    assert "prep run s -p pii" in prep("stream", "s", *flags, status=3).stderr
    refusal = prep("run", "s", "--output-dir", "out", *flags, status=3)
    assert not Path("out/b.txt").exists()
    assert "Run: prep run s -p pii --output-dir out" in refusal.stderr


def test_a_run_does_not_inherit_placeholder_none():
    write("t.txt", LINE)
    prep("run", "t.txt", "-p", "pii", "--placeholder", "none")
    follow(prep("run", "t.txt", "-o", "o.txt", status=3))
    assert Path("o.txt").read_text() == MASKED


def test_fewer_fields_are_said_even_under_quiet():
    write("t.csv", "a,b\n1,2\n")
    prep("run", "t.csv", "--field", "a", "--field", "b")
    result = prep("run", "t.csv", "--field", "a", "-q", "--json")
    assert result.stderr == "prep: t.csv: the field b is no longer masked\n"
    assert json.loads(result.stdout)["warnings"] == ["t.csv: the field b is no longer masked"]


@pytest.mark.parametrize("is_configured", [False, True])
def test_the_advice_to_add_an_encoder_keeps_the_masking(masked, is_configured):
    write_tokenizer("t.json", sentences(9))
    if is_configured:
        write("prep.toml", 'preprocessors = ["pii"]')
    follow(prep("export", "t.txt", "-o", "x.npy", status=2))
    (record,) = Corpus("t.txt")
    encoder = Corpus("t.txt", ["tokenizer model=t.json"]).encoder()
    assert encoder.decode(record.ids) == MASKED.strip()
    assert max(record.ids) < len(json.loads(Path("t.json").read_text())["model"]["vocab"])


def test_flags_add_to_the_configured_pipeline():
    write("t.txt", LINE)
    specs = ["pii", "length min=99", "normalize lower=true", "vocab state=none.json"]
    write("prep.toml", f"preprocessors = {json.dumps(specs)}")
    write_tokenizer("t.json", sentences(9))
    added = ["pii labels=EMAIL", "pii", "length", "normalize", "tokenizer model=t.json", "rules"]
    expected = ["password: <SECRET_1> of <NUMBER_1>"]
    assert texts("t.txt", *(word for spec in added for word in ("-p", spec))) == expected
    assert [record.text for record in Corpus("t.txt", added, config="prep.toml")] == expected
    assert texts("t.txt", "--no-config", "-p", "normalize") == [LINE.strip()]


def test_each_list_keeps_the_folder_of_its_paths():
    write("t.txt", "a@example.org Ann\n")
    write("names.csv", "Ann,PER\n")
    write("conf/prep.toml", 'preprocessors = ["pii"]')
    flags = "t.txt", "--config", "conf/prep.toml", "-p", "gazetteer file=names.csv"
    assert texts(*flags) == ["<EMAIL_1> <PER_1>"]
    write("conf/ours.txt", "a@example.org\n")
    write("conf/prep.toml", 'preprocessors = ["pii", "allow file=ours.txt"]')
    assert "different folders" in prep("stream", *flags, status=2).stderr
    assert texts(*flags[:-1], f"gazetteer file={Path('names.csv').absolute()}") == [
        "a@example.org <PER_1>"
    ]


@pytest.mark.parametrize("change", ["renamed", "cleaned", "swapped", "none"])
def test_a_de_identified_output_is_not_replaced_unasked(masked, change):
    source = "u.txt" if change == "renamed" else "t.txt"
    if change == "renamed":
        os.rename("t.txt", source)
    elif change == "cleaned":
        prep("clean", source)
    else:
        prep(
            "run",
            source,
            "-p",
            *(["length"] if change == "swapped" else ["pii", "--placeholder", "none"]),
        )
    for command in "run", "stream":
        assert "-p pii" in prep(command, source, "-o", "o.txt", status=3).stderr
    assert masked.read_text() == MASKED


def test_advice_keeps_the_recorded_fields():
    write("t.csv", "a,b\nk@example.org,k@example.org\n")
    prep("run", "t.csv", "-p", "pii", "--field", "a", "--field", "b")
    follow(prep("run", "t.csv", "--field", "b", "-o", "o.csv", status=3))
    assert "@" not in Path("o.csv").read_text()


@pytest.mark.parametrize("flags", [["--no-cache"], ["--force"], []])
def test_advice_to_a_stream_writes_its_output(masked, flags):
    write("t.txt", LINE * 2)
    follow(prep("stream", "t.txt", "-o", "o.txt", *flags, status=3))
    assert masked.read_text() == MASKED * 2


def test_lost_pseudonyms_and_a_copy_elsewhere_are_pointed_out(monkeypatch):
    monkeypatch.setenv("PREP_KEY", "k" * 32)
    write("t.txt", LINE)
    prep("run", "t.txt", "--cache-dir", "cache")
    assert (
        "still has the text"
        in run("t.txt", "-p", "pii", "--placeholder", "<{hash}>")["warnings"][-1]
    )
    assert run("t.txt", "-p", "pii")["warnings"] == ["t.txt: no longer has the pseudonyms <{hash}>"]


def test_leaving_out_a_filter_is_said_and_changing_its_threshold_is_not():
    write("t.txt", "one two\n")
    run("t.txt", "-p", "rules", "-p", "length min=1")
    assert run("t.txt", "-p", "rules", "-p", "length min=2")["warnings"] == []
    warnings = run("t.txt", "-p", "rules")["warnings"]
    assert warnings == ["t.txt: is no longer filtered by 'length min=2'"]


def test_asking_for_one_aligned_field_says_how_to_get_it():
    write("t.tsv", "Pay 5.\tZahle 5.\n")
    run("t.tsv", "--field", 1, "--field", 2, "--aligned", "-p", "rules labels=NUMBER")
    assert "--to text --output-dir" in prep("stream", "t.tsv", "--field", 2, status=3).stderr


def test_masking_more_labels_gives_no_warning():
    write("t.txt", "7\n")
    run("t.txt", "-p", "rules labels=EMAIL")
    assert run("t.txt", "-p", "rules")["warnings"] == []
    assert run("t.txt", "-p", "rules labels=URL")["warnings"] != []


def test_a_table_that_was_recorded_as_lines_is_streamed_as_rows():
    write("t.txt", "id,b\n1,ann@example.org\n")
    run("t.txt")
    for path in Path().glob("t.txt*"):
        path.rename(path.name.replace(".txt", ".csv"))
    assert texts("t.csv") == ["id,b", "<NUMBER_1>,<EMAIL_1>"]
    write("t.csv", "id,b\n2,bob@example.org\n")
    assert texts("t.csv") == ["id,b", "<NUMBER_1>,<EMAIL_1>"]
