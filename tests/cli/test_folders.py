"""Which sources a folder or a pattern stands for."""

import errno
import json
import os

import pytest
from harness import prep, status_of, texts, write, write_extractor

from prep_cli.sources.source import unreadable

pytestmark = pytest.mark.usefixtures("folder")


def sources(*arguments, status=0):
    output = prep("run", "--json", *arguments, status=status).stdout
    return [json.loads(line)["source"] for line in output.splitlines()]


@pytest.mark.parametrize("name", ["data", "data/", "data/**/*", "d?ta/**", "dat*"])
def test_a_folder_or_a_pattern_stands_for_its_sources_in_order(name):
    for path in "b.txt", "a/z.txt", "x_preprocessed.txt", ".hidden", ".git/x", "prep.toml":
        write(f"data/{path}", "1\n")
    for _ in range(2):  # The second time, there are side files among them.
        found = sources(name)
        assert found == ["data/a/z.txt", "data/b.txt", "data/x_preprocessed.txt"]


def test_a_file_whose_name_looks_like_a_pattern_is_itself():
    write("[a].txt", "1\n")
    write("a.txt", "x\n")
    assert texts("[a].txt") == ["<NUMBER_1>"]


def test_a_folder_in_the_configuration_has_settings_of_its_own():
    write("en/a", "1\n")
    write("de/a", "2\n")
    write("prep.toml", 'sources = ["en", "de"]\n[source.de]\nplaceholder = "[{label}]"\n')
    assert texts() == ["<NUMBER_1>", "[NUMBER]"]


def test_a_folder_that_will_not_do():
    os.mkdir("empty")
    assert "empty: the folder holds no source" in prep("run", "empty", status=1).stderr
    write("shards/a", "1\n")
    assert "shards: is a folder" in prep("eval", "shards", status=1).stderr


def test_links_are_followed_and_no_file_counts_twice():
    write("data/v3/a", "1\n")
    write("elsewhere/b", "2\n")
    for link, target in ("latest", "v3"), ("more", "../elsewhere"), ("v3/circle", ".."):
        os.symlink(target, f"data/{link}")
    assert sources("data") == ["data/latest/a", "data/more/b"]


def test_a_plugins_folder_counts_with_its_links():
    write("elsewhere/names", "Ana")
    os.mkdir("lists")
    os.symlink("../elsewhere", "lists/linked")
    write_extractor("p.py", "return []")
    with open("p.py", "a") as plugin:
        plugin.write("    def files(self): return ['lists']")
    write("c.txt", "1\n")
    prep("run", "c.txt", "-p", "p.py:Plugin")
    write("elsewhere/names", "Bo")
    assert status_of("c.txt")["status"] == "stale"


def test_special_files_in_a_folder():
    write("-", "1\n")
    os.mkfifo("pipe")
    assert texts(".") == ["<NUMBER_1>"]
    os.symlink("nothing", "link")
    assert "link: broken symbolic link" in prep("run", ".", status=1).stderr


@pytest.mark.parametrize("name", ["data", "data/**/?", "data/*/?"])
def test_a_folder_that_cannot_be_read_fails_alone(name, monkeypatch):
    for path in "data/closed/a", "data/open/b":
        write(path, "1\n")

    def guarded(function):
        def call(path=".", *rest):
            if str(path).rstrip("/").endswith("closed"):
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *rest)

        return call

    access = os.access  # Permissions do not stop root.
    monkeypatch.setattr(os, "access", lambda path, how: "closed" not in path and access(path, how))
    monkeypatch.setattr(os, "listdir", guarded(os.listdir))
    monkeypatch.setattr(os, "scandir", guarded(os.scandir))
    said = prep("run", name, "-j", "1", status=1).stderr
    assert "data/closed: cannot read: Permission denied" in said
    assert texts("data/open/b", "--cached") == ["<NUMBER_1>"]


@pytest.mark.parametrize(
    ("arguments", "output"),
    [
        (["fit", "d", "-p", "vocab state=d/v.json"], "d/v.json"),
        (["run", "d", "-o", "d/sub/out"], "d/sub/out"),
        (["run", "d", "--depfile", "d/deps"], "d/deps"),
        (["stream", "d", "-o", "d/out"], "d/out"),
        (["run", "d/*", "-p", "gazetteer file=d/terms label=X"], "d/terms"),
        (["run", ".", "-p", "p.py:Plugin"], "p.py"),
        (["run", "d", "-p", "p.py:Plugin words=d/terms"], "d/terms"),
    ],
)
def test_a_commands_own_files_are_not_taken_for_sources(arguments, output):
    write("d/a.txt", "1\n")
    write("d/terms", "Oslo\n")
    write_extractor("p.py", "return []")
    assert f"{output} is inside a source folder" in prep(*arguments, status=2).stderr
    assert sorted(os.listdir("d")) == ["a.txt", "terms"]


def test_own_files_that_are_no_sources_may_lie_beside_them():
    write("d/a.txt", "1\n")
    prep("run", "d", "-o", "d/.out", "--depfile", "deps")
    prep("fit", "d/*.txt", "-p", "vocab state=d/v.json")
    assert sources("d/*.txt", "-p", "vocab state=d/v.json") == ["d/a.txt"]


@pytest.mark.parametrize("names", [["d"], ["d/*.txt"], []])
@pytest.mark.parametrize("last", [False, True])
def test_a_source_that_is_gone_is_left_out_with_a_note_and_cleaned(names, last):
    write("prep.toml", 'sources = ["d"]')
    write("d/a.txt", "1\n")
    write("d/b.txt", "$2\n")
    prep("run", *names)
    os.remove("d/b.txt")
    result = prep("stream", "--cached", *names)
    assert result.stdout == "<NUMBER_1>\n"
    assert "d/b.txt: gone, so left out" in result.stderr
    if last:
        os.remove("d/a.txt")
    prep("clean", *names)
    assert os.listdir("d") == ([] if last else ["a.txt"])


def test_too_many_open_files_is_not_blamed_on_permissions():
    assert "ulimit -n" in unreadable("a", OSError(errno.EMFILE, "Too many open files")).advice


@pytest.mark.parametrize("name", ["data", "data/**/*", "data/**/*.txt"])
def test_the_logs_and_markers_of_spark_and_its_like_are_no_sources(name):
    folders = "_delta_log", "_change_data", "_spark_metadata", "k=1/_temporary/0"
    markers = "_SUCCESS", "k=1/_committed_123", "_started_123", "_committed_vacuum4", "k=1_$folder$"
    for path in *markers, *(f"{folder}/0.txt" for folder in folders), "_k=1/_started_a.txt":
        write(f"data/{path}", "1\n")
    assert sources(name) == ["data/_k=1/_started_a.txt"]
