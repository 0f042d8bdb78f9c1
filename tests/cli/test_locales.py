"""`prep restore --locale`."""

import json
import random
import re
import sys
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from babel.dates import format_date
from babel.numbers import parse_decimal
from harness import prep, write, write_lines

from prep_cli import Corpus, Pipeline, PrepError
from prep_cli.localizing.localizer import find_localizer

pytestmark = pytest.mark.usefixtures("folder")


def plain(text):
    return re.sub("[\xa0\u202f]", " ", text)


def localized(line, locale, source=None, **options):
    """Return what becomes of a line if the model hands back its masked text."""
    write_lines("c.txt", [line])
    record = Corpus("c.txt", ["rules"], **options)[0]
    restored = record.restore(record.text, locale=locale, source_locale=source)
    return plain(restored), list(restored.unconverted)


def converted(label, text, locale, source):
    """Return what becomes of one entity, whichever extractor has found it."""
    entity = {"start": 0, "end": len(text), "label": label, "text": text, "placeholder": "<X>"}
    restored = find_localizer(locale, source).restore("<X>", [entity], text, "<X>")
    return None if restored.unconverted else plain(restored)


@pytest.mark.parametrize(
    ("line", "locale", "expected"),
    [
        ("3,000 or -1,250.50", "de", "3.000 or -1.250,50"),
        ("380,000 or 12,50,000", "hi", "3,80,000 or 12,50,000"),
        ("1 million, 1.5 million, 2bn", "de", "1 Million, 1,5 Millionen, 2 Milliarden"),
        ("1.5 million, 2 trillion", "fr", "1,5 million, 2 billions"),
        ("21 million, 3 million, 5 million", "ru", "21 миллион, 3 миллиона, 5 миллионов"),
        ("$1.5 million, £125m, 5 thousand", "zh", "$150万, £1.25亿, 5,000"),
        ("$5-10 million", "ja", "$500–1000万"),
        ("5 to 10 million", "de", "5 to 10 Millionen"),
        ("$2 billion", "es", "2 mil millones $"),
        ("US$ 9.90, EUR 5.5, 1,200 pounds", "de", "9,90 US$, 5,5 EUR, 1.200 pounds"),
        ("40 per cent, -2.5%", "tr", "%40, -%2,5"),
        ("Sunday, 30th September, or June 2018", "fr", "dimanche 30 septembre, or juin 2018"),
        ("Thursday, Feb. 29", "zh", "2月29日星期四"),
        ("on 3/14/2031 or 4/4/2031", "de", "on 14. März 2031 or 4. April 2031"),
        ("On May 5, 2031.", "ru", "On 5 мая 2031 г."),
        ("12 a.m., 12:30 pm or 7.55pm", "de", "00:00, 12:30 or 19:55"),
        ("It ends at 7 p.m.", "de", "It ends at 19:00."),
        ("at 8 o'clock", "ar", "at 8:00"),
        ("March 5 at 7 p.m. or so", "de", "5. März at 19:00 or so"),
    ],
)
def test_english_values_are_converted(line, locale, expected):
    assert localized(line, locale) == (expected, [])


@pytest.mark.parametrize(
    ("source", "label", "text", "expected"),
    [
        ("de", "MONEY", "1.250,50 €", "€1,250.50"),
        ("de", "NUMBER", "2 Billionen", "2 trillion"),
        ("de", "MONEY", "2,5 Mrd. Euro", "2.5 billion Euro"),
        ("de", "DATE", "3.4.2031", "April 3, 2031"),
        ("de", "TIME", "14.30 Uhr", "2:30 PM"),
        ("de", "TIME", "8 Uhr", "8:00"),
        ("de", "NUMBER", "1.5", None),
        ("de-CH", "NUMBER", "1’250.5", "1,250.5"),
        ("en-US", "DATE", "3/4/2031", "March 4, 2031"),
        ("en-GB", "DATE", "3/4/2031", "April 3, 2031"),
        ("en-US", "MONEY", "$5T", "$5 trillion"),
        ("sv", "DATE", "14/3/2031", "March 14, 2031"),
        ("sv", "DATE", "2031/3/4", "March 4, 2031"),
        ("kk", "DATE", "2031.03.04", None),
        ("tr", "MONEY", "$5B", None),
        ("sv", "MONEY", "$5tn", None),
        ("fr", "MONEY", "5 M€", "€5 million"),
        ("fr", "TIME", "7 h 30 du soir", "7:30 PM"),
        ("fr", "PERCENT", "12,5 pour cent", "12.5%"),
        ("es", "DATE", "14 de marzo del 2031", "March 14, 2031"),
        ("es", "NUMBER", "3 mil millones", "3 billion"),
        ("ru", "DATE", "14 марта 2031 года", "March 14, 2031"),
        ("ru", "NUMBER", "1,5 млн", "1.5 million"),
        ("tr", "PERCENT", "yüzde 40", "40%"),
        ("zh", "MONEY", "150万美元", "1.5 million 美元"),
        ("zh", "DATE", "2031 年 3 月 14 日", "March 14, 2031"),
        ("ja", "TIME", "午後3時30分", "3:30 PM"),
        ("ja", "TIME", "午後12時", None),
        ("ar", "NUMBER", "١٬٢٥٠٫٥", "1,250.5"),
        ("hi", "NUMBER", "2.5 करोड़", "25 million"),
        ("en", "DATE", "next Tuesday", None),
        ("en", "MONEY", "$5 hundred", None),
        ("en", "MONEY", "about $5", None),
        ("en", "PERCENT", "2.5 percentage points", None),
    ],
)
def test_the_source_locale_says_how_to_read(source, label, text, expected):
    assert converted(label, text, "en", source) == expected


@pytest.mark.parametrize(
    "line",
    [
        "In 2031, agent 007 had order 123456789012345678901234 and 2/3 of it",
        "version 2.6, 120.0.6099.109 and 078.05.1120",
        "192.0.2.1, +44 20 7946 0958, https://example.org/1,000.5",
        "2031-07-09T06:05:00Z, John 15:16",
    ],
)
def test_years_codes_and_addresses_stay(line):
    assert localized(line, "de") == localized(line, "ar") == (line, [])


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("on 3/4/2031 or on 3/14/31", ["3/4/2031", "3/14/31"]),
        ("Monday, March 14, 2031; February 30", ["Monday, March 14, 2031", "February 30"]),
        ("1,5 and 116 123 and 14. März", ["1,5", "116 123", "14. März"]),
        ("a 4k film with Python 3.11", ["4k", "3.11"]),
        ("version 2.6 weighs 2.6", ["2.6"]),
        ("at 1.5,2.5", ["1.5", "2.5"]),
        ("7:30 - 9:30 p.m. on March 5-7", ["9:30 p.m.", "March 5"]),
    ],
)
def test_what_is_uncertain_is_left_and_listed(line, left):
    assert localized(line, "de") == (line, left)


@pytest.mark.parametrize("source", ["sv", "en-CA", "fr-CA", "en-ZA", "zh", "hu", "es-US", "es-PR"])
def test_a_locale_that_does_not_settle_the_order_leaves_the_date(source):
    assert localized("on 3/4/2031", "de", source) == ("on 3/4/2031", ["3/4/2031"])


@pytest.mark.parametrize(
    "line",
    ["$5T", "$5MM", "$5trn", "$5 T", "$5 B", "$5 K", "$5 bil", "$5 millions", "$5 grand", "MX$5"],
)
def test_a_currency_does_not_move_into_what_was_not_read(line):
    restored, left = localized(line, "de")
    assert (restored, len(left)) == (line, 1)


def test_a_word_after_a_sum_is_not_its_scale():
    assert localized("a $5 T-shirt, $6 to go", "de") == ("a 5 $ T-shirt, 6 $ to go", [])


def test_a_scale_word_that_a_range_shares_is_not_rescaled():
    assert localized("from 5 to 10 million", "zh") == ("from 5 to 10 million", ["10 million"])


SCALES = {
    "en": {"thousand": 3, "million": 6, "billion": 9, "trillion": 12},
    "de": {"Tausend": 3, "Million": 6, "Milliarde": 9, "Billion": 12},
    "fr": {"mille": 3, "millier": 3, "million": 6, "milliard": 9, "billion": 12},
    "ru": {"тысяч": 3, "миллион": 6, "миллиард": 9, "триллион": 12},
    "zh": {"万亿": 12, "万": 4, "亿": 8},
    "ja": {"万": 4, "億": 8, "兆": 12, "京": 16},
    "ar": {"ألف": 3, "آلاف": 3, "مليون": 6, "ملايين": 6, "مليار": 9, "ترليون": 12},
    "hi": {"हज़ार": 3, "लाख": 5, "करोड़": 7, "अरब": 9, "खरब": 11},
}


def value_of(text, locale):
    figure = re.search(r"\d(?:[\d., ]*\d)?", text)[0].replace(" ", "")
    power = next((power for word, power in SCALES[locale].items() if word in text), 0)
    return Decimal(f"{'-' * ('-' in text)}{parse_decimal(figure, locale)}e{power}")


@pytest.mark.parametrize("locale", SCALES)
def test_no_value_or_currency_changes(locale):
    rng = random.Random(locale)
    for _ in range(300):
        whole = rng.choice(["{}", "{:,}"]).format(rng.randrange(10 ** rng.choice([1, 3, 7, 30])))
        fraction = rng.choice(["", "." + "".join(rng.choices("00123456789", k=rng.randint(1, 9)))])
        label, head, tail = rng.choice(
            [("NUMBER", "", ""), ("PERCENT", "", "%"), ("MONEY", "$", ""), ("MONEY", "", " pounds")]
        )
        scale = "" if label == "PERCENT" else rng.choice(["", *(f" {w}" for w in SCALES["en"])])
        text = f"{rng.choice(['', '-'])}{head}{whole}{fraction}{scale}{tail}"
        there = converted(label, text, locale, "en")
        back = converted(label, there, "en", locale)
        assert value_of(text, "en") == value_of(there, locale) == value_of(back, "en"), text
        assert head + tail in there
        if not scale:
            assert re.findall(r"\d", there) == re.findall(r"\d", text)


@pytest.mark.parametrize("locale", [*SCALES, "cs", "es", "he", "ko", "pl", "pt", "tr", "uk", "vi"])
def test_no_date_changes(locale):
    rng = random.Random(locale)
    for _ in range(50):
        day = date(1900, 1, 1) + timedelta(rng.randrange(70_000))
        pattern = rng.choice(["EEEE, MMMM d, y", "MMMM d, y", "EEEE, MMMM d", "MMMM d", "MMMM y"])
        text = format_date(day, pattern, "en")
        assert converted("DATE", converted("DATE", text, locale, "en"), "en", locale) == text


@pytest.mark.parametrize("placeholder", ["<{label}>", "{label}{n}X"])
def test_other_templates(placeholder):
    assert localized("1,000 or 2.5", "de", placeholder=placeholder) == ("1.000 or 2,5", [])


def test_what_is_left_is_reported_and_passes_strict():
    write_lines("c.txt", ["3,000 on 3/4/2031", "1.5 on 5/6/2031"])
    write_lines("m.txt", ["am <DATE_1> <NUMBER_1>", "<NUMBER_1> < date_1 >"])
    prep("run", "c.txt")
    result = prep("restore", "c.txt", "m.txt", "--locale", "de", "--strict", "--report", "r.jsonl")
    assert result.stdout == "am 3/4/2031 3.000\n1,5 5/6/2031\n"
    assert result.stderr.endswith("1 repaired, 0 missing, 0 repeated, 0 unknown, 2 unconverted\n")
    report = map(json.loads, Path("r.jsonl").read_text().splitlines())
    assert [line["unconverted"] for line in report] == [["3/4/2031"], ["5/6/2031"]]

    result = prep("restore", "c.txt", "m.txt", "--report", "r.jsonl")
    assert result.stdout == "am 3/4/2031 3,000\n1.5 5/6/2031\n"
    assert "unconverted" not in result.stderr + Path("r.jsonl").read_text()


def test_a_value_that_is_missing_is_not_also_unconverted():
    write_lines("c.txt", ["on 3/4/2031"])
    line = Corpus("c.txt")[0].restore("am", locale="de")
    assert (line.missing, line.unconverted) == (["<DATE_1>"], ())


def test_tables():
    write_lines("t.csv", ["price,body,note", '1.5,2.5 kg,"$1,000', 'or 3.5"', "2.5,-0.5%,-1.5"])
    prep("stream", "t.csv", "--field", "body", "--field", "note", "-o", "m.csv")
    assert plain(prep("restore", "t.csv", "m.csv", "--locale", "de").stdout) == (
        'price,body,note\n1.5,"2,5 kg","1.000 $\nor 3,5"\n2.5,"-0,5 %","-1,5"\n'
    )
    masked = prep("stream", "t.csv", "--to", "text").stdout
    result = prep("restore", "t.csv", "--to", "text", "--locale", "de", stdin=masked)
    assert plain(result.stdout) == "2,5 kg\n1.000 $\nor 3,5\n-0,5 %\n-1,5\n"


def test_flags_and_keywords_come_before_prep_toml():
    write("prep.toml", 'locale = "en"\nsource_locale = "de"\n')
    write_lines("c.txt", ["1.250,5"])
    prep("run", "c.txt")
    assert prep("restore", "c.txt", stdin="<NUMBER_1>\n").stdout == "1,250.5\n"
    assert (
        plain(prep("restore", "c.txt", "--locale", "fr", stdin="<NUMBER_1>\n").stdout)
        == "1 250,5\n"
    )
    corpus = Corpus("c.txt", config="prep.toml")
    assert list(corpus.restore(["<NUMBER_1>"])) == ["1,250.5"]
    assert next(corpus.restore(["<NUMBER_1>"], source_locale="en")).unconverted == ["1.250,5"]


@pytest.mark.parametrize(
    ("flags", "message", "advice"),
    [
        (["--locale", "german"], "there is no locale 'german'", "pt-BR"),
        (["--locale", ""], "there is no locale ''", "pt-BR"),
        (["--locale", "de", "--source-locale", "xx"], "there is no source locale 'xx'", "pt-BR"),
        (["--source-locale", "de"], "needs a locale", "--locale de"),
    ],
)
def test_bad_locales_are_refused_before_any_input(flags, message, advice):
    error = prep("restore", "absent.txt", *flags, status=2).stderr
    assert message in error
    assert advice in error


def test_a_missing_extra_gives_the_install_line(monkeypatch):
    find_localizer.cache_clear()
    monkeypatch.setitem(sys.modules, "babel", None)
    with pytest.raises(PrepError, match=r"pip install '\.\[locale\]'"):
        Corpus("absent.txt").restore([], locale="de")


@pytest.mark.parametrize(
    ("source_locale", "line"),
    [("pt", "2 mil milhões de euros"), ("es", "del 3 al 5 de marzo"), ("ja", "午後7時半")],
)
def test_what_is_read_only_in_part_is_left_and_reported(source_locale, line):
    record = Pipeline().mask(line)
    restored = record.restore(record.text, locale="en", source_locale=source_locale)
    assert (restored, bool(restored.unconverted)) == (line, True)
