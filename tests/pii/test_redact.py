"""`prep redact` and `prep_cli.redact`."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import prep, write

from prep_cli import redact
from prep_cli.stages import config_file

pytestmark = pytest.mark.usefixtures("folder")

TICKETS = (
    "id,customer,status,body\n"
    '1,Maria Varga,open,"This is maria varga, at maria@example.org"\n'
    "2,John Smith,open,My password is hunter2x\n"
    "3,Table Spoon,closed,The printer is broken\n"
)


def by_command(source, *specs, **options):
    flags = [word for spec in specs for word in ("-p", spec)]
    flags += [
        word for key, value in options.items() for word in (f"--{key}".replace("_", "-"), value)
    ]
    prep("redact", source, *flags)


def by_python(source, *specs, **options):
    redact(source, specs, **options)


@pytest.fixture(params=[by_command, by_python])
def run(request):
    return request.param


def labels(text):
    return re.sub(r"_[0-9a-f]{16}", "", text)


def test_a_table_is_masked_in_every_column_and_restored(run):
    write("t.csv", TICKETS)
    run("t.csv", output="s.csv")
    assert labels(Path("s.csv").read_text()).splitlines()[1:] == [
        '1,<PER>,open,"This is <PER>, at <EMAIL>"',
        "2,<PER>,open,My password is <SECRET>",
        "3,<PER>,closed,The printer is broken",
    ]
    assert prep("restore", "t.csv", "s.csv").stdout == TICKETS


def test_the_table_has_counts_and_no_value():
    write("Ann Lee.csv", TICKETS)
    assert prep("redact", "Ann Lee.csv", "-o", "s.csv").stderr.splitlines()[1:] == [
        "prep: masked 6 values in 1 source",
        "  customer  3 PER",
        "  body      1 PER, 1 EMAIL, 1 SECRET",
        "  id        nothing found",
        "  status    nothing found",
    ]
    tally = redact("Ann Lee.csv", output="s.csv")
    assert (tally["customer"], tally["status"]) == ({"PER": 3}, {})


def test_the_key_is_made_once_and_only_if_none_is_given(monkeypatch):
    key = Path(os.environ["XDG_CONFIG_HOME"], "prep", "key")
    write("a.txt", "ann@example.org\n")
    with monkeypatch.context() as given:
        given.setenv("PREP_KEY", "0123456789abcdef")
        other = prep("redact", "a.txt").stdout
    assert not key.exists()
    first, second = (prep("redact", "-q", "-", stdin="ann@example.org\n") for _ in range(2))
    assert (str(key) in first.stderr, second.stderr) == (True, "")
    assert first.stdout == second.stdout != other
    assert (key.stat().st_mode & 0o777, os.listdir(key.parent)) == (0o600, ["key"])


def test_a_small_text_is_one_record_and_a_large_one_is_lines(run, monkeypatch):
    write("a.txt", "pwd=hunter2x\nor hunter2x\n")
    run("a.txt", output="small.txt")
    assert labels(Path("small.txt").read_text()) == "pwd=<SECRET>\nor <SECRET>\n"
    monkeypatch.setattr(config_file, "MAX_DOCUMENT_BYTES", 9)
    run("a.txt", output="large.txt")
    assert json.loads(prep("stats", "a.txt", "--json").stdout)["lines"] == 2


def test_names_of_files_and_folders_are_masked(run):
    names = (
        "Ann_Lee_078-05-1120.txt",
        "to Maria Varga/JohnSmith.eml",
        "ann@example.org.txt",
        "Jose.Nunez",
    )
    for name in (*names, "report_2031.txt"):
        write(f"in/{name}", "Hello\n")
    run("in", output_dir="out")
    written = [labels(path.as_posix()) for path in Path("out").rglob("*") if path.is_file()]
    assert sorted(written) == [
        "out/EMAIL.txt",
        "out/PER",
        "out/PER_ID.txt",
        "out/report_2031.txt",
        "out/to PER/PER.eml",
    ]


def test_options_add_and_override(run):
    write("a.txt", "Mail John Smith at ann@example.org about OPS-7 at 415-555-2671\n")
    added = r"regex label=T pattern=OPS-\d", "allow pattern=ann@example.org", "pii labels=IP"
    run("a.txt", *added, placeholder="[{label}]", output="b.txt")
    assert Path("b.txt").read_text() == "Mail [PER] at ann@example.org about [T] at [PHONE]\n"


def test_a_configuration_for_another_job_masks_no_less(run):
    write("t.csv", TICKETS)
    run("t.csv", output="plain.csv")
    write(
        "c.toml",
        'preprocessors = ["pii labels=IP"]\nskip_fields = ["body"]\n'
        'fields = ["status"]\nplaceholder = "none"',
    )
    run("t.csv", config="c.toml", output="configured.csv")
    assert Path("configured.csv").read_text() == Path("plain.csv").read_text()


def test_masked_and_unmasked_file_names_never_share_a_folder():
    write("in/Ann_Lee.txt", "Hello\n")
    prep("redact", "in", "--output-dir", "out")
    assert "--prune" in prep("run", "in", "--output-dir", "out", status=1).stderr
    prep("run", "in", "--output-dir", "out", "--prune")
    prep("redact", "in", "--output-dir", "out", "--prune")
    assert list(map(labels, os.listdir("out"))) == ["PER.txt"]


@pytest.mark.parametrize(
    ("mail", "status"),
    [
        ("From: =?UTF-8?Q?Jos=C3=A9?= <a@example.org>\n\nHi\n", 1),
        ("To: a\nContent-Transfer-Encoding: quoted-printable\n\nAnn L=\r\nee\n", 1),
        ("To: a\nContent-Transfer-Encoding: base64\n\nQW5u\n", 1),
        ("To: a\nContent-Transfer-Encoding: quoted-printable\n\nAnn Lee\n", 0),
    ],
)
def test_a_mail_with_encoded_parts_is_refused(mail, status):
    write("a.eml", mail)
    assert ("encoded parts" in prep("redact", "a.eml", status=status).stderr) == bool(status)


def test_the_table_has_one_row_for_all_turns_and_no_key_or_header_that_is_a_name():
    write("a.jsonl", json.dumps({"turns": [{"text": "a"}] * 2, "by": {"Ann Lee": "b"}}))
    assert [*redact("a.jsonl")] == ["turns.text", "by.*"]
    write("a.csv", "Maria Varga,open\nJohn Smith,closed\n")
    assert list(map(labels, redact("a.csv"))) == ["<PER>", "open"]
