"""Whatever changes, a side file gives the records of a clean build or is not served."""

import os
import py_compile
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from subprocess import PIPE, Popen

import pytest
from harness import (
    PREP,
    TICKETS,
    prep,
    records,
    run,
    sentences,
    status_of,
    take_calls,
    texts,
    write,
    write_extractor,
    write_lines,
)

from prep_cli.job.job import Job
from prep_cli.system import paths
from preprocessors.builtins.rules import Rules

pytestmark = pytest.mark.usefixtures("folder")

FIND_WORD = "return [Span(i, i + len(WORD), 'W') for i in [text.find(WORD)] if i >= 0]"


def rewrite_in_disguise(path, text):
    """Replace a file by one of the same size and modification time."""
    before = os.stat(path)
    write(path, text)
    assert os.path.getsize(path) == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def assert_stale(reason, *pipeline):
    for given in pipeline, ():
        found = status_of("c.txt", *given)
        assert found["status"] == "stale"
        assert reason in " ".join(found["reasons"])
        assert prep("stream", "c.txt", "--cached", *given, status=3).stdout == ""


@pytest.mark.parametrize("after", ["a 1\nB 2\n", "a 1\nb 2\nc 3\n", "a 1\n", ""])
def test_an_edited_source(format, after):
    write("c.txt", "a 1\nb 2\n")
    prep("run", "c.txt", "--format", format)
    write("c.txt", after)
    assert_stale("the source has changed")
    assert records("c.txt") == records("--cached") == records("c.txt", "--no-cache")


@pytest.mark.parametrize("stat_cached", [False, True])
def test_a_source_replaced_at_the_same_size_and_time(format, stat_cached, monkeypatch, tmp_path):
    if stat_cached:
        monkeypatch.setattr(paths, "STAT_CACHE_BYTES", 0)
        monkeypatch.setattr(paths, "SETTLED_NS", 0)
    write("c.txt", "a 1\n")
    prep("run", "c.txt", "--format", format)
    prep("run", "c.txt")
    assert (tmp_path / "cache/prep/hints").exists() == stat_cached
    rewrite_in_disguise("c.txt", "b 1\n")
    assert_stale("the source has changed")


def test_a_file_that_has_only_just_changed_stays_out_of_the_stat_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(paths, "STAT_CACHE_BYTES", 0)
    monkeypatch.setattr(paths, "SETTLED_NS", 3600 * 10**9)
    write("c.txt", "a 1\n")
    assert paths.file_digest("c.txt")
    assert not (tmp_path / "cache").exists()


def test_a_source_that_changes_during_the_run(format):
    write("c.txt", "a 1\n")
    write_extractor("p.py", "open('c.txt', 'w').write('b 1\\n')\nreturn []")
    result = prep("run", "c.txt", "-p", "p.py:Plugin", "--format", format, status=1)
    assert "c.txt: changed while it was being read" in result.stderr
    assert status_of("c.txt")["status"] == "missing"


def test_a_data_file_that_changes_during_the_run(format):
    write("c.txt", "a\nb\n")
    write("words.txt", "a")
    body = "open('words.txt').read()\nos.system('echo more >> words.txt')\nreturn []"
    write_extractor("p.py", body, "import os")
    result = prep("run", "c.txt", "-p", "p.py:Plugin", "--format", format, status=1)
    assert "words.txt: changed while p.py:Plugin was using it" in result.stderr
    assert sorted(os.listdir()) == ["c.txt", "p.py", "words.txt"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (["-p", "rules labels=URL"], "labels='URL'"),
        (["-p", "rules", "-p", "rules labels=IP"], "the preprocessors were rules and are now"),
        (["--placeholder", "<{label}>"], "--placeholder was"),
        (["--encoding", "latin-1"], "--encoding was not given"),
        (["--errors", "replace"], "--errors was strict"),
    ],
)
def test_a_changed_option(format, change, reason):
    write("c.txt", "é 1 example.org\n")
    prep("run", "c.txt", "--format", format)
    assert reason in status_of("c.txt", *change)["reasons"][0]
    assert records("c.txt", *change) == records("c.txt", "--no-cache", *change)


def test_a_new_version_of_a_built_in(format, monkeypatch):
    write("c.txt", "1\n")
    prep("run", "c.txt", "--format", format)
    monkeypatch.setattr(Rules, "version", Rules.version + 1)
    found = status_of("c.txt")
    assert found["status"] == "stale"
    assert f"is now version {Rules.version} of rules" in found["reasons"][0]
    assert run("c.txt")["processed"] == 1


def test_the_results_of_a_newer_built_in_are_not_served(monkeypatch):
    write("c.txt", "1\n")
    prep("run", "c.txt")
    monkeypatch.setattr(Rules, "version", Rules.version - 1)
    assert_stale(f"is now version {Rules.version} of rules")


@pytest.mark.parametrize(
    ("preamble", "edited", "content"),
    [
        ("WORD = 'cat'", "p.py", None),
        ("from helper import WORD", "helper.py", "WORD = '{}'"),
        ("from pack.inner import WORD", "pack/inner.py", "WORD = '{}'"),
        ("WORD = open('word.txt').read()", "word.txt", "{}"),
        ("import pathlib\nWORD = pathlib.Path(__file__).with_name('w').read_text()", "w", "{}"),
    ],
)
@pytest.mark.parametrize("spec", ["p.py:Plugin", "p:Plugin"])
def test_changed_code_or_data(format, spec, preamble, edited, content):
    write("c.txt", "cat dog\n")
    write_extractor("p.py", FIND_WORD, preamble)
    content = content or Path("p.py").read_text().replace("cat", "{}")
    write(edited, content.format("cat"))
    if edited.endswith(".py"):
        py_compile.compile(edited)  # Python itself would go on using this.
    assert texts("c.txt", "-p", spec, "--format", format) == ["<W_1> dog"]
    rewrite_in_disguise(edited, content.format("dog"))
    assert_stale(f"{edited}, which {spec} depends on, has changed", "-p", spec)
    assert texts("c.txt", "-p", spec) == ["cat <W_1>"]


def test_a_read_stays_a_dependency_while_its_spans_are_reused(format):
    write("rare.txt", "A")
    body = "return [Span(0, 4, open('rare.txt').read())] if text == 'rare' else []"
    write_extractor("p.py", body)
    write("c.txt", "rare\n")
    prep("run", "c.txt", "-p", "p.py:Plugin", "--format", format)
    write("c.txt", "rare\ncommon\n")
    assert run("c.txt", "-p", "p.py:Plugin")["processed"] == 1
    write("rare.txt", "B")
    assert texts("c.txt", "-p", "p.py:Plugin") == ["<B_1>", "common"]


def test_a_file_that_was_looked_for_and_then_appears():
    write("c.txt", "cat dog\n")
    preamble = "try:\n    WORD = open('extra').read()\nexcept OSError:\n    WORD = 'cat'"
    write_extractor("p.py", FIND_WORD, preamble)
    prep("run", "c.txt", "-p", "p.py:Plugin")
    write("extra", "dog")
    assert_stale("extra, which p.py:Plugin depends on, is new", "-p", "p.py:Plugin")


def test_declared_files_and_databases():
    write("c.txt", "x\n")
    write("native.bin", "1")
    with closing(sqlite3.connect("terms.db")) as database:
        database.execute("create table t(x)")
    write_extractor("p.py", "return []", "import sqlite3\nsqlite3.connect('terms.db')")
    with open("p.py", "a") as plugin:
        plugin.write("    def files(self):\n        return ['native.bin']\n")
    for name in "native.bin", "terms.db":
        prep("run", "c.txt", "-p", "p.py:Plugin")
        write(name, "")
        assert_stale(name, "-p", "p.py:Plugin")


def test_what_a_plugin_writes_for_itself_is_no_reason_to_run_again():
    write("c.txt", "x\ny\n")
    body = "with open('memo', 'a+') as memo:\n    memo.write(text)\nreturn []"
    write_extractor("p.py", body)
    assert [run("c.txt", "-p", "p.py:Plugin")["processed"] for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("opened", ["file", "os.path.abspath(file)"])
def test_the_same_relative_name_in_another_working_folder(opened):
    write("c.txt", "cat dog\n")
    write("word", "cat")
    write("other/word", "dog")
    write_extractor("p.py", FIND_WORD, "import os")
    with open("p.py", "a") as plugin:
        plugin.write("    def __init__(self, file):\n        global WORD\n")
        plugin.write(f"        WORD = open({opened}).read()\n")
    prep("run", "c.txt", "-p", "p.py:Plugin file=word")
    os.chdir("other")
    assert texts("../c.txt", "--cached") == ["<W_1> dog"]
    assert texts("../c.txt", "-p", "../p.py:Plugin file=word") == ["cat <W_1>"]


def test_a_copied_folder_whose_plugin_still_reads_the_original(folder):
    write("a/c.txt", "cat dog\n")
    write("a/word", "cat")
    write_extractor("a/p.py", FIND_WORD, f"WORD = open('{folder}/a/word').read()")
    prep("run", "a/c.txt", "-p", "a/p.py:Plugin")
    shutil.copytree("a", "b")
    write("a/word", "dog")
    assert texts("b/c.txt", "-p", "b/p.py:Plugin") == ["cat <W_1>"]


def test_a_moved_plugin_is_recorded_anew_without_being_called():
    write("t.py", TICKETS)
    write_lines("c.txt", sentences(5))
    expected = texts("c.txt", "-p", "t.py:Tickets")
    take_calls()
    os.renames("t.py", "plugins/t.py")
    prep("run", "c.txt", "-p", "plugins/t.py:Tickets")
    assert (texts("--cached"), take_calls()) == (expected, [])


def test_with_the_source_gone_only_cached_serves(format):
    write("c.txt", "a 1\n")
    prep("run", "c.txt", "--format", format)
    os.unlink("c.txt")
    result = prep("stream", "--cached")
    assert result.stdout == "a <NUMBER_1>\n"
    assert "c.txt is gone" in result.stderr
    prep("stream", "c.txt", status=1)
    prep("run", "c.txt", status=1)


@pytest.mark.parametrize("declared", ["['model']", "'model/weights'", "Path('model')"])
def test_a_declared_folder_or_lone_name(declared):
    write("c.txt", "x\n")
    write("model/weights", "1")
    write_extractor("p.py", "return []", "from pathlib import Path")
    with open("p.py", "a") as plugin:
        plugin.write(f"    def files(self):\n        return {declared}\n")
    assert "model/weights" in prep("run", "c.txt", "-p", "p.py:Plugin", "--depfile", "-").stdout
    write("model/weights", "2")
    assert_stale("model", "-p", "p.py:Plugin")


def test_a_row_that_is_still_in_the_write_ahead_log():
    write("c.txt", "cat dog\n")
    query = "sqlite3.connect('t.db').execute('select max(x) from t').fetchone()[0]"
    write_extractor("p.py", FIND_WORD, f"import sqlite3\nWORD = {query}")
    with closing(sqlite3.connect("t.db")) as database:
        database.executescript("pragma journal_mode=wal; create table t as select 'cat' x")
    assert [run("c.txt", "-p", "p.py:Plugin")["processed"] for _ in range(2)] == [1, 0]
    writer = """if True:
        import sqlite3
        database = sqlite3.connect("t.db", isolation_level=None)
        database.execute("insert into t values ('dog')")
        input("written\\n")
    """
    with Popen([sys.executable, "-c", writer], stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        assert texts("c.txt", "-p", "p.py:Plugin") == ["cat <W_1>"]
        process.communicate(b"\n")


@pytest.mark.parametrize(
    ("path", "edited"),
    [
        ("Path(__file__).parent.parent / 'data' / 'word'", "b/data/word"),
        ("Path('../data/word').resolve()", "b/data/word"),
        ("Path('{folder}/a', 'data/word')", "a/data/word"),
    ],
)
def test_a_copy_depends_on_whichever_file_its_plugin_would_read(folder, path, edited):
    write("a/here/c.txt", "cat dog\n")
    write("a/data/word", "cat")
    preamble = f"from pathlib import Path\nWORD = ({path.format(folder=folder)}).read_text()"
    write_extractor("a/code/p.py", FIND_WORD, preamble)
    arguments = "c.txt", "-p", "../code/p.py:Plugin"
    os.chdir("a/here")
    prep("run", *arguments)
    shutil.copytree(folder / "a", folder / "b")
    os.chdir(folder / "b/here")
    assert run(*arguments)["processed"] == 0
    write(folder / edited, "dog")
    assert texts(*arguments) == ["cat <W_1>"]


def test_a_resolved_name_in_another_working_folder():
    write("c.txt", "cat dog\n")
    write("word", "cat")
    write("other/word", "dog")
    write_extractor("p.py", FIND_WORD, "import os\nWORD = open(os.path.abspath('word')).read()")
    prep("run", "c.txt", "-p", "p.py:Plugin")
    os.chdir("other")
    assert texts("../c.txt", "-p", "../p.py:Plugin") == ["cat <W_1>"]


def test_an_option_that_names_a_link_follows_it():
    write("c.txt", "cat dog\n")
    write_extractor("p.py", FIND_WORD, "import os")
    with open("p.py", "a") as plugin:
        plugin.write("    def __init__(self, file):\n        global WORD\n")
        plugin.write("        WORD = open(os.path.realpath(file)).read()\n")
    for word, expected in ("cat", "<W_1> dog"), ("dog", "cat <W_1>"):
        write(word, word)
        os.symlink(word, "next")
        os.replace("next", "current")
        assert texts("c.txt", "-p", "p.py:Plugin file=current") == [expected]


def test_after_a_run_readers_get_its_pipeline_whatever_other_format_there_is():
    write("c.txt", "mail k@example.org\n")
    prep("run", "c.txt", "-p", "rules labels=URL")
    prep("run", "c.txt", "--format", "pickle", "-p", "rules")
    assert run("c.txt")["processed"] == 0
    assert texts("--cached") == ["mail <EMAIL_1>"]


@pytest.mark.parametrize("formats", [("msgpack", "pickle"), ("pickle", "msgpack")])
def test_the_latest_run_wins_whatever_the_files_times(formats):
    write("c.txt", "mail k@example.org 5\n")
    numbers = ["-p", "rules labels=NUMBER", "--format", formats[0]]
    prep("run", "c.txt", *numbers)
    kept = (older := Path(f"c.txt_preprocessed.{formats[0]}")).read_bytes()
    prep("run", "c.txt", "-p", "rules", "--format", formats[1])
    older.write_bytes(kept)  # As if that run had been killed before it removed this.
    os.utime(f"c.txt_preprocessed.{formats[1]}", (0, 0))
    assert texts("--cached") == texts() == ["mail <EMAIL_1> <NUMBER_1>"]
    assert prep("restore", "c.txt", stdin="<EMAIL_1>\n").stdout == "k@example.org\n"
    assert texts("--cached", "--format", formats[0]) == ["mail k@example.org <NUMBER_1>"]

    assert run("c.txt", *numbers)["processed"] == 0
    assert texts("--cached") == ["mail k@example.org <NUMBER_1>"]


def test_an_earlier_run_is_not_served_because_the_latest_is_stale():
    write("c.txt", "Ana\n")
    write("names", "Ana\n")
    prep("run", "c.txt")
    prep("run", "c.txt", "-p", "gazetteer file=names label=PER", "--format", "pickle")
    write("names", "Ana\nBo\n")
    assert "has changed" in prep("stream", "--cached", status=3).stderr


@pytest.mark.parametrize("command", ["run", "stream"])
def test_writing_one_format_removes_the_other(command):
    write("c.txt", "1\n")
    for name in ["msgpack", "pickle"] * 2:
        prep(command, "c.txt", "--format", name)
        assert [path.suffix for path in Path().glob("c.txt_*")] == [f".{name}"]
    assert run("c.txt", "--format", "msgpack")["processed"] == 0


@pytest.mark.parametrize("aligned", [[], ["--aligned"]])
@pytest.mark.parametrize(
    "other",
    [
        ["-p", "rules", "--placeholder", "none"],
        ["-p", "rules labels=URL"],
        ["-p", "rules", "c.txt", "--aligned"],
    ],
)
def test_run_writes_its_own_pipeline_though_another_run_comes_between(other, aligned, monkeypatch):
    write("a.txt", "1 2\n")
    write("b.txt", "1 2\n")
    write("c.txt", "2 1\n")

    def after_another_run(function):
        def call(*arguments, **options):
            command = [*PREP, "run", "-q", *other, "b.txt"]
            subprocess.run(command, check=True)
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(Job, "_write", after_another_run(Job._write))
    prep("run", "a.txt", "b.txt", "-p", "rules", "-o", "masked.txt", *aligned)
    assert Path("masked.txt").read_text().split() == ["<NUMBER_1>", "<NUMBER_2>"] * 2
    if not aligned:
        assert "just been replaced" in prep("run", "a.txt", "b.txt", "-o", "new", status=3).stderr


@pytest.mark.parametrize("pipe", ["/dev/stdin", "<(cat)"])
def test_a_gazetteer_from_a_pipe_is_never_cached(pipe):
    write("c.txt", "Ana Bo\n")
    prep("run", "c.txt")

    def bash(command, name):
        script = f"{shlex.join(PREP)} {command} c.txt -q -p 'gazetteer label=PER file='{pipe}"
        return subprocess.run(["bash", "-c", script], input=name, capture_output=True, text=True)

    assert bash("stream", "Ana").stdout == "<PER_1> Bo\n"
    assert bash("stream", "Bo").stdout == "Ana <PER_1>\n"
    refused = bash("run -o out", "Bo")
    assert (refused.returncode, "can be read only once" in refused.stderr) == (2, True)
    assert texts("c.txt", "--cached") == ["Ana Bo"]


@pytest.mark.parametrize("pipe", ["/dev/stdin", "/dev/fd/63", "fifo"])
def test_a_plugin_that_reads_a_pipe_is_refused(pipe):
    write("c.txt", "cat\n")
    os.mkfifo("fifo")
    write_extractor("p.py", FIND_WORD, f"WORD = open({pipe!r}).read()")
    message = prep("run", "c.txt", "-p", "p.py:Plugin", status=2).stderr
    assert f"{pipe} can be read only once" in message


@pytest.mark.parametrize(
    ("path", "reading"),
    [
        ("site-packages/word", "open('site-packages/word').read()"),
        ("x/dist-packages/word.py", "open(os.path.abspath('x/dist-packages/word.py')).read()"),
        ("../site-packages/lists/word", "files('lists').joinpath('word').read_text()"),
        ("x/word", "os.read(os.open('word', os.O_RDONLY, dir_fd=os.open('x', 0)), 9).decode()"),
        ("x/word", "open('word', opener=partial(os.open, dir_fd=os.open('x', 0))).read()"),
    ],
)
def test_a_file_counts_wherever_it_lies_and_however_it_is_opened(path, reading, monkeypatch):
    write("../site-packages/lists/__init__.py", "")
    monkeypatch.syspath_prepend(os.path.abspath("../site-packages"))
    imports = "import os\nfrom functools import partial\nfrom importlib.resources import files"
    write_extractor("p.py", FIND_WORD, f"{imports}\nWORD = {reading}")
    write("c.txt", "cat dog\n")
    for word, expected in ("cat", "<W_1> dog"), ("dog", "cat <W_1>"):
        write(path, word)
        assert texts("c.txt", "-p", "p.py:Plugin") == [expected]


@pytest.mark.parametrize(
    "uri",
    ["file:my%20words.db?mode=ro", "file://{}/my%20words.db", "file://localhost{}/my words.db#x"],
)
def test_a_database_that_is_named_by_a_uri(uri):
    connection = f"sqlite3.connect({uri.format(os.getcwd())!r}, uri=True)"
    query = f"import sqlite3\n(WORD,) = {connection}.execute('select * from t').fetchone()"
    write_extractor("p.py", FIND_WORD, query)
    write("c.txt", "cat dog\n")
    for word, expected in ("cat", "<W_1> dog"), ("dog", "cat <W_1>"):
        with closing(sqlite3.connect("my words.db")) as database:
            database.executescript(f"drop table if exists t; create table t as select '{word}'")
        assert texts("c.txt", "-p", "p.py:Plugin") == [expected]


def test_a_reader_of_the_other_format_does_not_replace_a_recorded_pipeline():
    write("c.txt", "pay 5\n")
    prep("run", "c.txt", "-p", "pii")
    refused = prep("stream", "c.txt", "--format", "pickle", status=3)
    assert "prep run c.txt -p pii --format pickle" in refused.stderr
    assert texts("c.txt") == ["pay 5"]
