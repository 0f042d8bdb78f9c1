"""Read a number, a sum, a percentage, a date or a time in one locale, and write it in another."""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import date, time
from decimal import Decimal, localcontext

from babel import Locale, UnknownLocaleError
from babel.dates import format_date, format_time, tokenize_pattern
from babel.numbers import format_decimal, get_decimal_symbol, get_group_symbol
from babel.units import format_unit

from preprocessors.builtins.rules.words import words
from preprocessors.errors import UsageError

_SYMBOL = r"(?:[A-Z][A-Z.]{0,3} ?)?[$¢-¥฿₠-⃀＄￡￥]"
_AROUND = rf"(?:{_SYMBOL}|[A-Z]{{3}}|Rs\.?)#(?: [A-Z]{{3}}| dollars)?"
"""A currency before a number, with what may follow. Any other word might be an unknown scale."""
_FIGURE = r"\d+(?:[.,' ٫٬]\d+)*"
_AS_IT_IS = re.compile(r"-?(?:\d+|0\d[\d.]*|[\d ]+/\d+|\d*[¼-¾⅐-⅞]|\d+[e^][+-]?\d+)")
"""Bare digits, such as years and codes, and fractions and powers: the same in every locale."""
_VERSION = re.compile(r"\d+(?:\.\d+){2,}")
_ENGLISH_SCALES = {"lakh": 5, "mn": 6, "mln": 6, "crore": 7, "bn": 9, "bln": 9, "tn": 12, "tln": 12}
"""Those that CLDR lacks, with their powers of ten."""
_BORROWED_SCALES = {"m": 6, "b": 9, "bn": 9, "t": 12, "tn": 12}
"""English ones that appear in any language. In Turkish, $5B may thus be billions or thousands."""


def parse_locale(option: str, name: str) -> Locale:
    try:
        return Locale.parse(name.replace("-", "_"))
    except (UnknownLocaleError, ValueError):
        advice = "Give a language's code, with or without a region: de, pt-BR, zh-Hant."
        raise UsageError(f"there is no {option} {name!r}", advice) from None


class Amounts:
    """A converter of amounts. It keeps their exact values, and their currencies as written."""

    def __init__(self, source: Locale, target: Locale) -> None:
        self._target = target
        self._point, self._group = get_decimal_symbol(source), get_group_symbol(source)
        # Where the decimal sign is a comma, spaces are as common between groups as CLDR's sign.
        group = re.escape(self._group.replace("’", "'"))
        group = rf"[ {group}]" if self._point == "," else group
        whole = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
        if self._group == ",":
            whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # 12,50,000 in India
        self._figure = re.compile(rf"({whole})(?:{re.escape(self._point)}(\d+))?")
        self._target_scales = _scales(target, "long")
        self._powers = dict(_ENGLISH_SCALES) if source.language == "en" else {}
        for length in ("short", "long"):
            for power, forms in _scales(source, length).items():
                self._powers |= {_fold(form.replace("0", "")): power for form in forms.values()}
        scale = "|".join(map(re.escape, sorted(self._powers, key=len, reverse=True)))
        self._amount = re.compile(
            rf"(?P<sign>-?)(?P<head>\D*?) ?(?P<figures>{_FIGURE}(?:[-–]{_FIGURE})?)"
            rf"(?:[ -]?(?P<scale>(?i:{scale}))\.?(?= |$|{_SYMBOL}|(?<=[一-힣])))?(?P<tail>\D*)"
        )
        spelled = (format_unit(n, "concentr-percent", locale=source) for n in (1, 2, 5, 1.5))
        self._percent = {"%", "pct", *(re.sub(r"[\d.,\s]", "", _fold(text)) for text in spelled)}

    def convert(self, label: str, text: str, *, shares_scale: bool) -> str | None:
        """Return an amount as the target writes it, or None if its reading is uncertain.

        With `shares_scale`, its scale word may also be that of the amount before it.
        """
        if label == "NUMBER" and _AS_IT_IS.fullmatch(text):
            return text
        if not (match := self._amount.fullmatch(text)):
            return None
        sign, head, figures, scale, tail = match.groups("")
        if len(scale) == 1 and scale.isascii() and label != "MONEY":  # 4k, 401k
            return None
        if not words("scales").keys().isdisjoint(_fold(tail).split()):  # One that CLDR lacks here.
            return None
        power = self._powers.get(_fold(scale)) if scale else 0
        if _BORROWED_SCALES.get(_fold(scale), power) != power:
            return None
        with localcontext(prec=2 * len(text) + 20):  # So that nothing is rounded.
            number = None if power is None else self._number(figures, power, shares_scale)
        if number is None:
            return text if label == "NUMBER" and _VERSION.fullmatch(text) else None
        if label == "MONEY":
            written = self._money(head, number, tail)
        elif label == "PERCENT" and _fold(head + tail).replace(" ", "").strip("-") in self._percent:
            pattern = self._target.percent_formats[None]
            written = pattern.prefix[0] + number + pattern.suffix[0]
        else:
            written = number if label == "NUMBER" and not (head or tail) else None
        return written and sign + written

    def _number(self, figures: str, power: int, shares_scale: bool) -> str | None:
        """Write a figure, or the two of a range, times ten to a power."""
        figures = figures.replace("٫", self._point).replace("٬", self._group)
        values, grouped = [], False
        for figure in re.split("[-–]", figures):
            if not (match := self._figure.fullmatch(figure)):
                return None
            whole, fraction = match.groups("")
            values.append(Decimal(f"{re.sub('[^0-9]', '', whole)}.{fraction}"))
            grouped = grouped or not whole.isdigit()
        if power and power not in self._target_scales:  # 1.5 million is 150万.
            if shares_scale:
                return None
            magnitude = values[0].adjusted() + power
            nearest = max((p for p in self._target_scales if p <= magnitude), default=0)
            values = [value.scaleb(power - nearest).normalize() for value in values]
            power, grouped = nearest, not nearest
        written = "–".join(self._write(value, grouped) for value in values)
        if not power:
            return written
        forms, plural = self._target_scales[power], self._target.plural_form(values[-1])
        return forms.get(plural, forms["other"]).replace("0", written)

    def _write(self, value: Decimal, grouped: bool) -> str:
        # Babel would drop the last digit of 1.50, so it gets only the whole part.
        whole, _, fraction = f"{value:f}".partition(".")
        whole = format_decimal(whole, locale=self._target, group_separator=grouped)
        return whole + (fraction and get_decimal_symbol(self._target) + fraction)

    def _money(self, head: str, number: str, tail: str) -> str | None:
        """Put a currency's symbol on the target's side of the number. A word stays after it."""
        if not head and re.fullmatch(_SYMBOL, tail.strip()):
            head, tail = tail.strip(), ""
        if head and not re.fullmatch(_AROUND, f"{head}#{tail}"):
            return None
        if tail[:1].isalpha() and not number[-1].isdigit():
            tail = f" {tail}"
        if not head:
            return number + tail
        pattern = self._target.currency_formats["standard"]
        before, after = pattern.prefix[0], pattern.suffix[0]
        if before.endswith("¤") and not re.fullmatch(_SYMBOL, head):
            before += "\xa0"
        return f"{before}{number}{after}".replace("¤", head) + tail


def _scales(locale: Locale, length: str) -> dict[int, dict[str, str]]:
    """Return a locale's patterns, such as "0 Millionen", by power of ten and plural form."""
    scales: dict[int, dict[str, str]] = defaultdict(dict)
    formats = locale.compact_decimal_formats  # In some versions of Babel, zh has only "short".
    for plural, patterns in formats.get(length, formats["short"]).items():
        for magnitude, pattern in patterns.items():
            text = pattern.pattern.partition(";")[0].replace("'", "")
            if text.count("0") == 1 and text != "0":
                scales[len(magnitude) - 1][plural] = text
    return {power: forms for power, forms in scales.items() if "other" in forms}


def _fold(word: str) -> str:
    return " ".join(re.sub("[.\u200e\u200f]", "", word).lower().split())


_ISO = re.compile(r"\d{4}-?(?:\d\d|W)[\dTWZ:.,+_-]*|T\d.*|.*\dZ")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([./-] ?)(\d\d?)\2(\d{1,4})\.?")
_DATE_WORDS = "st nd rd th of the day er dem den del º года року roku r 号 , . - /"
"""What may stand in a date beside the words of CLDR's patterns, and adds nothing to it."""
_CLOCK = re.compile(
    r"(\D*)(\d\d?)(?:(?:[:.]| ?h ?| heures? )?(\d\d)(?::(\d\d))?|[時时点시] ?(\d\d?)[分분])?(\D*)"
)
_CLOCK_WORDS = {"", "oclock", "uhr", "uur", "h", "heure", "heures", "時", "时", "点", "시"}
_LATIN_HALVES = {"am": 0, "a": 0, "pm": 12, "p": 12}
_FRENCH_HALVES = {"dumatin": 0, "delaprèsmidi": 12, "dusoir": 12}
_ALL_CALENDARS = range(2000, 2028)
"""Years in which each day, 29 February too, falls on each weekday."""


class Dates:
    """A converter of dates and times. Its methods return None if a reading is uncertain."""

    def __init__(self, source: Locale, target: Locale) -> None:
        self._target = target
        self._words: dict[str, tuple[str, int] | None] = dict.fromkeys(_DATE_WORDS.split())
        """The field and value that each word of a date gives, if any."""
        for field, names in (("weekday", source.days), ("month", source.months)):
            for context in names.values():
                for number, name in (*context["abbreviated"].items(), *context["wide"].items()):
                    word = " ".join(name.lower().rstrip(".").split())
                    self._words[word] = self._words[f"({word})"] = field, number
        # These come last, as 日 is more often the mark of a day than Sunday.
        patterns = f"{source.date_formats['full']} {source.datetime_skeletons['yMMMM']}"
        for kind, literal in tokenize_pattern(patterns):
            if kind == "chars":
                self._words |= dict.fromkeys(str(literal).lower().replace(".", " ").split())
        if source.language == "en":
            self._words |= {"sept": ("month", 9), "tues": ("weekday", 1), "thurs": ("weekday", 3)}
        longest_first = sorted(self._words, key=len, reverse=True)
        self._token = re.compile("|".join([*map(re.escape, longest_first), r"\d+|\S"]))
        self._day_first = _is_day_first(source)
        self._has_day_after_year = _order(source.date_formats["long"]) == "ydM"  # As in Kazakh.
        periods = source.day_periods["format"]["abbreviated"]
        self._halves = {_letters(periods["am"]): 0, _letters(periods["pm"]): 12}
        self._halves |= _LATIN_HALVES | _FRENCH_HALVES

    def convert_date(self, text: str) -> str | None:
        if _ISO.fullmatch(text):
            return text
        fields = self._read_date(re.sub(r"(?<=\d) (?=[月월])", "", text.lower()))
        if not fields or "month" not in fields or not fields.keys() & {"day", "year"}:
            return None
        for year in [fields["year"]] if "year" in fields else _ALL_CALENDARS:
            with suppress(ValueError):  # There is no such day in that year.
                day = date(year, fields["month"], fields.get("day", 1))
                if fields.get("weekday") in (None, day.weekday() if "day" in fields else None):
                    return format_date(day, self._pattern(fields), self._target)
        return None

    def _read_date(self, text: str) -> dict[str, int] | None:
        found = []
        if numeric := _NUMERIC_DATE.search(text):
            if not (found := self._read_numeric(numeric[1], numeric[3], numeric[4])):
                return None
            text = text.replace(numeric[0], " ")
        for token in self._token.findall(text):
            if token in self._words:
                found += filter(None, [self._words[token]])
            elif re.fullmatch(r"\d\d?|(?:1\d|2[01])\d\d", token):
                found.append(("year" if len(token) == 4 else "day", int(token)))
            else:
                return None
        return dict(found) if len(dict(found)) == len(found) else None

    def _read_numeric(self, first: str, second: str, third: str) -> list[tuple[str, int]]:
        if len(first) == 4:
            if self._has_day_after_year and int(second) != int(third) <= 12:
                return []
            return [("year", int(first)), ("month", int(second)), ("day", int(third))]
        day, month = int(first), int(second)
        is_ambiguous = day != month and max(day, month) <= 12
        if len(third) != 4 or (is_ambiguous and self._day_first is None):
            return []
        if month > 12 or (is_ambiguous and not self._day_first):
            day, month = month, day
        return [("year", int(third)), ("month", month), ("day", day)]

    def _pattern(self, fields: dict[str, int]) -> str:
        """Return the target's pattern, or the name of its format, that has just these fields."""
        skeletons = self._target.datetime_skeletons
        if "day" not in fields:
            return str(skeletons["yMMMM"].pattern)
        if "year" in fields:
            return "full" if "weekday" in fields else "long"
        if "weekday" not in fields:
            return str(skeletons["MMMMd"].pattern)
        pattern = re.sub("M{3,}", "MMMM", skeletons.get("MMMMEd", skeletons["MMMEd"]).pattern)
        return re.sub("(?<![A-Za-z'])(?:E+|ccc+)", "EEEE", pattern)  # The weekday in full.

    def convert_time(self, text: str) -> str | None:
        # Every locale can read a bare 15:16, which may also be a duration, a score or a verse.
        if _ISO.fullmatch(text) or re.fullmatch(r"\d\d?(?::\d\d){1,2}", text):
            return text
        if not (match := _CLOCK.fullmatch(text.lower())):
            return None
        hour, minute, second = int(match[2]), int(match[3] or match[5] or 0), int(match[4] or 0)
        word = re.sub("^(?:heures?|h|[時时点시])|[時时点시]$", "", _letters(match[1] + match[6]))
        if word in self._halves and 1 <= hour <= (12 if word in _LATIN_HALVES else 11):
            hour = hour % 12 + self._halves[word]
        elif word not in _CLOCK_WORDS:
            return None
        elif 1 <= hour <= 12:  # 8 Uhr may be in the evening, so it must not become 8 AM.
            return f"{hour}:{minute:02}" + (f":{second:02}" if match[4] else "")
        if hour > 23 or max(minute, second) > 59:
            return None
        length = "medium" if match[4] else "short"
        return format_time(time(hour, minute, second), length, locale=self._target)


def _is_day_first(locale: Locale) -> bool | None:
    """Tell whether 3/4/2031 is in April, or return None if the locale does not settle it."""
    short, long = _order(locale.date_formats["short"]), _order(locale.date_formats["long"])
    if short == long == "Mdy" and str(locale) != "en":
        return False
    # 2031-04-03 says nothing of it. Spanish in the United States is written both ways.
    return True if short == "dMy" and long != "Mdy" and locale.territory != "US" else None


def _order(pattern: object) -> str:
    """Return the order of a pattern's year, month and day, as in "dMy"."""
    return "".join(dict.fromkeys(re.sub("'.*?'|[^yMd]", "", str(pattern))))


def _letters(text: str) -> str:
    return re.sub(r"[\s.']", "", text.lower())
