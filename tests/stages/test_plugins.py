from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pytest
from harness import (
    TICKETS,
    prep,
    run,
    sentences,
    spawn,
    texts,
    worker_ids,
    write,
    write_extractor,
    write_lines,
)

from prep_cli import UsageError
from prep_cli.stages.registry import convert_options
from prep_cli.stages.stage import Spec

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("text", "target", "options"),
    [
        ("rules", "rules", {}),
        (r'regex  label=T pattern="OPS \d+"', "regex", {"label": "T", "pattern": r"OPS \d+"}),
        ("""'my p.py:X' a="it's" b=x=y c=""", "my p.py:X", {"a": "it's", "b": "x=y", "c": ""}),
    ],
)
def test_specs(text, target, options):
    spec = Spec.parse(text)
    assert (spec.target, spec.options) == (target, options)


@pytest.mark.parametrize("text", ["", "a b", "a b=1 b=2", "a b='open"])
def test_malformed_specs(text):
    with pytest.raises(UsageError):
        Spec.parse(text)


class Typed:
    def __init__(
        self,
        *,
        file: Path,
        size: "int | None" = None,
        fold=False,
        rates: Sequence[float] = (),
        mode: Literal["a", "b"] = "a",
    ): ...


def test_options_take_the_types_of_the_constructor():
    words = {"file": "f", "size": "3", "fold": "True", "rates": "1,2.5", "mode": "b"}
    expected = {"file": Path("f"), "size": 3, "fold": True, "rates": (1.0, 2.5), "mode": "b"}
    assert convert_options(Typed, "t", words) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ({}, "needs file="),
        ({"file": "f", "size": "x"}, "a whole number"),
        ({"file": "f", "fold": "maybe"}, "one of true"),
        ({"file": "f", "mode": "c"}, "one of a, b"),
    ],
)
def test_bad_options(words, message):
    with pytest.raises(UsageError, match=message):
        convert_options(Typed, "t", words)


def test_a_slow_plugin_gets_all_cores_even_for_one_small_block():
    write("t.py", TICKETS)
    write_lines("c.txt", sentences(60))
    found = texts("c.txt", "-p", "t.py:Tickets pause=0.05 project=DEV", "-j", "3")
    assert len(worker_ids()) == 3
    assert found == texts("c.txt", "-p", "t.py:Tickets project=DEV", "-j", "1", "--no-cache")
    assert any("<TICKET_1>" in line for line in found)


def test_a_plugins_output_never_reaches_the_data():
    write("c.txt", "x\n")
    write_extractor("p.py", "print('a'); os.write(1, b'b'); return []", "import os; print('c')")
    output, errors = spawn("stream", "c.txt", "-p", "p.py:Plugin", "-q").communicate()
    assert (output, errors) == ("x\n", "c\na\nb")


@pytest.mark.parametrize("name", ["preprocessors.py", "json.py", "my-plugin.v2.py"])
def test_a_plugin_file_may_have_any_name(name):
    write("c.txt", "OPS-1\n")
    write(name, TICKETS)
    assert texts("c.txt", "-p", f"{name}:Tickets") == ["<TICKET_1>"]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("[Span(0, 4, 'A')]", "the span 0 to 4, in a line of 3 characters"),
        ("[Span(-1, 1, 'A')]", "the span -1 to 1"),
        ("[Span(1, 1, 'A')]", "the span 1 to 1"),
        ("[Span(0, 1, 'two words')]", "the label 'two words'"),
        ("[Span(0, 1.5, 'A')]", "not a valid span"),
        ("[(0, 1, 'A')]", "not a valid span"),
        ("None", "returned None"),
    ],
)
def test_a_bad_result_names_the_plugin_and_the_line(result, message):
    write("c.txt", "fine\nbäd\n")
    write_extractor("p.py", f"return [] if text == 'fine' else {result}")
    error = prep("run", "c.txt", "-p", "p.py:Plugin", status=1).stderr
    assert error.startswith("prep: c.txt:2: p.py:Plugin")
    assert message in error


@pytest.mark.parametrize(
    ("method", "body"),
    [
        ("extract_batch(self, texts, xp)", "[[] for text in texts if 1 / (text != 'bad')]"),
        (
            "extract_block(self, block, xp)",
            "SpanColumns.of([[]] * (1 // ('bad' not in block.lines)))",
        ),
    ],
)
def test_a_batch_that_raises_is_narrowed_to_the_line(method, body):
    write_lines("c.txt", [*sentences(77), "bad", *sentences(40)])
    imports = "from prep_cli import Extractor\nfrom preprocessors.block import SpanColumns"
    write("p.py", f"{imports}\nclass P(Extractor):\n  def {method}:\n    return {body}\n")
    error = prep("run", "c.txt", "-p", "p.py:P", status=1).stderr
    assert "c.txt:78: p.py:P failed: ZeroDivisionError" in error
    assert "p.py:5" in error


@pytest.mark.parametrize(
    ("code", "spec", "status", "message"),
    [
        ("def broken(:", "p.py:Tickets", 1, "SyntaxError"),
        ("import nowhere", "p.py:Tickets", 1, "No module named 'nowhere'"),
        (TICKETS, "p.py:Ticket", 2, "Did you mean 'Tickets'?"),
        (TICKETS, "p.py:Tickets projet=A", 2, "Did you mean 'project'?"),
        (TICKETS.replace("def extract", "def extrat"), "p.py:Tickets", 2, "no extract method"),
        ("class Tickets: ...", "p.py:Tickets", 2, "is not a preprocessor"),
    ],
)
def test_a_broken_plugin_is_reported_before_line_one(code, spec, status, message, folder):
    write("c.txt", "")
    write("p.py", code)
    assert message in prep("run", "c.txt", "-p", spec, status=status).stderr
    assert sorted(path.name for path in folder.iterdir()) == ["c.txt", "p.py"]


def test_an_installed_plugin_is_found_by_name_and_its_version_counts(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    write(site / "desk.py", TICKETS)
    points = "[prep.preprocessors]\ntickets = desk:Tickets\nbroken = desk:Gone\n"
    write(site / "desk.dist-info/entry_points.txt", points)
    monkeypatch.syspath_prepend(site)
    write("c.txt", "OPS-1\n")
    for version, processed in ("1.0", 1), ("1.0", 0), ("1.1", 1):
        write(site / "desk.dist-info/METADATA", f"Name: desk\nVersion: {version}\n")
        assert run("c.txt", "-p", "tickets")["processed"] == processed
    listing = prep("list").stdout
    assert "Find ticket ids" in listing
    assert "Broken" in listing


def test_a_frozen_dataclass_with_enum_labels_and_an_option_named_files():
    write("c.txt", "ab\n")
    code = """
        import dataclasses, enum
        from prep_cli import Extractor, Span

        class Label(str, enum.Enum):
            P = "PERSON"

        @dataclasses.dataclass(frozen=True)
        class Plugin(Extractor):
            def __post_init__(self):
                object.__setattr__(self, "files", ())

            def extract(self, text):
                return [Span(0, 1, Label.P)]
    """
    write("p.py", code)
    assert texts("c.txt", "-p", "p.py:Plugin") == ["<PERSON_1>b"]


def test_a_file_that_a_plugin_leaves_open_is_flushed():
    write("c.txt", "a\nb\n")
    write_extractor("p.py", "log.write(text)\nreturn []", "log = open('log', 'a')")
    prep("run", "c.txt", "-p", "p.py:Plugin", "-j", "1")
    with open("log") as log:
        assert log.read() == "ab"


def test_a_stop_iteration_is_the_plugins_own_failure():
    code = "from prep_cli import Extractor\nclass X(Extractor):\n def extract(s, t): next(iter(()))"
    write("x.py", code)
    error = prep("stream", "-", "-p", "x.py:X", stdin="a\n", status=1).stderr
    assert ("StopIteration" in error, "x.py:3" in error, "generator" in error) == (
        True,
        True,
        False,
    )


def test_an_option_has_one_spelling_so_that_its_value_is_in_the_key():
    write("t.csv", "k,text\na,one\n")
    error = prep("run", "t.csv", "-p", "where field=k is=a is_=b", status=2).stderr
    assert "where has no option 'is_'" in error
    assert "Did you mean 'is'?" in error
