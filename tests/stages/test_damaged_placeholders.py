"""Restoring placeholders that have lost a sign, or are split into subwords."""

import random

import pytest

from prep_cli import Pipeline
from prep_cli.masking.restore import PROBLEMS

DEFAULT = "<{label}_{n}>"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("PREP_KEY", "a key that is long enough")


def restored(original, output, placeholder=DEFAULT):
    line = Pipeline(placeholder=placeholder).mask(original).restore(output)
    return line, {name: getattr(line, name) for name in PROBLEMS if getattr(line, name)}


@pytest.mark.parametrize(
    "written",
    [
        "NUMBER_1>",
        "<NUMBER_1",
        "NUMBER_1",
        "NUMBER 1>",
        "number _ 1 >",
        "NUMBER_1&gt;",
        "<unk>NUMBER_1>",
        "<unk> NUMBER_1>",
        "[UNK] number _ 1 [UNK]",
        "⁇ NUMBER_1>",
        " ⁇ NUMBER_1>",
        "< N ##UM ##BE ##R _ 1 >",
        "<@@ NUM@@ BER_@@ 1>",
        "< ▁NUM BER _1 >",
        "<NUM BER_1>",
        r"<NUMBER\_1>",
    ],
)
def test_a_damaged_placeholder_is_repaired(written):
    expected = "Zahle 40 am Tag.", {"repaired": [written]}
    assert restored("Pay 40 a day.", f"Zahle {written} am Tag.") == expected


@pytest.mark.parametrize(
    "words",
    ["number 1", "NUMBER 1", "number-1", "number 1 > 0", "number_1", "MAX_NUMBER_1", "NUMBER_1st"],
)
def test_ordinary_words_stay(words):
    assert restored("Pay 40.", f"the {words}") == (f"the {words}", {"missing": ["<NUMBER_1>"]})


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("NUMBER_12> NUMBER_1>NUMBER_2>", "112 101102"),
        ("< NUMBER _ 1 ##2 >, <NUMBER_1 2>, NUMBER_1@@ 2", "112, 112, 112"),
        ("NUMBER_1 2 mal", "101 2 mal"),
        ("vonNUMBER_1>, 还有NUMBER_2天", "von101, 还有102天"),
        ("▁Zahle ▁ <unk> N UM BER _ 1 > ▁am", "▁Zahle ▁ 101 ▁am"),
    ],
)
def test_a_repair_takes_the_whole_placeholder_and_no_more(output, expected):
    assert restored(" or ".join(map(str, range(101, 113))), output)[0] == expected


def test_a_damaged_placeholder_that_the_line_lacks_is_unknown():
    problems = {"missing": ["<NUMBER_1>"], "unknown": ["NUMBER_7>"]}
    assert restored("Pay 40.", "Zahle NUMBER_7>.") == ("Zahle NUMBER_7>.", problems)


@pytest.mark.parametrize(
    ("literal", "written"),
    [
        ("NUMBER_1>", "NUMBER_1>"),
        ("NUMBER_1", "NUMBER_1>"),
        ("number_1", "▁number _1"),
        ("NUMBER_12", "▁NUM BER _1 2"),
        ("<PHONE_NUMBER_1>", "PHONE_NUMBER_1>"),
        ("ＮＵＭＢＥＲ_1", "NUMBER_1"),
    ],
)
def test_a_look_alike_in_the_source_stays_and_the_doubt_is_reported(literal, written):
    record = Pipeline("regex label=NUMBER pattern=[47]0").mask(f"{literal} is 40 or 70")
    assert record.text == f"{literal} is <NUMBER_1> or <NUMBER_2>"
    line = record.restore(f"{written} ist NUMBER_1> oder NUMBER_2>")
    assert (line, line.missing) == (f"{written} ist NUMBER_1> oder 70", ["<NUMBER_1>"])
    line = record.restore(f"{written} ist <NUMBER_1> oder <NUMBER_2>")
    assert (line, line.has_problems) == (f"{written} ist 40 oder 70", False)


DAMAGE = [
    lambda text: text.replace("<", ""),
    lambda text: text.replace("<", "<unk>"),
    lambda text: text.replace(">", ""),
    lambda text: text.replace("<", "").replace(">", ""),
    lambda text: text.replace("<", "").lower(),
    lambda text: text.replace("UM", "U ##M"),
]


@pytest.mark.parametrize("damage", DAMAGE)
def test_no_value_ever_replaces_the_sources_own_text(damage):
    rng, pipeline = random.Random(0), Pipeline("regex label=NUMBER pattern=§")
    pieces = ["<", ">", "NUMBER", "number", "NUMBER_1", "_", " ", "1", "2", "x", "<NUMBER_1>"]
    for _ in range(300):
        record = pipeline.mask("".join(rng.choices(pieces, k=rng.randrange(1, 6))) + "; §")
        own, placeholder = record.text.split("; ")
        line = record.restore(f"{damage(own)}; {placeholder}!")
        assert line == f"{damage(own)}; §!"


@pytest.mark.parametrize(
    ("placeholder", "output"),
    [
        ("<{label}>", "NUMBER>, <unk>NUMBER>, die number"),
        ("{label}{n}X", "N ##UM ##BE ##R ##1 ##X, NUM@@ BER@@ 2@@ X, die number"),
        ("{{{label}:{n}}}", "NUMBER:1, <unk>NUMBER:2<unk>, die number"),
        ("__{label}_{n}__", "NUM BER_1, NUMBER_2, die number"),
        ("[[{label} {n}]]", "NUMBER 1]], [ [ NUM BER 2 ] ], die number"),
    ],
)
def test_other_templates(placeholder, output):
    assert restored("3 or 7", output, placeholder)[0] == "3, 7, die number"


def test_a_damaged_pseudonym_is_repaired():
    record = Pipeline(placeholder="<{label}_{hash}>").mask("7")
    assert record.restore(f"{record.text[1:]}!") == "7!"
    assert record.restore(" ##".join(record.text)) == "7"


@pytest.mark.parametrize("filler", [" ", "<", "#", "⁇ ", "1 ", "NUMBER_", "NUMBER_1> "])
def test_a_long_run_of_near_misses(filler):
    """It would take minutes if a pattern went back over what it has read."""
    own = f"NUMBER_1 {filler * 20_000}"
    record = Pipeline("regex label=NUMBER pattern=§").mask(f"§ {own}")
    assert record.restore(f"{record.text}!") == f"§ {own}!"
