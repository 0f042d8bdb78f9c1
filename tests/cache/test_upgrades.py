"""A side file from a built-in's older version is served where it may not be rebuilt."""

import pytest
from harness import prep, status_of, write

from prep_cli import Corpus
from prep_cli.cache.side_file import SideFile
from preprocessors.builtins.rules import Rules

pytestmark = pytest.mark.usefixtures("folder")

NOTE = "an older version of rules made it"


@pytest.fixture
def upgrade(monkeypatch):
    """From this call on, `rules` has a newer version, which finds nothing."""

    def install():
        find = Rules.extract_block
        monkeypatch.setattr(Rules, "version", Rules.version + 1)
        monkeypatch.setattr(Rules, "extract_block", lambda *arguments: find(*arguments)[:0])
        monkeypatch.setattr(Rules, "extract_packed", lambda *_: b"")

    return install


@pytest.mark.parametrize(
    "given", [[], ["-p", "rules"], ["--shuffle"], ["-p", "rules", "--skip-empty"]]
)
def test_cached_serves_it_with_a_note(given, format, upgrade):
    write("c.txt", "pay 5\n")
    prep("run", "c.txt", "--format", format)
    upgrade()
    result = prep("stream", "c.txt", "--cached", *given)
    assert result.stdout == "pay <NUMBER_1>\n"
    assert result.stderr.count(NOTE) == 1


def test_it_restores_with_a_note(upgrade):
    write("c.txt", "pay 5\n")
    prep("run", "c.txt", "-p", "rules labels=NUMBER")
    upgrade()
    result = prep("restore", "c.txt", stdin="zahle <NUMBER_1>\n")
    assert (result.stdout, NOTE in result.stderr) == ("zahle 5\n", True)
    assert list(Corpus("c.txt").restore(["<NUMBER_1>!"])) == ["5!"]


@pytest.mark.parametrize("command", [["run", "-o", "-"], ["stream"], ["stream", "--shuffle"]])
def test_run_and_plain_stream_rebuild_it(command, upgrade):
    write("c.txt", "pay 5\n")
    prep("run", "c.txt")
    upgrade()
    result = prep(*command, "c.txt")
    assert (result.stdout, NOTE in result.stderr) == ("pay 5\n", False)
    assert status_of("c.txt")["status"] == "fresh"
    assert len(SideFile("c.txt_preprocessed.msgpack").manifest.fingerprints) == 1


def test_any_other_difference_is_still_stale(upgrade):
    write("c.txt", "pay 5\n")
    prep("run", "c.txt")
    upgrade()
    prep("stream", "c.txt", "--cached", "-p", "rules labels=URL", status=3)
    prep("stream", "c.txt", "--cached", "--placeholder", "none", status=3)
    write("c.txt", "pay 6\n")
    prep("stream", "c.txt", "--cached", status=3)
    assert list(Corpus("c.txt").restore(["<NUMBER_1>"])) == ["5"]


def test_aligned_sources_are_served_with_one_note(upgrade):
    write("en", "3 to 7\n")
    write("de", "7 ab 3\n")
    prep("run", "en", "de", "--aligned")
    upgrade()
    result = prep("stream", "en", "de", "--aligned", "--cached")
    assert result.stdout == "<NUMBER_1> to <NUMBER_2>\t<NUMBER_2> ab <NUMBER_1>\n"
    assert result.stderr.count(NOTE) == 1


def test_memory_does_not_keep_it_for_a_pass_that_may_rebuild(upgrade):
    write("c.txt", "pay 5\n")
    corpus = Corpus("c.txt", "rules", in_memory=True)
    corpus.run()
    upgrade()
    assert [record.text for record in corpus.stream(cached=True)] == ["pay <NUMBER_1>"]
    assert [record.text for record in corpus] == ["pay 5"]


def test_training_resumes_on_the_ids_that_it_began_with(upgrade, caplog):
    write("c.txt", "pay 5\nand 6 and 7\n8\n")
    corpus = Corpus("c.txt", ["rules", "vocab state=vocab.json"])
    corpus.fit()
    batches = corpus.batches(batch_size=1)
    steps = iter(batches)
    next(steps)
    state, rest = batches.state_dict(), [batch.ids.tolist() for batch in steps]
    upgrade()
    resumed = corpus.batches(batch_size=1)
    resumed.load_state_dict(state)
    assert [batch.ids.tolist() for batch in resumed] == rest
    assert NOTE in caplog.text


def test_a_checkpoint_outlives_a_rebuild_that_changes_no_count(upgrade):
    write("c.txt", "one\ntwo more\n")
    corpus = Corpus("c.txt", ["rules", "vocab state=vocab.json"])
    corpus.fit()
    state = corpus.batches(batch_size=1).state_dict() | {"step": 1}
    upgrade()
    assert corpus.run().rebuilt
    resumed = corpus.batches(batch_size=1)
    resumed.load_state_dict(state)
    assert [batch.step for batch in resumed] == [1]


@pytest.mark.parametrize("command", ["stats", "show"])
def test_looking_at_it_does_not_rebuild_it(command, upgrade):
    write("c.txt", "pay 5\n")
    prep("run", "c.txt")
    upgrade()
    assert NOTE in prep(command, "c.txt").stderr
    assert prep("restore", "c.txt", stdin="<NUMBER_1>\n").stdout == "5\n"
    assert "rules has a newer version" in prep("run", "c.txt").stderr
    assert "other values" in prep("restore", "c.txt", stdin="<NUMBER_1>\n", status=3).stderr


def test_stand_ins_of_an_older_version_are_made_again(monkeypatch):
    monkeypatch.setenv("PREP_KEY", "k" * 32)
    write("c.txt", "call +1 212 555 0187\n")
    job = "c.txt", "--placeholder", "fake"
    with monkeypatch.context() as older:
        older.setattr("prep_cli.cache.manifest._PSEUDONYM_CHANGES", 0)
        prep("run", *job)
    assert "prep has a newer version" in prep("status", *job).stdout
    assert "rebuilding it" in prep("run", *job).stderr
