"""Rewriters and plain `preprocess` objects: what they may do, and that it is cached rightly."""

import pickle
import random
from pathlib import Path

import pytest
from harness import prep, records, run, sentences, take_calls, texts, write, write_lines

from prep_cli import Corpus, Rewriter, UsageError

pytestmark = pytest.mark.usefixtures("folder")

LOG = 'open("calls.log", "a", encoding="utf-8").write(f"0 {text}\\n")'


def write_rewriter(result, path="p.py"):
    head = "import re\nfrom prep_cli import Rewriter\nclass P(Rewriter):\n def rewrite(self, text):"
    write(path, f"{head}\n  {LOG}\n  return {result}\n")


def write_plain(result):
    write("p.py", f"class P:\n def preprocess(self, text):\n  {LOG}\n  return {result}\n")


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("text.lower()", "pay <MONEY_1>, <number_1> or <NUMBER_2>!"),
        (
            "' '.join(re.findall(r'[A-Za-z]+|\\S', text))",
            "Pay <MONEY_1> , < NUMBER _ 1 > or <NUMBER_2> !",
        ),
        ("' '.join(text.split()[::-1])", "<NUMBER_2>! or <NUMBER_1> <MONEY_1>, Pay"),
        ("re.sub(r'[^\\w ]', '', text).strip()", "Pay <MONEY_1>NUMBER_1 or <NUMBER_2>"),
        ("re.sub(r'\\d', '0', text)", "Pay <MONEY_1>, <NUMBER_0> or <NUMBER_2>!"),
        ("''", " <MONEY_1> <NUMBER_2>"),
    ],
)
def test_a_rewriter_never_alters_a_placeholder(result, expected):
    write("c.txt", "Pay $5, <NUMBER_1> or 8!\n")
    write_rewriter(result)
    assert texts("c.txt", "-p", "p.py:P", "-p", "rules") == [expected]


def test_phases_are_fixed_and_rewriters_run_in_their_order(format):
    write("c.txt", "Pay  $5\n")
    write_rewriter("text + ' A  B'")
    (record,) = records(
        "c.txt", "-p", "normalize", "-p", "p.py:P", "-p", "rules", "--format", format
    )
    assert (record["text"], record["original"]) == ("Pay <MONEY_1> A  B", "Pay  $5")
    assert record["entities"][0]["start"] == 5
    assert take_calls() == ["Pay <MONEY_1>"]
    assert records("c.txt", "--cached") == [record]
    assert texts("c.txt", "-p", "p.py:P", "-p", "normalize") == ["Pay $5 A B"]


def test_a_rewriter_is_called_only_where_its_input_has_changed(small_blocks):
    lines = sentences(200)
    write_lines("c.txt", lines)
    write_rewriter("text.title()")
    pipeline = "c.txt", "-p", "rules", "-p", "p.py:P"
    run(*pipeline)
    take_calls()
    write_lines("c.txt", [*lines[:90], "new 7", *lines[90:]])
    assert run(*pipeline)["processed"] == 1
    assert take_calls() == ["new <NUMBER_1>"]
    assert run(*pipeline, "--format", "pickle")["processed"] == 0
    restyled = records(*pipeline, "--placeholder", "[{label}]")
    assert sorted(take_calls()) != []
    assert restyled == records(*pipeline, "--placeholder", "[{label}]", "--no-cache")
    take_calls()
    assert run(*pipeline, "--format", "msgpack")["processed"] <= sum(
        bool(r["entities"]) for r in restyled
    )


class Reverse(Rewriter):
    def rewrite_batch(self, texts, xp):
        return [" ".join(text.split(" ")[::-1]) for text in texts]


@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_edits_and_pipelines_gives_a_cold_runs_records(seed, small_blocks):
    rng, lines = random.Random(seed), sentences(120, seed)
    stages = ["rules", "rules labels=EMAIL", "normalize lower=true", Reverse(), Reverse()]
    for step in range(12):
        at = rng.randrange(len(lines))
        lines[at : at + rng.randrange(9)] = [*sentences(2, step), *rng.sample(lines, 3)]
        write_lines("c.txt", lines)
        placeholder = rng.choice(["<{label}_{n}>", "<{label}_{n}>", "<{label}>", "none"])
        corpus = Corpus("c.txt", rng.sample(stages, rng.randint(1, 5)), placeholder=placeholder)
        corpus.run()
        assert list(corpus.stream(cached=True)) == list(corpus.stream(cache=False))


@pytest.mark.parametrize(
    ("writer", "result", "message"),
    [
        (write_rewriter, "'a\\nb'", "returned a newline"),
        (write_rewriter, "None", "returned None as the text"),
        (write_rewriter, "'\\udcff'", "cannot be stored"),
        (write_rewriter, "1 / 0", "ZeroDivisionError"),
        (write_plain, "text", "(text, entities)"),
        (write_plain, "('a\\n', [])", "returned a newline"),
        (write_plain, "(text, {1, 2})", "cannot be stored: Object of type set"),
        (write_plain, "(text, [float('nan')])", "cannot be stored"),
        (write_plain, "(text, ['\\ud800'])", "cannot be stored"),
    ],
)
def test_a_bad_result_names_the_plugin_and_the_line(writer, result, message):
    write("c.txt", "fine\nbäd\n")
    fine = "text" if writer is write_rewriter else "(text, [])"
    writer(f"{fine} if text == 'fine' else {result}")
    error = prep("run", "c.txt", "-p", "p.py:P", status=1).stderr
    assert error.startswith("prep: c.txt:2: p.py:P failed")
    assert message in error


def test_a_plain_objects_entities_come_back_as_json_would_return_them(format):
    write("c.txt", 'A "b"\u2028\n\n')
    write_plain("text.lower(), {1: (text, None)} if text else []")
    expected = [('a "b"\u2028', {"1": ['A "b"\u2028', None]}, 'A "b"\u2028'), ("", [], "")]
    corpus = Corpus("c.txt", ["p.py:P"], format=format)
    assert list(corpus) == list(corpus) == expected
    assert len(take_calls()) == 2
    assert corpus.run().entities == 1
    assert [(r["text"], r["entities"], r["original"]) for r in records("c.txt")] == expected
    assert len(prep("stream", "c.txt", "--to", "jsonl").stdout.splitlines()) == 2
    if format == "pickle":
        assert pickle.loads(Path("c.txt_preprocessed.pickle").read_bytes()) == expected


def test_a_plain_object_is_called_for_new_lines_only(small_blocks):
    write_lines("c.txt", lines := sentences(100))
    write_plain("text.upper(), [len(text)]")
    run("c.txt", "-p", "p.py:P")
    take_calls()
    write_lines("c.txt", lines := [*lines[:50], "new", *lines[52:]])
    assert texts("c.txt", "-p", "p.py:P") == [line.upper() for line in lines]
    assert take_calls() == ["new"]


def test_whatever_needs_spans_refuses_a_plain_object():
    write("c.txt", "a\n")
    write("d.txt", "b\n")
    write_plain("text, []")
    assert (
        "cannot run with rules"
        in prep("run", "c.txt", "-p", "p.py:P", "-p", "rules", status=2).stderr
    )
    run("c.txt", "-p", "p.py:P")
    aligned = "run", "c.txt", "d.txt", "--aligned", "-p", "p.py:P"
    for command in ("restore", "c.txt"), ("show", "c.txt"), ("stats", "c.txt"), aligned:
        assert "needs spans" in prep(*command, status=2, stdin="a\n").stderr
    with pytest.raises(UsageError, match="needs spans"):
        Corpus("c.txt")[0].restore("a")
