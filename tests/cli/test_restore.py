import json
import random
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import PREP, prep, run, sentences, write, write_lines

from prep_cli import Corpus, Extractor, NotCachedError, PrepError, Rewriter, Span
from prep_cli.masking.restore import PROBLEMS

pytestmark = pytest.mark.usefixtures("folder")

DEFAULT = "<{label}_{n}>"


def restored(original, translation, placeholder=DEFAULT, pipeline=("rules",)):
    write_lines("c.txt", [original])
    line = Corpus("c.txt", pipeline, placeholder=placeholder)[0].restore(translation)
    return line, {name: getattr(line, name) for name in PROBLEMS if getattr(line, name)}


@pytest.mark.parametrize(
    ("original", "translation", "expected", "problems"),
    [
        ("from 3 to 7", "auf <NUMBER_2> von <NUMBER_1>", "auf 7 von 3", {}),
        ("40 days", "noch < number _ 1 > Tage", "noch 40 Tage", {"repaired": ["< number _ 1 >"]}),
        ("40", "&lt; NUMBER _ 1 &gt;", "40", {"repaired": ["&lt; NUMBER _ 1 &gt;"]}),
        ("40", "还有＜NUMBER_1＞天", "还有40天", {"repaired": ["＜NUMBER_1＞"]}),
        ("4", "<NUMBER 1>", "4", {"repaired": ["<NUMBER 1>"]}),
        ("4", "& lt ;\xa0number-1 & gt ;", "4", {"repaired": ["& lt ;\xa0number-1 & gt ;"]}),
        ("&lt;NUMBER_1&gt; 8", "<NUMBER_1> <NUMBER_2>", "<NUMBER_1> 8", {}),
        ("3 or 7", "<NUMBER_2>", "7", {"missing": ["<NUMBER_1>"]}),
        ("3 or 3", "<NUMBER_1>", "3", {}),
        ("3", "<NUMBER_1><NUMBER_1>", "33", {"repeated": ["<NUMBER_1>"]}),
        ("3", "<NUMBER_1> <NUMBER_12>", "3 <NUMBER_12>", {"unknown": ["<NUMBER_12>"]}),
        (
            "no",
            "<b> < credit _ card _ 1 >",
            "<b> < credit _ card _ 1 >",
            {"unknown": ["< credit _ card _ 1 >"]},
        ),
        ("<NUMBER_1> 8", "<NUMBER_2> < number_1>", "8 < number_1>", {}),
        ("see <ref_1>", "siehe <ref_1>", "siehe <ref_1>", {}),
    ],
)
def test_placeholders_may_move_and_be_mangled(original, translation, expected, problems):
    assert restored(original, translation) == (expected, problems)


@pytest.mark.parametrize(
    ("placeholder", "translation", "expected", "problems"),
    [
        ("{label}{n}X", "NUMBER2X,number1x", "7,3", {"repaired": ["number1x"]}),
        ("{label}{n}X", "NUMBER1X NUMBER2X DATE1X", "3 7 DATE1X", {"unknown": ["DATE1X"]}),
        ("<{label}>", "a <NUMBER> <b> < number >", "a 3 <b> 7", {"repaired": ["< number >"]}),
        ("<{label}>", "<NUMBER>", "3", {"missing": ["<NUMBER>"]}),
        ("<{label}>", "<NUMBER> <NUMBER> <NUMBER>", "3 7 <NUMBER>", {"unknown": ["<NUMBER>"]}),
        ("{label}{n}X", "CDNNUMBER1X, NUMBER2Xs", "CDN3, 7s", {}),
        ("{label}{n}X", "NUMBER1X, the number 1 x-ray NUMBER2X", "3, the number 1 x-ray 7", {}),
        ("{label}{n}X", "renumber 1 x NUMBER2X", "renumber 1 x 7", {"missing": ["NUMBER1X"]}),
        ("[gone]", "[gone]+[gone]", "3+7", {}),
        ("none", "von 3 auf 7", "von 3 auf 7", {}),
    ],
)
def test_other_templates(placeholder, translation, expected, problems):
    assert restored("from 3 to 7", translation, placeholder) == (expected, problems)


def test_an_unnumbered_literal_keeps_its_position():
    assert restored("<NUMBER> is 5", "<NUMBER> ist <NUMBER>", "<{label}>") == ("<NUMBER> ist 5", {})


def test_a_restored_value_is_not_substituted_again():
    pipeline = ["regex label=A pattern=<B_.>", "regex label=B pattern=b"]
    assert restored("<B_2> <B_1> b", "<B_3> <A_2> <A_1>", pipeline=pipeline) == (
        "b <B_1> <B_2>",
        {},
    )


def test_labels_that_differ_only_in_case_do_not_share_a_number():
    pipeline = ["regex label=ORG pattern=Acme", "regex label=org pattern=Bolt"]
    assert restored("Acme Bolt", "< org _ 2 > < org _ 1 >", pipeline=pipeline)[0] == "Bolt Acme"


def test_very_many_placeholders_or_spaces():
    line, pipeline = " or ".join(map(str, range(20_000))), ["rules", "normalize"]
    write_lines("c.txt", [f"{line} <NUMBER{' ' * 200_000}"])
    record = Corpus("c.txt", [*pipeline, Lower()])[0]
    assert record.restore(f"{record.text}{' ' * 200_000}").strip() == f"{line} <number"


class Lower(Rewriter):
    def rewrite(self, text):
        return text.lower()


class Anywhere(Extractor):
    def extract(self, text):
        rng = random.Random(text)
        if not text:
            return
        for start in rng.choices(range(len(text)), k=rng.randrange(4)):
            end = min(len(text), start + rng.randint(1, 6))
            yield Span(start, end, rng.choice(["A", "a", "AA", "A_1", "Ö", "B-2"]))


@pytest.mark.parametrize("placeholder", [DEFAULT, "{label}{n}X", "<{label}>", "[gone]", "none"])
def test_restoring_preps_own_text_gives_the_original(placeholder):
    rng = random.Random(placeholder)
    pieces = [
        *"Aa1 <>_X\t\r\0\\é北😀\ufeff\u2028",
        "<A_1>",
        "< a _ 2 >",
        "<ö_1>",
        "A1X",
        "<A>",
        "[gone]",
    ]
    lines = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(3000)]
    Path("c.txt").write_bytes("".join(f"\ufeff{line}\r\n" for line in ["\ufeffa", *lines]).encode())
    corpus = Corpus("c.txt", [Anywhere()], placeholder=placeholder)
    corpus.run()
    masked = prep("stream", "c.txt").stdout_bytes
    result = prep("restore", "c.txt", "--strict", stdin=masked)
    assert result.stdout_bytes.decode().split("\n")[:-1] == [r.original for r in corpus]
    assert result.stderr == ""
    if placeholder == "{label}{n}X":
        return
    # With something added, it is not just recognised as prep's own.
    for record in corpus:
        line = record.restore(f"{record.text} !")
        assert (line, line.has_problems) == (f"{record.original} !", False)


def test_the_whole_loop_in_one_pipe_with_no_side_file_yet():
    write_lines("c.txt", sentences(40_000))
    command = shlex.join(PREP)
    script = f"{command} stream c.txt | cat | {command} restore c.txt --strict"
    output = subprocess.check_output(["bash", "-o", "pipefail", "-c", script], timeout=120)
    assert output == Path("c.txt").read_bytes()


def test_problems_are_counted_reported_and_fail_a_strict_run():
    write("c.txt", "1\n2\n3 4\n")
    write("m.txt", "<NUMBER_1>\r\n<number_1>\r\n<NUMBER_1> <NUMBER_1> <URL_1>")
    run("c.txt")
    result = prep("restore", "c.txt", "m.txt")
    assert result.stdout == "1\n2\n3 3 <URL_1>\n"
    assert "1 repaired, 1 missing, 1 repeated, 1 unknown" in result.stderr
    strict = prep("restore", "c.txt", "m.txt", "--strict", "--report", "r", "-o", "out", status=1)
    assert "m.txt:3" in strict.stderr
    assert not Path("out").exists()
    empty = dict.fromkeys(PROBLEMS, [])  # noqa: RUF024
    last = {"missing": ["<NUMBER_2>"], "repeated": ["<NUMBER_1>"], "unknown": ["<URL_1>"]}
    assert list(map(json.loads, Path("r").read_text().splitlines())) == [
        {"line": 2} | empty | {"repaired": ["<number_1>"]},
        {"line": 3} | empty | last,
    ]


def test_it_refuses_unequal_counts_a_missing_side_file_and_overwriting():
    write("c.txt", "1\n2\n")
    assert "has no side file" in prep("restore", "c.txt", stdin="a\nb\n", status=3).stderr
    run("c.txt")
    result = prep("restore", "c.txt", stdin="a\nb\nc\n", status=1)
    assert (result.stdout, "c.txt has 2, and <stdin> has 3" in result.stderr) == ("", True)
    prep("restore", "c.txt", "-o", "c.txt", stdin="a\nb\n", status=2)


def test_from_python():
    write("c.txt", "Pay  $5\nby 2031-07-09\n")
    corpus = Corpus("c.txt", ["rules", "normalize lower=true"])
    lines = list(corpus.restore(f"{record.text}!\n" for record in corpus))
    assert lines == ["pay $5!", "by 2031-07-09!"]
    assert [line.line for line in lines] == [1, 2]
    with pytest.raises(PrepError, match="line 2: <DATE_1> is missing"):
        list(corpus.restore(["<MONEY_1>", ""], strict=True))
    with pytest.raises(PrepError, match="line 1 to restore holds a newline"):
        corpus.restore(["a\nb"])
    write("c.txt", "Pay $6\nnow\n")
    assert list(corpus.restore(["<MONEY_1>", ""])) == ["$5", ""]
    assert len(corpus) == 2
    with pytest.raises(NotCachedError, match="rebuilt with other values"):
        corpus.restore(["<MONEY_1>", ""])
    assert list(corpus.restore(["<MONEY_1>", ""], force=True)) == ["$6", ""]


def test_an_undelimited_template_restores_where_entities_touch_words():
    write_lines("c.txt", [f"CDN${n} x{n}y A1X 7MONEY1X €{n}s" for n in range(50)])
    for record in Corpus("c.txt", placeholder="{label}{n}X"):
        line = record.restore(f"{record.text} !")
        assert (line, line.has_problems) == (f"{record.original} !", False)


@pytest.mark.parametrize("placeholder", [DEFAULT, "{label}{n}X", "<{label}>"])
@pytest.mark.parametrize("distinct", [1, 60_000])
def test_a_line_of_very_many_entities(placeholder, distinct):
    """It would take minutes if the work for each entity grew with their number."""
    original = "; ".join(str(n % distinct) for n in range(60_000))
    write_lines("c.txt", [original])
    record = Corpus("c.txt", "rules", placeholder=placeholder)[0]
    line = record.restore(f"{record.text}!")
    assert (line, line.has_problems) == (f"{original}!", False)


def test_too_few_lines_bring_up_the_selection():
    write("c.txt", "pay 5\npay 6\n")
    write("out.txt", "zahle <NUMBER_1>\n")
    run("c.txt")
    assert "such as --split" in prep("restore", "c.txt", "out.txt", status=1).stderr
