"""A file:// URL is the local path that it names."""

import os
from pathlib import Path

import pytest
from harness import prep, run, write

from prep_cli import Corpus, PrepError
from prep_cli.system.storage import normalize


@pytest.fixture(
    params=["file://{}", "local://{}", "file:{}", "file:///{}/", "FILE://localhost{}", "file://."]
)
def here(request, folder):
    """A URL of the working folder, in which t.txt must not change."""
    write("t.txt", "pay 5\n")
    yield request.param.format(folder)
    assert Path("t.txt").read_text() == "pay 5\n"


def test_no_option_overwrites_the_source(here):
    for option in "-o", "--dropped", "--depfile", "--side-file":
        prep("run", "t.txt", "--force", option, f"{here}/t.txt", status=2)
        prep("run", f"{here}/t.txt", "--force", option, "t.txt", status=2)
    assert "would destroy" in prep("run", "t.txt", "--output-dir", here, status=2).stderr
    for option in "-o", "--report":
        assert "would destroy" in prep("restore", "t.txt", option, f"{here}/t.txt", status=2).stderr


def test_prep_toml_does_not_overwrite_the_source(here):
    write("prep.toml", f"sources = ['{here}/t.txt']\noutput_dir = '{here}'")
    assert "would destroy" in prep("run", status=2).stderr


def test_python_does_not_overwrite_the_source(here):
    with pytest.raises(PrepError, match="would destroy"):
        Corpus(f"{here}/t.txt").run(output="t.txt")
    for output in {"output": f"{here}/t.txt"}, {"output_dir": here}:
        with pytest.raises(PrepError, match="would destroy"):
            Corpus("t.txt").run(**output)
    with pytest.raises(PrepError, match="source"):
        Corpus("t.txt", side_file=f"{here}/t.txt").run(force=True)


def test_files_are_as_private_as_the_source_and_found_by_either_name(here):
    os.chmod("t.txt", 0o600)
    run(f"{here}/t.txt", "--cache-dir", f"{here}/cache", "--to", "jsonl", "-o", f"{here}/out")
    written = Path("out"), *Path("cache").glob("*.msgpack")
    assert [path.stat().st_mode & 0o777 for path in written] == [0o600, 0o600]
    assert not run("t.txt", "--cache-dir", "cache")["rebuilt"]


@pytest.mark.parametrize(
    ("name", "normal"),
    [
        ("gcs://b/c", "gs://b/c"),
        ("az://b/c", "abfs://b/c"),
        ("s3a://b/Two//slashes/", "s3://b/Two//slashes/"),
        ("file:///a%20b", "/a%20b"),
        ("file:notes.txt", "file:notes.txt"),
        ("-", "-"),
    ],
)
def test_normal_names(name, normal):
    assert normalize(name) == normal
