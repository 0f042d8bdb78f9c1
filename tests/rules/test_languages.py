"""Dates, times, amounts and phone numbers in the other languages, and their alignment."""

import json
import re
import unicodedata

import pytest
from harness import prep, write_lines

from preprocessors.builtins.rules import Rules
from preprocessors.builtins.rules.languages import LANGUAGES, collect_words
from preprocessors.builtins.rules.words import words

TRANSLATIONS = {
    "⟦DATE March 14, 2031⟧": """
        Empieza el ⟦DATE 14 de marzo del 2031⟧ | ⟦DATE 14 марта 2031⟧ г. | ⟦DATE 14. března 2031⟧
        ב-⟦DATE 14 במרץ 2031⟧ | ⟦DATE 14 مارس/آذار 2031⟧ | ⟦DATE 14 मार्च 2031⟧ को
        ⟦DATE 14 Mart 2031⟧'de | ngày ⟦DATE 14 tháng 3 năm 2031⟧ | ⟦DATE 2031년 3월 14일⟧
        ⟦DATE sexta-feira, 14 de março de 2031⟧
    """,
    "⟦DATE July 2031⟧": "w ⟦DATE lipcu 2031⟧ r. | в ⟦DATE июле 2031⟧ | ⟦DATE ביולי 2031⟧",
    "⟦MONEY $2.5 billion⟧": """
        ⟦MONEY 2,5 млрд. долл⟧. | ⟦MONEY 2,5 mil millones de dólares⟧ | ⟦MONEY 25억 달러⟧
        ⟦MONEY 2,5 miliardi di dollari⟧ | ⟦MONEY 2,5 milyar dolarlık⟧ | ⟦MONEY 2,5 tỷ USD⟧
        ⟦MONEY 2.5 مليار دولار أمريكي⟧ | ⟦MONEY 2.5 अरब डॉलर⟧ | ⟦MONEY 2,5 miljard dollar⟧
    """,
    "⟦MONEY $3 million⟧": "⟦MONEY 3 ملايين دولار⟧",
    "⟦MONEY $35,000⟧": "⟦MONEY 35 mil dólares⟧ | ⟦MONEY 3万5千ドル⟧ | ⟦MONEY 3만 5천 달러⟧",
    "⟦TIME 7:30 p.m.⟧ or ⟦TIME 7 p.m.⟧": """
        ⟦TIME 午後7時⟧か⟦TIME 午後7時半⟧ | kl. ⟦TIME 19.30⟧ eller kl. ⟦TIME 19.00⟧
    """,
    "⟦MONEY £125m⟧": "⟦MONEY 1億2500万ポンド⟧ | ⟦MONEY 1.25 亿英镑⟧ | ⟦MONEY 125 mln funtów⟧",
    "⟦NUMBER 20 million⟧": "⟦NUMBER 20 миллионам⟧ | ⟦NUMBER 2 करोड़⟧ | ⟦NUMBER 2천만⟧ 명",
    "⟦PERCENT 20%⟧": """
        ב-⟦PERCENT 20%⟧ | ⟦PERCENT %20⟧'si | ⟦PERCENT yüzde 20⟧ | ⟦PERCENT 20 por ciento⟧
        ⟦PERCENT 20-процентном⟧ | ⟦PERCENT 20 في المائة⟧ | ⟦PERCENT 20パーセント⟧
    """,
    "⟦PERCENT 1.5 per cent⟧": "artış ⟦PERCENT %1,5⟧ oldu",
    "⟦TIME 7 p.m.⟧, not ⟦TIME 7 a.m.⟧": """
        не ⟦TIME 7 утра⟧, а ⟦TIME 7 часов вечера⟧ | ⟦TIME 午前7時⟧ではなく⟦TIME 午後7時⟧
        ⟦TIME 19.00 uur⟧, niet ⟦TIME 7 uur 's ochtends⟧
    """,
    "tel. ⟦PHONE 79460958⟧": """
        тел. ⟦PHONE 79460958⟧ | llame al ⟦PHONE 79460958⟧ | 전화번호: ⟦PHONE 79460958⟧
        هاتف: ⟦PHONE 79460958⟧
    """,
}
PAIRS = [
    (english, other.strip())
    for english, others in TRANSLATIONS.items()
    for other in re.split("[|\n]", others.strip())
]


def plain(marked):
    return re.sub("⟦[A-Z]+ |⟧", "", marked)


def marked(text):
    for span in reversed(Rules().extract(text)):
        text = f"{text[: span.start]}⟦{span.label} {text[span.start : span.end]}⟧{text[span.end :]}"
    return text


def stream_pairs(pairs, as_fields=False):
    if as_fields:
        write_lines("c.tsv", map("\t".join, pairs))
        sources = "c.tsv", "--field", "1", "--field", "2"
    else:
        sources = "first", "second"
        for name, side in zip(sources, zip(*pairs, strict=True), strict=True):
            write_lines(name, side)
    output = prep("stream", *sources, "--aligned", "--to", "jsonl").stdout
    return list(map(json.loads, output.splitlines()))


@pytest.mark.parametrize("expected", [other for _, other in PAIRS])
def test_entities(expected):
    assert marked(plain(expected)) == expected


@pytest.mark.parametrize("form", [str.upper, lambda text: unicodedata.normalize("NFD", text)])
def test_case_and_decomposed_accents_do_not_matter(form):
    assert marked(form("14 de março")) == f"⟦DATE {form('14 de março')}⟧"
    assert marked(form("5 млн")) == f"⟦NUMBER {form('5 млн')}⟧"


@pytest.mark.parametrize(
    "text",
    [
        "5 маяков",
        "2 дня",
        "5 yeni ev",
        "40 mil uzakta",
        "5 library books",
        "3 m",
        "제5조",
        "5 英里",
    ],
)
def test_other_words_are_left_outside(text):
    assert marked(text) == re.sub(r"\d+", r"⟦NUMBER \g<0>⟧", text)


@pytest.mark.usefixtures("folder")
def test_translations_get_the_same_placeholders():
    pairs = [(plain(english), plain(other)) for english, other in PAIRS]
    found = stream_pairs(pairs)
    assert [pair for pair, row in zip(pairs, found, strict=True) if row["mismatched"]] == []
    (times,) = (
        row["records"][1]["text"] for row in found if "утра" in row["records"][1]["original"]
    )
    assert times == "не <TIME_2>, а <TIME_1>"


@pytest.mark.usefixtures("folder")
def test_other_values_do_not():
    pairs = [("$2 million", "2 млрд долларов"), ("$2 million", "2 млн евро"), ("20", "20 juta")]
    pairs += [("$5 million", "5 mil dólares"), ("March 5", "3. Mai"), ("March 5", "20 de julio")]
    assert all(row["mismatched"] for row in stream_pairs(pairs))


@pytest.mark.parametrize("as_fields", [False, True])
@pytest.mark.usefixtures("folder", "small_blocks")
def test_digits_that_the_first_side_leaves_readable_stay_so(as_fields):
    pairs = [(f"2 goals by the {n}th minute", f"2 goles en el minuto {n}") for n in range(4, 99)]
    pairs += [("5 won on the 5th", "5 ganaron el 5"), ("no number", "minuto 89")]
    assert [row["records"][1]["text"] for row in stream_pairs(pairs, as_fields)] == [
        *(f"<NUMBER_1> goles en el minuto {n}" for n in range(4, 99)),
        "<NUMBER_1> ganaron el <NUMBER_1>",
        "minuto <NUMBER_1>",
    ]


def test_another_language_is_one_line(monkeypatch):
    assert "toukokuuta" not in words("months")
    finnish = [*LANGUAGES[:1], LANGUAGES[0]._replace(locale="fi")]
    monkeypatch.setattr("preprocessors.builtins.rules.languages.LANGUAGES", finnish)
    found = collect_words()
    assert (found["months"]["toukokuuta"], found["scales"]["miljoonaa"]) == (5, 6)
