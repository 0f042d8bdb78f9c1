"""The languages of `rules`, and their words from CLDR.

`python -m preprocessors.builtins.rules.languages` needs Babel, and saves the words in `words.json`,
so that nothing else does. To add a language, add it to `LANGUAGES`, run that, and rebuild the table
as `patterns` says.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from babel import Locale, numbers, units

from preprocessors.builtins.rules.words import WORDS_FILE
from preprocessors.helpers.alphabet import is_unspaced

Word = tuple[str, str, Any]
"""A key of `words.json`, a word, and the month, power of ten or currency that it stands for."""


class CldrLanguage(NamedTuple):
    """A CLDR locale, and what CLDR lacks of it. In a list of words, an underscore is a space."""

    locale: str
    currency: str = ""
    """Its own, which the other languages need not name."""
    phone_cues: str = ""
    more: str = ""
    """Words in common use, each with its meaning: a power of ten, a currency, `%` or `M1`."""
    locative: str = ""
    """The endings of a month in "in July 2031", or `-`. With either, other words inflect too."""


LANGUAGES = [
    CldrLanguage("en"),
    CldrLanguage("de", more="maerz=M3 jänner=M1"),
    CldrLanguage("fr"),
    CldrLanguage("es", "MXN", "teléfono tfno móvil celular llame llama", "setiembre=M9"),
    CldrLanguage("ar", "", "هاتف الهاتف جوال اتصل", "في_المائة=% في_المئة=% بالمئة=%", "-"),
    CldrLanguage("ar_SY"),
    CldrLanguage("cs", "CZK", "volejte mobil", "koruny=CZK", "u i"),
    CldrLanguage(
        "he", "ILS", "טלפון נייד", 'ליש"ט=GBP שטרלינג=GBP פאונד=GBP יורו=EUR ש"ח=ILS מיליוני=6', "-"
    ),
    CldrLanguage(
        "hi", "INR", "फोन मोबाइल", "मिलियन=6 बिलियन=9 हजार=3 रुपये=INR फरवरी=M2 अक्तूबर=M10 फीसदी=%"
    ),
    CldrLanguage("id", "IDR", "telepon telp hubungi", "poundsterling=GBP"),
    CldrLanguage("it", "", "telefono cellulare chiama", "per_cento=%"),
    CldrLanguage("ja", "JPY", "携帯 電話番号", "ポンド=GBP ドル=USD"),
    CldrLanguage("ko", "KRW", "전화 전화번호", "퍼센트=%"),
    CldrLanguage("nl", "", "telefoon bel"),
    CldrLanguage("pl", "PLN", "zadzwoń komórka", "proc=% lutym=M2", "u"),
    CldrLanguage("pt", "BRL", "telefone telemóvel ligue", "mil_milhões=9"),
    CldrLanguage("ru", "RUB", "тел телефон телефону звоните", "долл=USD руб=RUB", "е"),
    CldrLanguage("sv", "SEK", "tfn mobil", "procents=% pund=GBP"),
    CldrLanguage("tr", "TRY", "telefonu arayın", "tl=TRY avro=EUR sterlin=GBP", "-"),
    CldrLanguage("uk", "UAH", "тел телефон телефоном", "дол=USD грн=UAH лютому=M2", "і"),
    CldrLanguage("vi", "VND", "điện_thoại sđt", "phần_trăm=% đồng=VND"),
    CldrLanguage("zh", "CNY", "电话号码 手机号", "元=CNY"),
]

IN_EVERY_FORM = ("en", "de", "fr")
"""The languages whose months count in abbreviations, and in forms such as 09-Mar-31.

The others' count in prose only, as each use of a list adds its letters to the table's states.
"""

NAMESAKES = {"USD": "CAD", "GBP": "FKP", "CHF": "XOF", "INR": "PKR", "RUB": "BYN"}
"""The word that these pairs of currencies share is the unit: dollars, of US dollars."""
CURRENCIES = (*NAMESAKES, "EUR", "JPY", "CNY")

AMBIGUOUS = """
    bil bio tri mil mil_m дня sore real livre livres frank franco franchi jen jena juan juana
    yeni tệ 조 nam türk çin česká české चीनी 일본 중국 中国人民元 俄罗斯卢布 印度卢比 瑞士法郎
"""
"""What CLDR gives that is more often another word, or too rare for the letters that it needs."""

_COUNTS = (1, 2, 5, 11, 21, 100, 1.5)
"""Numbers that between them take every plural form."""


def collect_words() -> dict[str, dict[str, Any]]:
    """Return the words of each kind. Of two meanings, that of the earlier language counts."""
    words: dict[str, dict[str, Any]] = {}
    for language in LANGUAGES:
        locale = Locale.parse(language.locale)
        found = [
            *_date_words(locale, language.locative),
            *_time_words(locale),
            *_scale_words(locale),
            *_percent_words(locale),
            *_currency_words(locale, language.currency),
            *_listed_words(language),
        ]
        for kind, written, meaning in found:
            if (word := _tidy(written)) and word.replace(" ", "_") not in AMBIGUOUS.split():
                if kind in ("currencies", "percent") and is_unspaced(word[-1]):
                    kind = f"unspaced_{kind}"
                words.setdefault(kind, {}).setdefault(word, meaning)
                if language.locative and _takes_endings(word):
                    words.setdefault("inflected", {})[word] = None
    return {kind: dict(sorted(words[kind].items())) for kind in sorted(words)}


def _date_words(locale: Locale, locative: str) -> Iterator[Word]:
    pattern = locale.date_formats["long"].pattern
    if pattern.startswith("y"):  # 2031年3月14日 is a pattern of its own.
        return
    for month, name in locale.months["format"]["wide"].items():
        inflected = (name[:-1] + ending for ending in locative.strip("-").split())
        for form in name, locale.months["stand-alone"]["wide"][month], *inflected:
            yield "months", form, month
        if pattern.startswith("M"):
            yield "months_before_day", name, month
        if locale.language in IN_EVERY_FORM:
            short = locale.months["format"]["abbreviated"][month]
            yield "main_months" if short == name else "short_months", short, month
            yield "main_months", name, month
    for name in locale.days["format"]["wide"].values():
        yield "main_weekdays" if locale.language in IN_EVERY_FORM else "weekdays", name, None


def _time_words(locale: Locale) -> Iterator[Word]:
    names = locale.day_periods["format"]
    periods = {**names["abbreviated"], **names["wide"]}
    is_first = locale.datetime_skeletons["Bh"].pattern.startswith("B")
    hours = {"morning1": 0, "morning2": 0, "afternoon1": 12, "evening1": 12}
    if locale.language in ("ja", "ko", "zh"):
        hours = {"am": 0, "pm": 12}
    for period in periods.keys() & hours if locale.language != "en" else ():
        yield "periods_first" if is_first else "periods", periods[period], hours[period]


def _scale_words(locale: Locale) -> Iterator[Word]:
    for count in _COUNTS:
        for power in range(3, 13):
            for length in "long", "short":
                text = numbers.format_compact_decimal(
                    round(count * 10**power), format_type=length, locale=locale, fraction_digits=1
                )
                figure, word = re.findall(r"\d[\d.,]*|$", text)[0], re.sub(r".*\d", "", text)
                is_letter = _tidy(word).isascii() and len(_tidy(word)) < 3  # As in 5 M.
                if figure.replace(",", ".") == str(count) and not is_letter:
                    yield "scales", word, power


def _percent_words(locale: Locale) -> Iterator[Word]:
    for count in _COUNTS:
        text = units.format_unit(count, "concentr-percent", "long", locale=locale)
        yield "percent", re.sub(r".*\d", "", text), None
        yield "percent_first", re.sub(r"\d.*", "", text) if re.search(r"\d", text) else "", None


def _currency_words(locale: Locale, own: str) -> Iterator[Word]:
    def names(code: str) -> list[str]:
        return [_tidy(numbers.get_currency_name(code, count, locale)) for count in _COUNTS]

    for code in filter(None, (*CURRENCIES, own)):
        for name in names(code):
            unit = min(name.split(), key=len)
            if code in NAMESAKES:
                shared = " ".join(names(NAMESAKES[code])).replace("-", " ").split()
                unit = " ".join(word for word in name.split() if word in shared)
            yield "currencies", unit, code
            if " " not in name or code in ("USD", "GBP"):
                yield "currencies", name, code
    if own:
        yield "currencies", numbers.get_currency_symbol(own, locale), own


def _listed_words(language: CldrLanguage) -> Iterator[Word]:
    for cue in language.phone_cues.split():
        yield "phone_cues", cue, None
    for word, meaning in (pair.split("=") for pair in language.more.split()):
        if meaning.isdigit():
            yield "scales", word, int(meaning)
        elif meaning[1:].isdigit():
            yield "months", word, int(meaning[1:])
        else:
            yield ("percent", word, None) if meaning == "%" else ("currencies", word, meaning)


def _takes_endings(word: str) -> bool:
    """Tell a stem from an abbreviation, and from a form such as libra, which starts library."""
    return len(word) > 4 and word[-1] not in "aeo" if word.isascii() else len(word) > 3


def _tidy(text: str) -> str:
    """Return a word in lower case, without dots at its ends or an Arabic case ending."""
    text = re.sub("\u064b.*|[\u200e\u200f]", "", text).replace("İ", "i").lower()
    text = " ".join(text.replace("’", "'").replace("_", " ").split()).strip(".")
    return text if re.match(r"[^\W\d]|'", text) and not re.search("[$॰()]", text) else ""


if __name__ == "__main__":
    text = json.dumps(collect_words(), ensure_ascii=False, separators=(",", ":"))
    WORDS_FILE.write_text(text.replace("},", "},\n") + "\n", "utf-8")
