"""The Python API."""

import os
import pickle
import re
import subprocess
import sys
import threading

import pytest
from harness import TICKETS, records, sentences, take_calls, texts, write, write_lines

from prep_cli import Corpus, Extractor, NotCachedError, PrepError, Span, UsageError

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

LABEL = "WORD"


class Word(Extractor):
    def __init__(self, word):
        self.word = word

    def load(self):
        self.pattern = re.compile(self.word)

    def extract(self, text):
        return [Span(*match.span(), LABEL) for match in self.pattern.finditer(text)]


def test_records_are_those_of_the_command_line(format):
    write_lines("c.txt", sentences(200))
    expected = records("c.txt", "--no-cache")
    for _ in "regenerated", "read":
        found = [
            {
                "line": record.line,
                **dict(zip(["text", "entities", "original"], record, strict=True)),
            }
            for record in Corpus("c.txt", ["rules"], format=format)
        ]
        assert found == expected


def test_length_indices_and_slices():
    write_lines("c.txt", sentences(200))
    corpus = Corpus("c.txt")
    everything = list(corpus)
    assert len(corpus) == 200
    assert [corpus[i] for i in range(-200, 200)] == everything * 2
    assert corpus[15:150] == everything[15:150]
    assert corpus[::-7] == everything[::-7]
    assert (corpus[-1].line, corpus[-1].ids) == (200, None)
    with pytest.raises(IndexError):
        corpus[200]


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_corpus_follows_its_source(in_memory):
    corpus = Corpus("c.txt", in_memory=in_memory)
    for lines in ["a"], ["b"], ["c", "d"]:
        write_lines("c.txt", lines)
        assert (len(corpus), corpus[0].text) == (len(lines), lines[0])
        assert [record.text for record in corpus] == lines


def test_later_passes_come_from_memory_and_cannot_be_spoiled():
    write("t.py", TICKETS)
    write("c.txt", "OPS-1\n")
    corpus = Corpus("c.txt", "t.py:Tickets", in_memory=True)
    for record in corpus:
        record.entities.clear()
    take_calls()
    os.unlink("c.txt_preprocessed.msgpack")
    assert [entities[0]["text"] for _, entities, _ in corpus] == ["OPS-1"]
    assert (len(corpus), take_calls()) == (1, [])
    assert not os.path.exists("c.txt_preprocessed.msgpack")


def test_an_unfinished_pass_is_not_remembered_and_blocks_nothing():
    write_lines("c.txt", sentences(900))
    corpus = Corpus("c.txt", in_memory=True)
    first_pass = iter(corpus)
    next(first_pass)
    assert len(corpus) == 900  # Needs the lock that the first pass holds.
    assert len(list(corpus)) == 900
    assert len(list(first_pass)) == 899
    assert sorted(os.listdir()) == ["c.txt", "c.txt_preprocessed.msgpack"]


def test_cached_never_regenerates():
    write("c.txt", "1\n")
    with pytest.raises(NotCachedError):
        next(Corpus("c.txt").stream(cached=True))


def test_a_corpus_and_its_records_can_be_pickled():
    write("c.txt", "a\n8\n")
    corpus = Corpus("c.txt")
    record = pickle.loads(pickle.dumps(corpus[1]))
    assert (record, record.line) == (pickle.loads(pickle.dumps(corpus))[1], 2)


@pytest.mark.parametrize(
    "mistake",
    [{"preprocessors": ["rulez"]}, {"preprocessors": [Word]}, {"format": "x"}, {"jobs": 0}],
)
def test_a_mistake_is_raised_at_once(mistake):
    with pytest.raises(UsageError):
        Corpus("c.txt", **mistake)


def test_an_object_is_known_by_its_state_code_and_globals(monkeypatch):
    write("c.txt", "cat dog\n")
    word = Word("cat")
    corpus = Corpus("c.txt", [word], jobs=2)
    assert [corpus.run().processed, Corpus("c.txt", [Word("cat")]).run().processed] == [1, 0]
    assert texts("--cached") == [corpus[0].text] == ["<WORD_1> dog"]
    word.word = "dog"
    assert corpus[0].text == "cat <WORD_1>"
    monkeypatch.setitem(globals(), "LABEL", "PET")
    assert corpus[0].text == "cat <PET_1>"
    monkeypatch.setattr(Word, "extract", lambda self, text: [])
    assert corpus[0].text == "cat dog"


def test_an_object_without_an_identity_is_never_served_from_the_cache():
    write("c.txt", "cat\n")
    word = Word("cat")
    word.lock = threading.Lock()
    assert [Corpus("c.txt", [word]).run().processed for _ in range(2)] == [1, 1]


def test_the_files_that_an_object_reads_count():
    class Listed(Word):
        def load(self):
            with open(self.word) as file:
                self.pattern = re.compile(file.read())

    write("c.txt", "cat dog\n")
    for word, expected in ("cat", "<WORD_1> dog"), ("dog", "cat <WORD_1>"):
        write("word", word)
        assert Corpus("c.txt", [Listed("word")])[0].text == expected


def test_a_script_needs_no_main_guard_and_may_stop_early():
    write("t.py", TICKETS)
    write_lines("c.txt", ["OPS-1", *sentences(5000)])
    script = (
        "from prep_cli import Corpus\nprint('once')\n"
        "left = iter(Corpus('c.txt', ['t.py:Tickets'], jobs=2))\nprint(next(left).text)\n"
    )
    write("script.py", script)
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "once\n<TICKET_1>\n", "")
    assert not [name for name in os.listdir() if name.endswith((".tmp", ".lock", ".msgpack"))]


@pytest.mark.parametrize(
    ("word", "file", "content"),
    [
        ("functools.cache(read)", "word", "{}"),
        ("functools.lru_cache(2)(read)", "word", "{}"),
        ("imported", "helper.py", "WORD = '{}'"),
    ],
)
def test_what_an_object_loads_once_counts_for_every_corpus(word, file, content):
    script = f"""
        import functools
        from prep_cli import Corpus, Extractor, Span

        def read():
            return open("word").read()

        def imported():
            from helper import WORD
            return WORD

        word = {word}

        class Find(Extractor):
            def extract(self, text):
                return [Span(text.index(word()), text.index(word()) + 3, "W")]

        for name in "ab":
            print(Corpus(name, [Find()])[0].text)
    """
    write("script.py", script)
    for name in "ab":
        write(name, "cat dog\n")
    for found, expected in ("cat", "<W_1> dog"), ("dog", "cat <W_1>"):
        write(file, content.format(found))
        output = subprocess.check_output([sys.executable, "-B", "script.py"], text=True)
        assert output == f"{expected}\n" * 2


def test_the_types_that_the_api_returns_can_be_imported():
    import prep_cli

    write("c.txt", "Ana paid 5\n")
    write("gold", "Ana B-PER\npaid O\n")
    corpus = Corpus("c.txt", ["rules", "vocab state=vocab.json"])
    steps = []
    trained = prep_cli.train("gold", "model.npz", max_steps=1, on_step=steps.append)
    scores = prep_cli.evaluate("gold")
    returned = [*corpus.fit(), corpus.run(), trained, *steps, scores, scores.labels["PER"]]
    for value in *returned, *scores.mistakes, corpus[0], corpus[0].restore(""):
        assert getattr(prep_cli, type(value).__name__) is type(value)
    assert all(getattr(prep_cli, name).__name__ == name for name in prep_cli.__all__)


def test_python_exits_silently_with_an_unfinished_iterator():
    write_lines("c.txt", ["Pay 5", "Pay 6"])
    script = (
        "from prep_cli import Corpus\n"
        "def holds_the_globals(): pass\n"
        "records = iter(Corpus('c.txt', ['rules']))\n"
        "print(next(records)[0])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Pay <NUMBER_1>\n", "")


def test_half_a_character_to_restore_is_a_clear_error():
    write_lines("c.txt", ["Pay 5", "Pay 6"])
    (corpus := Corpus("c.txt")).run()
    with pytest.raises(PrepError, match=r"(?s)text 2: .* is half a character.*Repair"):
        corpus.restore(["Pay <NUMBER_1>", "Pay \ud83d"])
