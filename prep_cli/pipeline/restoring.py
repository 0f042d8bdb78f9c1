"""Put a line's entities back into what a model has made of its masked text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from html import escape
from typing import Any

from prep_cli.pipeline.placeholders import NONE, Template, loosely

PROBLEMS = ("repaired", "missing", "repeated", "unknown")

_Key = tuple[str, int]
"""What all spellings of a placeholder share: its label folded, and its number."""


class Restored(str):
    """A line with its entities put back, which also tells what was wrong with its placeholders."""

    line: int
    repaired: Sequence[str] = ()
    """Mangled placeholders that were recognised, as they were written."""
    missing: Sequence[str] = ()
    repeated: Sequence[str] = ()
    """Placeholders that came more often than in the masked text. Each was restored."""
    unknown: Sequence[str] = ()
    """What looks like a placeholder, and is neither this line's nor in its original. It stays."""

    @property
    def has_problems(self) -> bool:
        return bool(self.repaired or self.missing or self.repeated or self.unknown)


def restore(
    text: str, entities: Sequence[Mapping[str, Any]], original: str, template: str
) -> Restored:
    if _as_read(text) == _as_read(original if template == NONE else _mask(entities, original)):
        return Restored(original)
    if template == NONE or not (entities or _pattern(_template(template), ()).search(text)):
        return Restored(text)
    return _Line(entities, original, _template(template)).restore(text)


def _as_read(line: str) -> str:
    """A line that has been through a file has lost what looked like a BOM or half a CRLF."""
    return line.lstrip("\ufeff").rstrip("\r")


def _mask(entities: Sequence[Mapping[str, Any]], original: str) -> str:
    pieces = [gap + entity["placeholder"] for gap, entity in _gaps(entities, original) if entity]
    return "".join(pieces) + original[entities[-1]["end"] if entities else 0 :]


def _gaps(
    entities: Sequence[Mapping[str, Any]], original: str
) -> Iterator[tuple[str, Mapping[str, Any] | None]]:
    """Yield the text before each entity with that entity, and then the rest."""
    position = 0
    for entity in entities:
        yield original[position : entity["start"]], entity
        position = entity["end"]
    yield original[position:], None


class _Line:
    def __init__(
        self, entities: Sequence[Mapping[str, Any]], original: str, template: Template
    ) -> None:
        self._numbered = template.numbered
        self._pattern = _pattern(template, tuple(sorted({e["label"] for e in entities})))
        self._slots: dict[_Key, list[Mapping[str, Any] | None]] = defaultdict(list)
        """What each use of a placeholder stood for, in order. None is the line's own text."""
        for gap, entity in _gaps(entities, original):
            for literal in self._pattern.finditer(gap):
                self._slots[_key(literal)].append(None)
            if entity and (own := self._pattern.search(entity["placeholder"])):
                self._slots[_key(own)].append(entity)
        self._original = original
        self._uses: Counter[_Key] = Counter()
        self._restored: Counter[str] = Counter()
        self._problems: dict[str, list[str]] = defaultdict(list)

    def restore(self, text: str) -> Restored:
        # One pass, so that a value which looks like a placeholder is not substituted in its turn.
        restored = Restored(self._pattern.sub(self._replace, text))
        for key, slots in self._slots.items():
            unused = slots if self._numbered else slots[self._uses[key] :]
            lost = [entity["placeholder"] for entity in unused if entity]
            if self._numbered:
                lost = [each for each in dict.fromkeys(lost) if not self._restored[each]]
            self._problems["missing"] += lost
        vars(restored).update({name: found for name, found in self._problems.items() if found})
        return restored

    def _replace(self, match: re.Match[str]) -> str:
        key = _key(match)
        slots = self._slots.get(key, [])
        entities = [entity for entity in slots if entity]
        self._uses[key] += 1
        if not entities:
            if not slots:
                self._problems["unknown"].append(match[0])
            return match[0]
        choose = self._by_name if self._numbered else self._in_order
        if (entity := choose(match[0], key, entities)) is None:
            return match[0]
        if match[0] != entity["placeholder"]:
            self._problems["repaired"].append(match[0])
        return str(entity["text"])

    def _by_name(
        self, written: str, key: _Key, entities: list[Mapping[str, Any]]
    ) -> Mapping[str, Any] | None:
        exact = [entity for entity in entities if entity["placeholder"] == written]
        if not exact and None in self._slots[key] and written in self._original:
            return None
        placeholder = (exact or entities)[0]["placeholder"]
        self._restored[placeholder] += 1
        if self._restored[placeholder] > len(exact or entities):
            self._problems["repeated"].append(placeholder)
        return (exact or entities)[0]

    def _in_order(
        self, written: str, key: _Key, entities: list[Mapping[str, Any]]
    ) -> Mapping[str, Any] | None:
        if self._uses[key] <= len(self._slots[key]):
            return self._slots[key][self._uses[key] - 1]
        if any(entity["text"] != entities[0]["text"] for entity in entities):
            self._problems["unknown"].append(written)  # It could stand for any of them.
            return None
        self._problems["repeated"].append(entities[0]["placeholder"])
        return entities[0]


_template = cache(Template)


@lru_cache(4096)
def _pattern(template: Template, labels: tuple[str, ...]) -> re.Pattern[str]:
    """Match these labels' placeholders however mangled, and others where that is no accident."""
    other = "(?-i:[A-Z][A-Z_]{1,63}?)"
    if template.numbered and not re.match(r"[\w\s{]", template.text):
        other = r"[^\W\d_]{1,64}(?: *[_-] *[^\W\d_]{1,64}){0,4}"
    own = map(loosely, sorted(labels, key=len, reverse=True))
    return re.compile(template.pattern("|".join([*own, other]), _escapable, " *"), re.IGNORECASE)


def _escapable(text: str) -> str:
    """Allow for Moses, which writes < as &lt;, and for Chinese and Japanese, which write ＜."""

    def spellings(part: str) -> str:
        if part.isalnum() or not part.isascii():
            return loosely(part)
        forms = {part, escape(part), f"&#{ord(part)};", chr(ord(part) + 0xFEE0)}
        return f"(?:{'|'.join(map(re.escape, sorted(forms, key=len, reverse=True)))})"

    return " *".join(map(spellings, re.findall(r"[^\W_]+|\S", text))) or re.escape(text)


def _key(match: re.Match[str]) -> _Key:
    fields = match.groupdict()
    return fields.get("label", "").replace(" ", "").casefold(), int(fields.get("n", 0))
