import random
import time
from unicodedata import normalize

import pytest
from harness import prep, texts, write_lines

from preprocessors.builtins.rewriters import Normalize

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("options", "line", "expected"),
    [
        (r'pattern="OPS-\d+"', "OPS-1, ops-2 and OPS-1", "<T_1>, ops-2 and <T_1>"),
        (r"pattern=ops-\d ignore_case=true", "OPS-1", "<T_1>"),
        (r'pattern="room (?P<entity>\d+)?"', "room 7 or room x", "room <T_1> or room x"),
        ("pattern=^b*", "abb", "abb"),
    ],
)
def test_regex(options, line, expected):
    write_lines("c.txt", [line])
    assert texts("c.txt", "-p", f"regex label=T {options}") == [expected]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("regex label=T pattern=(", "the pattern ( is not valid"),
        ("regex label=T pattern=(?a)(?u)x", "the pattern (?a)(?u)x is not valid"),
        pytest.param("regex label=T pattern=" + "(" * 2000, "is not valid", id="deeply nested"),
        ("where field=a pattern=a{99999999999}", "where: the pattern a{99999999999} is not valid"),
        ("regex label=1 pattern=a", "'1' cannot be a label"),
        ("regex pattern=a", "needs label="),
        ("normalize form=nfx", "one of NFC"),
    ],
)
def test_bad_options(spec, message):
    write_lines("c.txt", [""])
    assert message in prep("run", "c.txt", "-p", spec, status=2).stderr


@pytest.mark.parametrize(
    ("options", "line", "expected"),
    [
        ({}, "  Zoe\u0308\t\xa0said\u2028hi ", "Zoë said hi"),
        ({}, "soft\xadly\0 \u202eno\x1b\ufeff", "softly no"),
        ({}, "e\u200b\u0301", "é"),
        ({}, "👩\u200d🚀 می\u200cرود", "👩\u200d🚀 می\u200cرود"),
        ({}, "“It’s” „so“ «\u202foui\u202f» »ja« und »nein«", '"It\'s" "so" "oui" "ja" und "nein"'),
        ({"form": "NFKC", "lower": True}, "ﬁne™ Ａ", "finetm a"),
        ({"form": "NFD"}, "é", "e\u0301"),
        ({"whitespace": False}, " a\t\rb", " a\t b"),
        ({"quotes": False, "controls": False, "form": "none"}, "“\0e\u0301”", "“\0e\u0301”"),
    ],
)
def test_normalize(options, line, expected):
    assert Normalize(**options).rewrite(line) == expected


@pytest.mark.parametrize("form", ["NFC", "NFKC", "NFD", "NFKD"])
def test_normalize_puts_long_runs_of_marks_in_the_standard_form(form):
    rng = random.Random(0)
    characters = [*"\u0301\u0316\u0323\u0338\u0344\u0f73\u3099\uff9e" * 20, *"aệか=™¨\u0b3e\u0b47"]
    for _ in range(20):
        line = "".join(rng.choices(characters, k=1500))
        assert Normalize(form=form, whitespace=False).rewrite(line) == normalize(form, line)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0301\xad\u0316", "\u0f73", "\u0301\uff9e"])
def test_normalize_is_quick_on_endless_marks(marks):
    began = time.process_time()
    Normalize(form="NFKC", lower=True).rewrite("a" + marks * 60_000)
    assert time.process_time() - began < 2  # unsorted, they take over ten seconds


def test_normalize_reveals_no_address_that_invisible_characters_hid():
    write_lines("c.txt", ["post\xadmaster@exam\xadple.org"])
    assert texts("c.txt", "-p", "rules", "-p", "normalize") == ["<EMAIL_1>"]


def test_normalize_leaves_placeholders_alone_and_only_them():
    write_lines("c.txt", ["  PAY  $5\u0338 <B> ", ""])
    options = "-p", "normalize lower=true", "-p", "rules", "--placeholder"
    assert texts("c.txt", *options, "<{label}>") == ["pay <MONEY>\u0338 <b>", ""]
    assert texts("c.txt", *options, "“{label}  {n}”") == ["pay “MONEY  1”\u0338 <b>", ""]
    assert texts("c.txt", *options, "none") == ["pay $5\u0338 <b>", ""]
