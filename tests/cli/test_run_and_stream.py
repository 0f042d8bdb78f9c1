import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import msgpack
import pytest
from harness import TICKETS, prep, records, run, sentences, status_of, texts, write, write_lines

from prep_cli import __version__

pytestmark = pytest.mark.usefixtures("folder")


def test_a_record_is_exactly_the_documented_json(format):
    write("c.txt", "Pay $5.\n")
    prep("run", "c.txt", "--format", format)
    assert prep("stream", "--cached", "--to", "jsonl").stdout == (
        '{"line":1,"text":"Pay <MONEY_1>.","entities":[{"start":4,"end":6,"label":"MONEY",'
        '"text":"$5","placeholder":"<MONEY_1>"}],"original":"Pay $5."}\n'
    )
    assert sorted(os.listdir()) == ["c.txt", f"c.txt_preprocessed.{format}"]


def test_run_reports_its_work_and_then_has_none(format):
    write("c.txt", "3 of 4\n\nnone\n")
    first, second, forced = (
        run("c.txt", "--format", format),
        run("c.txt"),
        run("c.txt", "--force"),
    )
    assert [result["processed"] for result in (first, second, forced)] == [3, 0, 3]
    for result in first, second, forced:
        assert (result["source"], result["lines"], result["entities"]) == ("c.txt", 3, 2)
        assert result["side_file"] == f"c.txt_preprocessed.{format}"


def test_the_summary_is_one_line_and_verbose_says_why():
    write("c.txt", "1\n")
    result = prep("run", "c.txt")
    assert result.stdout == ""
    assert result.stderr.startswith("prep: c.txt: 1 line, 1 entity; 1 processed on the CPU")
    assert result.stderr.count("\n") == 1
    write("c.txt", "2\n")
    assert "c.txt: the source has changed" in prep("run", "c.txt", "-v").stderr
    assert prep("run", "c.txt", "-q", "--force").stderr == ""


def test_stream_saves_what_it_regenerates_unless_told_not_to():
    write("c.txt", "8 cats\n")
    assert texts("c.txt", "--no-cache") == ["<NUMBER_1> cats"]
    assert os.listdir() == ["c.txt"]
    assert "prep run c.txt" in prep("stream", "c.txt", "--cached", status=3).stderr
    assert texts("c.txt") == texts("--cached") == ["<NUMBER_1> cats"]


def test_stream_force_calls_the_plugin_again():
    write("t.py", TICKETS)
    write("c.txt", "OPS-1\n")
    prep("run", "c.txt", "-p", "t.py:Tickets")
    assert "1 processed" in prep("stream", "c.txt", "-p", "t.py:Tickets", "--force").stderr


@pytest.mark.usefixtures("small_blocks")
def test_plain_pickle_gives_the_records_without_prep():
    write_lines("c.txt", sentences(300))
    prep("run", "c.txt", "--format", "pickle")
    script = "import json, pickle, sys; print(json.dumps(pickle.load(open(sys.argv[1], 'rb'))))"
    command = [sys.executable, "-I", "-S", "-c", script, "c.txt_preprocessed.pickle"]
    expected = [[r["text"], r["entities"], r["original"]] for r in records("c.txt", "--no-cache")]
    assert json.loads(subprocess.check_output(command)) == expected
    assert {type(r) for r in pickle.loads(Path(command[-1]).read_bytes())} == {tuple}


@pytest.mark.usefixtures("small_blocks")
def test_the_msgpack_side_file_is_a_sequence_of_msgpack_objects():
    write_lines("c.txt", sentences(300))
    prep("run", "c.txt")
    with open("c.txt_preprocessed.msgpack", "rb") as file:
        header, *blocks, index, trailer = msgpack.Unpacker(file)
    assert (header["version"], header["pipeline"]["preprocessors"]) == (3, ["rules"])
    assert len(blocks) == len(index["blocks"]) > 5
    assert header["signature"] == trailer[-1]


def test_several_sources_are_named_in_json_and_side_files_among_them_are_skipped():
    write("a b%s.txt", "1\n")
    write("é.txt", "x\ny\n")
    prep("run", "a b%s.txt", "é.txt")
    assert "and 1 more: skipped, as they are side files" in prep("run", *os.listdir()).stderr
    found = [(r["source"], r["line"]) for r in records(*sorted(os.listdir()), "--cached")]
    assert found == [("a b%s.txt", 1), ("é.txt", 1), ("é.txt", 2)]


def test_the_shallowest_side_file_is_found_and_several_are_listed():
    assert "prep run SOURCE" in prep("stream", "--cached", status=3).stderr
    for name in "a/b/deep.txt", "a/one.txt":
        write(name, f"{name}\n")
        prep("run", name, "-p", "rules labels=IP")
        assert texts("--cached") == [name]
    write("c/two.txt", "")
    prep("run", "c/two.txt")
    message = prep("stream", "--cached", status=2).stderr
    assert "a/one.txt" in message
    assert "c/two.txt" in message


def test_a_recorded_pipeline_is_served_but_never_run():
    write("t.py", TICKETS + "\nopen('imported', 'w').close()\n")
    write("c.txt", "OPS-1 8\n")
    prep("run", "c.txt", "-p", "t.py:Tickets project=OPS", "--placeholder", "[{label}]")
    os.unlink("imported")
    assert texts("c.txt") == ["[TICKET] 8"]
    assert status_of()["status"] == "fresh"
    prep("stream", "c.txt", "--force", status=3)
    write("c.txt", "OPS-2 8\n")
    message = prep("stream", "c.txt", status=3).stderr
    assert "prep run c.txt -p 't.py:Tickets project=OPS' --placeholder '[{label}]'" in message
    assert not os.path.exists("imported")


def test_whichever_format_is_fresh_is_read():
    write("c.txt", "old\n")
    prep("run", "c.txt")
    write("c.txt", "new\n")
    prep("run", "c.txt", "--format", "pickle")
    assert texts("--cached") == ["new"]
    prep("stream", "--cached", "--format", "msgpack", status=3)


def test_a_named_side_file_keeps_its_format(format):
    write("c.txt", "1\n")
    prep("run", "c.txt", "--side-file", "s.bin", "--format", format)
    first = Path("s.bin").read_bytes()[:1]
    write("c.txt", "a 2\n")
    prep("run", "c.txt", "--side-file", "s.bin")
    assert Path("s.bin").read_bytes()[:1] == first
    assert texts("c.txt", "--cached", "--side-file", "s.bin") == ["a <NUMBER_1>"]


def test_status_tells_the_states_apart():
    write("c.txt", "1\n")
    assert status_of("c.txt")["status"] == "missing"
    prep("run", "c.txt")
    assert prep("status", "--check").stdout.startswith("c.txt: fresh")
    write("c.txt", "2\n")
    assert "the source has changed" in prep("status", "--check", status=3).stdout
    os.truncate("c.txt_preprocessed.msgpack", 200)
    assert status_of()["status"] == "damaged"


def test_clean_removes_only_what_prep_wrote():
    write("c.txt", "1\n")
    prep("run", "c.txt")
    write("c.txt_preprocessed.pickle", "an older script's")
    write(".c.txt_preprocessed.msgpack.0123abcd.tmp", "")
    assert "left alone" in prep("clean").stderr
    assert sorted(os.listdir()) == ["c.txt", "c.txt_preprocessed.pickle"]


def test_list_shows_names_and_options():
    assert [line.split()[0] for line in prep("list").stdout.splitlines()][:2] == ["rules", "pii"]
    assert "labels=URL,EMAIL" in prep("list", "rules").stdout
    write("t.py", TICKETS)
    shown = prep("list", "t.py:Tickets").stdout
    assert "Find ticket ids" in shown
    assert "project=OPS" in shown


def test_version():
    assert prep("--version").stdout == f"prep {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "status", "what", "advice"),
    [
        (["d.txt"], 1, "d.txt: no such file", "Did you mean 'c.txt'?"),
        (["*.csv"], 1, "*.csv: no such file", "one sentence a line"),
        (["c.txt", "-p", "rulez"], 2, "no preprocessor named 'rulez'", "Did you mean 'rules'?"),
        (["c.txt", "-p", "rules label=URL"], 2, "no option 'label'", "Did you mean 'labels'?"),
        (["c.txt", "-p", "rules labels=MAIL"], 2, "'MAIL'", "Did you mean 'EMAIL'?"),
        (["c.txt", "-p", "rules URL"], 2, "'URL'", "its own -p"),
        (["c.txt", "-p", "ner min_score=high"], 2, "min_score=high", "Give a number"),
        (["c.txt", "-p", "no.py:X"], 2, "no.py: no such file", "path"),
        (["c.txt", "-p", "no.such:X"], 2, "no module named", "Install it"),
        (["c.txt", "--placeholder", "{label}{n}"], 2, "after {n}", "Try"),
        (["c.txt", "--encoding", "base64"], 2, "no encoding named", "cp1252"),
        (["c.txt", "--encoding", "idna"], 2, "no encoding named", "cp1252"),
        (["c.txt", "-o", ""], 2, "the name is empty", "--help"),
        (["c.txt", "--forse"], 2, "--forse", "--force"),
        (["c.txt", "-o", "c.txt"], 2, "would destroy c.txt", "another file"),
        (["c.txt", "-o", "c.txt_preprocessed.msgpack"], 2, "would destroy", "another file"),
        (["c.txt", "--side-file", "./c.txt", "--force"], 2, "source itself", "another"),
        (["c.txt", "--side-file", "no/s"], 1, "no/s: cannot write", "folder exists"),
        (["c.txt", "-o", "no/out"], 1, "no/out: cannot write", "folder exists"),
    ],
)
@pytest.mark.parametrize("command", ["run", "stream"])
def test_a_mistake_gets_advice_and_nothing_is_written(command, arguments, status, what, advice):
    write("c.txt", "1\n")
    result = prep(command, *arguments, status=status)
    assert what in result.stderr
    assert advice in result.stderr
    assert result.stdout == ""
    assert os.listdir() == ["c.txt"]
    assert Path("c.txt").read_text() == "1\n"


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("option", ["-o", "--side-file", "--depfile"])
def test_a_link_to_the_source_is_the_source(link, option):
    write("c.txt", "1\n")
    link("c.txt", "link")
    prep("run", "c.txt", option, "link", "--force", status=2)
    assert Path("c.txt").read_text() == "1\n"


def test_an_output_does_not_replace_a_plugin():
    write("t.py", TICKETS)
    write("c.txt", "1\n")
    prep("run", "c.txt", "-p", "t.py:Tickets", "-o", "t.py", status=2)
    assert Path("t.py").read_text() == TICKETS


def test_a_file_name_cannot_steer_the_terminal():
    assert "\x1b" not in prep("run", "\x1b[2Jx", status=1).stderr
