"""Restore a line with its values written for another locale."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from prep_cli.masking.placeholders import NONE
from prep_cli.masking.restore import Restored, restore
from preprocessors.errors import UsageError, require_extra

_Entity = Mapping[str, Any]

_LABELS = ("NUMBER", "MONEY", "PERCENT", "DATE", "TIME")
_LONGEST = 100
"""No amount or date has more characters."""
_MARKS = dict.fromkeys(map(ord, "\u200e\u200f\u061c"))
_PLAIN = str.maketrans("\xa0\u2009\u202f’−％٪，．：", "   '-%%,.:") | _MARKS
_TO_WORDS = "to|and|or|through|bis|und|oder|à|au|et|ou|a|al|y|e|tot|till|до|по|и|から"
_TO = rf"\.? ?(?:[-–—~〜～至到]|{_TO_WORDS}) ?"
"""What joins the two ends of a range."""
_BARE = re.compile(r"[^\w\s]? ?\d{1,3}(?:[.,:]\d+)?")
"""The start of a range that takes its scale word, month or half of the day from the end."""
_VERSION_CUE = re.compile(r"(?i)(?:\b(?:v|versi\w+|верси\w+|release|section|chapter)\.?|§) ?$")
_NAME = re.compile(r"[\w,] \w*[A-Z]\w* $")
_UNREAD_SCALE = re.compile(
    r"(?i)[ \xa0\u202f-]?(?:[kmbt]|mm|[mbt]l?n|trn|[bm]io|mrd|(?:m|b|tr)ill?|cr|thou|grand"
    r"|(?:\w+illi(?:on|ard)|hundred|thousand|lakh|lac|crore)s?)\b(?![-'’])"
)
"""A scale after a sum that the extractor has left out. The currency must not move between them."""


class Localizer:
    """A converter of entities from one locale to another."""

    def __init__(self, locale: str, source_locale: str) -> None:
        require_extra("locale", "babel")
        from prep_cli.localizing.values import Amounts, Dates, parse_locale

        source = parse_locale("source locale", source_locale)
        target = parse_locale("locale", locale)
        self._amounts, self._dates = Amounts(source, target), Dates(source, target)
        self._convert = lru_cache(4096)(self._convert_value)

    def restore(
        self, text: str, entities: Sequence[_Entity], original: str, template: str
    ) -> Restored:
        """Restore `text` as if the original had had the converted values."""
        if template == NONE or not entities:
            return restore(text, entities, original, template)
        # Equal values share a placeholder, so they must be written alike.
        values: dict[str, str | None] = {}
        for index, entity in enumerate(entities):
            value = self._in_context(entities, index, original)
            if values.setdefault(entity["text"], value) != value:
                values[entity["text"]] = None
        line, position, moved = "", 0, []
        for entity in entities:
            line += original[position : entity["start"]]
            value, position = values[entity["text"]] or entity["text"], entity["end"]
            start, line = len(line), line + value
            moved.append({**entity, "start": start, "end": len(line), "text": value})
        restored = restore(text, moved, line + original[position:], template)
        final = str(restored)
        for old, new in values.items():
            if new and new != old and new.endswith("."):  # "2031 г." may end a sentence.
                final = re.sub(rf"(?<={re.escape(new)})\.(?!\.)", "", final)
            if new and old.endswith(".") and original.endswith(f" {old}") and final.endswith(new):
                final = final.removesuffix(".") + "."  # So may "7 a.m."
        localized = Restored(final)
        vars(localized).update(vars(restored))
        if left := [old for old, new in values.items() if new is None and old in final]:
            localized.unconverted = left
        return localized

    def _in_context(self, entities: Sequence[_Entity], index: int, original: str) -> str | None:
        """Convert an entity, unless what stands beside it puts its reading in doubt."""
        label, text, start, end = (entities[index][k] for k in ("label", "text", "start", "end"))
        before, after = original[max(start - 30, 0) : start], original[end : end + 30]
        may_be_version = label == "NUMBER" and re.fullmatch(r"\d+\.\d\d?", text)
        if label not in _LABELS or (may_be_version and _VERSION_CUE.search(before)):
            return str(text)
        previous = entities[index - 1] if index else None
        ends_range = bool(
            previous
            and _BARE.fullmatch(previous["text"])
            and re.fullmatch(_TO, original[previous["end"] : start])
        )
        value = self._convert(label, text, ends_range)
        is_doubtful = (
            (may_be_version and _NAME.search(before))  # with Python 3.11
            or re.search(r"\d(?:,|[万億亿만억] ?)$", before)  # 1.5,2.5 and 1億2000万
            or re.match(r",?\d", after)
            or any(c.lower() != c.upper() for c in before[-1:] + after[:1])  # $5T and MX$5
            or (label == "MONEY" and _UNREAD_SCALE.match(after))
            or (label == "DATE" and re.match(rf"{_TO}\d\d?(?![/.:]?\d| ?[h年月])", after))
            or (label in ("DATE", "TIME") and ends_range)  # 7-9 p.m. is not 7-21:00.
        )
        return None if is_doubtful and value != text else value

    def _convert_value(self, label: str, text: str, ends_range: bool) -> str | None:
        if len(text) > _LONGEST:
            return text if text.isdigit() else None
        plain = re.sub(r"\d", lambda digit: str(int(digit[0])), text.translate(_PLAIN))
        if label == "DATE":
            value = self._dates.convert_date(plain)
        elif label == "TIME":
            value = self._dates.convert_time(plain)
        else:
            value = self._amounts.convert(label, plain, shares_scale=ends_range)
        return value and value.translate(_MARKS)


@cache
def find_localizer(locale: str | None, source_locale: str | None) -> Localizer | None:
    """Return the converter for these options, if they ask for one. Raise if they are not valid."""
    if locale is None and source_locale is not None:
        raise UsageError("a source locale needs a locale", "Name the target too: --locale de.")
    if locale is None:
        return None
    return Localizer(locale, "en" if source_locale is None else source_locale)
