"""Writing a filter, and what is cached of it."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import prep, records, run, take_calls, texts, write, write_lines

from prep_cli import Corpus, Filter, Pipeline, UsageError
from prep_cli.stages.registry import thresholds_of
from prep_cli.testing import check_contract

LINES = ["a", "bb 7", "", "cccccc", "bb 7"]

SIZE = """
    from prep_cli import Filter

    class Size(Filter):
        def __init__(self, *, least: int = 1, bonus: int = 0):
            self.least, self.bonus = least, bonus

        def score(self, text):
            with open("calls.log", "a") as log:
                log.write(f"0 {text}\\n")
            return len(text) + self.bonus

        def accept(self, score):
            return score >= self.least
"""


@pytest.fixture(autouse=True)
def corpus(folder):
    write_lines("c.txt", LINES)
    write("size.py", SIZE)


class NoDigits(Filter):
    def keep(self, text):
        return not any(map(str.isdigit, text))


@dataclass
class Longer(Filter):
    than: int = 1

    def score_batch(self, texts, xp):
        return xp.array(list(map(len, texts)))

    def accept(self, score):
        return score > self.than


def test_a_filter_sees_the_original():
    corpus = Corpus("c.txt", ["rules", NoDigits()])
    assert [record.line for record in corpus] == [1, 3, 4]
    summary = corpus.run()
    assert (summary.lines, summary.kept, summary.dropped) == (5, 3, {"NoDigits": 2})


def test_a_filter_sees_a_whole_row():
    write("d.jsonl", '{"a":"x\\ny","b":"z"}\n{"a":"x","b":null}\n')
    kept = records("d.jsonl", "--field", "a", "--field", "b", "-p", "size.py:Size least=5")
    assert [record["original"] for record in kept] == ["x\ny\nz"]


def test_a_new_threshold_scores_nothing(format):
    assert run("c.txt", "-p", "size.py:Size", "--format", format)["kept"] == 4
    assert take_calls() == LINES
    summary = run("c.txt", "-p", "size.py:Size least=5")
    assert (summary["processed"], summary["dropped"]) == (0, {"size.py:Size": 4})
    assert (texts("c.txt", "--cached"), take_calls()) == (["cccccc"], [])


def test_an_object_s_new_threshold_scores_nothing():
    assert Corpus("c.txt", [Longer()]).run().kept == 3
    summary = Corpus("c.txt", [Longer(than=4)]).run()
    assert (summary.kept, summary.processed) == (1, 0)


def test_any_other_change_scores_again():
    prep("run", "c.txt", "-p", "size.py:Size least=5")
    assert run("c.txt", "-p", "size.py:Size least=5 bonus=1")["kept"] == 3
    write("size.py", SIZE.replace("+ self.bonus", "+ self.bonus - self.least"))
    assert run("c.txt", "-p", "size.py:Size least=2 bonus=1")["kept"] == 3
    assert run("c.txt", "-p", "size.py:Size least=3 bonus=1")["processed"] == 5


def test_an_edit_scores_one_line():
    prep("run", "c.txt", "-p", "size.py:Size")
    take_calls()
    write_lines("c.txt", ["new", *LINES])
    assert (run("c.txt", "-p", "size.py:Size")["kept"], take_calls()) == (5, ["new"])


class Leaky(Filter):
    def __init__(self, *, limit=1):
        self.limit = limit

    def score(self, text):
        return self.accept(len(text))

    def accept(self, score):
        return score >= self.limit


class PassesItself(Filter):
    def __init__(self, *, limit=1):
        self.limit = limit

    def score(self, text):
        return vars(self)["limit"]


class Derives(Filter):
    def __init__(self, *, limit=1):
        self.limit, self.twice = limit, 2 * limit


class Inherits(Leaky):
    pass


class Declares(Inherits):
    thresholds = ("limit",)


def test_an_option_that_may_reach_the_score_is_no_threshold():
    for cls in Leaky, PassesItself, Derives, Inherits:
        assert thresholds_of(cls()) == ()
    assert thresholds_of(Declares()) == ("limit",)


@pytest.mark.parametrize(
    ("body", "message", "status"),
    [
        ("pass", "has no keep method", 2),
        ("score = lambda self, text: 1", "has no accept method", 2),
        ("keep = lambda self, text: text or None", "c.txt:1: f.py:F failed: it returned 'a'", 1),
        ("keep = lambda self, text: 1 / len(text) > 0", "c.txt:3: f.py:F failed: ZeroDivision", 1),
        ("score, accept = (lambda s, t: len(t)), (lambda s, n: 1 / n)", "c.txt:3: f.py:F fail", 1),
        ("score, accept = (lambda s, t: 1), (lambda s, n: None)", "accept returned None", 1),
    ],
)
def test_a_broken_filter_is_located(body, message, status):
    write("f.py", f"from prep_cli import Filter\nclass F(Filter):\n    {body}\n")
    assert message in prep("run", "c.txt", "-p", "f.py:F", status=status).stderr
    assert not Path("c.txt_preprocessed.msgpack").exists()


class Counts(Filter):
    seen = 0

    def keep(self, text):
        self.seen += 1
        return self.seen % 2 == 0


def test_the_contract_covers_filters():
    for plugin in NoDigits(), Longer(), "size.py:Size":
        check_contract(plugin, ["7 up"])
    with pytest.raises(AssertionError, match="when"):
        check_contract(Counts())


def test_a_pipeline_refuses_to_ignore_a_filter():
    with pytest.raises(UsageError, match="length is a filter"):
        Pipeline(["length min=2"]).mask("x")


def test_a_filter_alone_masks_nothing_so_its_output_is_private():
    Path("c.txt").chmod(0o600)
    prep("run", "c.txt", "-p", "length", "-o", "o.txt")
    assert Path("o.txt").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("line", "words"),
    [("one  two\tthree", 3), ("今天天气很好。", 4), ("Python很好用", 3), ("สวัสดีครับ", 3), (" ", 0)],
)
def test_length_counts_words_in_any_script(line, words):
    write_lines("w.txt", [line])
    assert texts("w.txt", "-p", f"length min={words} max={words}") == [line]
    characters = f"length unit=characters min={len(line)} max={len(line)}"
    assert [run("w.txt", "-p", characters)[key] for key in ("kept", "processed")] == [1, 0]


def test_options_may_have_the_names_of_declarations():
    source = """
        from dataclasses import dataclass

        from prep_cli import Filter

        @dataclass
        class Seeing(Filter):
            sees: str = "pair"
            similarity: float = 0.9

            def keep(self, text):
                return self.sees in text
    """
    write("f.py", source)
    assert texts("c.txt", "-p", "f.py:Seeing sees=cc similarity=0.5") == ["cccccc"]
    assert texts("c.txt", "-p", "f.py:Seeing") == []


def test_a_plugin_can_declare_that_it_sees_the_masked_text():
    source = """
        from preprocessors.contract import ComparingFilter

        class HasEntity(ComparingFilter):
            sees = "masked"

            def keep(self, text):
                return "<" in text
    """
    write("f.py", source)
    assert texts("c.txt", "-p", "rules", "-p", "f.py:HasEntity") == ["bb <NUMBER_1>"] * 2
