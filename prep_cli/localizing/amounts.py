"""Read a number, a sum of money or a percentage in one locale, and write it in another."""

import re
from collections import defaultdict
from decimal import Decimal, localcontext

from babel import Locale
from babel.numbers import format_decimal, get_decimal_symbol, get_group_symbol
from babel.units import format_unit

from preprocessors.builtins.rules.words import words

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
