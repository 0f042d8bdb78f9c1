"""Put a line's entities back into what a model has made of its masked text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any
from unicodedata import normalize

from prep_cli.masking.placeholders import (
    FAKE,
    NONE,
    TOKENIZER_MARK,
    Template,
    loosely,
    normalize_value,
    template_of,
)

PROBLEMS = ("repaired", "missing", "repeated", "unknown")

_Entity = Mapping[str, Any]
_Key = tuple[str, int]
"""What all spellings of a placeholder share: its label folded, and its number."""


class Restored(str):
    """A line with its entities put back, which also tells what was wrong with its placeholders."""

    line: int
    source: str | None = None
    repaired: Sequence[str] = ()
    """Mangled placeholders that were recognised, as they were written."""
    missing: Sequence[str] = ()
    repeated: Sequence[str] = ()
    """Placeholders that came more often than in the masked text. Each was restored."""
    unknown: Sequence[str] = ()
    """What looks like a placeholder, and is neither this line's nor in its original. It stays."""
    ambiguous: Sequence[str] = ()
    """Those of the `unknown` that are a pseudonym of several values."""
    unconverted: Sequence[str] = ()
    """With a locale, the values that could not be read with certainty. They stay as they were."""

    @property
    def has_problems(self) -> bool:
        return bool(
            self.repaired or self.missing or self.repeated or self.unknown or self.unconverted
        )


def restore(text: str, entities: Sequence[_Entity], original: str, template: str) -> Restored:
    if template == NONE:
        return Restored(original if _as_read(text) == _as_read(original) else text)
    masked = [gap + (one["placeholder"] if one else "") for gap, one in _gaps(entities, original)]
    if _as_read(text) == _as_read("".join(masked)):
        return Restored(original)
    if not (entities or mangled_pattern(template_of(template), ()).search(text)):
        return Restored(text)
    return _Line(entities, original, template_of(template)).restore(text)


def _as_read(line: str) -> str:
    """Return a line as a file gives it back: without what looks like a BOM or half a CRLF."""
    return line.lstrip("\ufeff").rstrip("\r")


def _gaps(entities: Sequence[_Entity], original: str) -> Iterator[tuple[str, _Entity | None]]:
    """Yield the text before each entity with that entity, and then the rest."""
    position = 0
    for entity in entities:
        yield original[position : entity["start"]], entity
        position = entity["end"]
    yield original[position:], None


class _Line:
    """The placeholders of one line, and the problems found while restoring it."""

    def __init__(self, entities: Sequence[_Entity], original: str, template: Template) -> None:
        self._template = template
        self._keys = {
            name: template.key_of(name, label)
            for name, label in {(entity["placeholder"], entity["label"]) for entity in entities}
        }
        labels = tuple(sorted({entity["label"] for entity in entities}))
        self._exact, self._mangled = _exact(template, labels), mangled_pattern(template, labels)
        self._damaged = damaged_pattern(template, labels) if template.labelled and labels else None
        self._own_text = [gap for gap, _ in _gaps(entities, original)]
        if template.text == FAKE:  # Stand-ins have no common shape, so only this line's are known.
            self._keys = {name: (name, 0) for name in self._keys}
            self._exact = _any_of(self._keys)
        self._slots: dict[_Key, list[_Entity | None]] = defaultdict(list)
        """What each use of a placeholder stood for, in order. None is the line's own text."""
        for gap, entity in _gaps(entities, original):
            for _, key in self._cut(gap):
                if key:
                    self._slots[key].append(None)
            if entity:
                self._slots[self._keys[entity["placeholder"]]].append(entity)
        self._distinct = {
            key: list({entity["text"]: entity for entity in slots if entity}.values())
            for key, slots in self._slots.items()
        }
        """The entities that a placeholder stood for, one for each text."""
        self._uses: Counter[_Key] = Counter()
        self._problems: dict[str, list[str]] = defaultdict(list)

    def restore(self, text: str) -> Restored:
        # One pass, so that a value which looks like a placeholder is not substituted again.
        pieces = [
            part
            for piece, key in self._cut(text)
            for part in ([(piece, key)] if key else self._cut_damaged(piece))
        ]
        if self._template.numbered and not self._template.delimited:
            # Where the placeholder itself has come through, "number 1 x" is only words.
            intact = {key for piece, key in pieces if piece in self._keys}
            pieces = [(p, k if p in self._keys or k not in intact else None) for p, k in pieces]
        restored = Restored("".join(self._value(p, key) if key else p for p, key in pieces))
        for key, slots in self._slots.items():
            unused = slots[self._uses[key] :]
            if self._template.numbered or self._template.keyed:  # It stands for one value.
                unused = [] if self._uses[key] else [next(filter(None, slots), None)]
            self._problems["missing"] += [entity["placeholder"] for entity in unused if entity]
        vars(restored).update({name: found for name, found in self._problems.items() if found})
        return restored

    def _cut(self, text: str) -> Iterator[tuple[str, _Key | None]]:
        """Yield the pieces of a text, each placeholder with its key. Exact ones are found first."""
        done = position = 0
        while match := self._exact.search(text, position):
            position = match.start() + 1
            if key := self._keys.get(match[0]):
                yield from self._cut_mangled(text[done : match.start()])
                yield match[0], key
                done = position = match.end()
        yield from self._cut_mangled(text[done:])

    def _cut_mangled(self, text: str) -> Iterator[tuple[str, _Key | None]]:
        done = 0
        for match in self._mangled.finditer(text):
            yield from ((text[done : match.start()], None), (match[0], self._template.parse(match)))
            done = match.end()
        yield text[done:], None

    def _cut_damaged(self, text: str) -> Iterator[tuple[str, _Key | None]]:
        """Yield the pieces of a text without whole placeholders, each damaged one with its key."""
        done = 0
        for match in self._damaged.finditer(text) if self._damaged else ():
            key = self._template.parse(match)
            if _is_placeholder(match) and key not in self._look_alikes:
                yield from ((text[done : match.start()], None), (match[0], key))
                done = match.end()
        yield text[done:], None

    @cached_property
    def _look_alikes(self) -> set[_Key]:
        """The placeholders that the line's own text could pass for, once that is damaged too.

        Numbering does not avoid these, so their damaged forms are left and count as missing.
        """
        found = set()
        text, position = normalize("NFKC", "\n".join(self._own_text)), 0
        while self._damaged and (match := self._damaged.search(text, position)):
            position = match.start() + 1
            if _count_clues(match):
                label, n = self._template.parse(match)
                found |= {(label, n), (label, int(str(n)[0]))}  # 12 may be split into 1 and 2.
        return found

    def _value(self, written: str, key: _Key) -> str:
        slots, entities = self._slots.get(key, []), self._distinct.get(key)
        if not entities:
            if not slots:
                self._problems["unknown"].append(written)
            return written
        self._uses[key] += 1
        if self._template.keyed and len(entities) > 1 and _are_different(entities):
            self._problems["unknown"].append(written)
            self._problems["ambiguous"].append(written)
            return written
        if self._uses[key] <= len(slots):
            entity = entities[0] if self._template.numbered else slots[self._uses[key] - 1]
        elif len(entities) == 1 or self._template.keyed:
            entity = entities[0]
            self._problems["repeated"].append(entity["placeholder"])
        else:
            entity = None
            self._problems["unknown"].append(written)  # It could stand for any of them.
        if entity and written not in self._keys:
            self._problems["repaired"].append(written)
        return str(entity["text"]) if entity else written


_exact = lru_cache(4096)(Template.exact)
damaged_pattern = lru_cache(4096)(Template.damaged)


def _are_different(entities: Iterable[_Entity]) -> bool:
    return len({normalize_value(entity["label"], entity["text"]) for entity in entities}) > 1


def _count_clues(match: re.Match[str]) -> int:
    """Count what sets a damaged placeholder apart from words: signs, capitals, tokenizer marks."""
    signs = sum(map(bool, match.groups())) - len(match.groupdict())
    return signs + match["label"].isupper() + bool(TOKENIZER_MARK.search(match[0]))


def _is_placeholder(match: re.Match[str]) -> bool:
    """Tell whether a match has two clues, or three if it is part of a longer word."""
    text, (start, end) = match.string, match.span()
    edges = text[max(start - 1, 0) : start + 1], text[end - 1 : end + 1]
    in_word = any(re.fullmatch(r"\w\w", edge, re.ASCII) for edge in edges)
    return _count_clues(match) >= 2 + in_word


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Match the longest of these. A single word does not match inside another."""
    patterns = (
        rf"(?<![A-Za-z]){name}(?![A-Za-z])" if name.isalpha() else re.escape(name)
        for name in sorted(names, key=len, reverse=True)
    )
    return re.compile("|".join(patterns) or "(?!)")


@lru_cache(4096)
def mangled_pattern(template: Template, labels: tuple[str, ...]) -> re.Pattern[str]:
    """Match these labels' placeholders however mangled, and others where that is no accident."""
    other = "(?-i:[A-Z][A-Z_]{1,63}?)"
    if template.numbered and template.delimited:
        other = r"[^\W\d_]{1,64}(?: *[_-] *[^\W\d_]{1,64}){0,4}(?=\s*[^\w\s]|\s*_)"
    known = map(loosely, sorted(labels, key=len, reverse=True))
    pattern = template.pattern("|".join([*known, other]))
    if not template.delimited:
        pattern = rf"(?<![a-z0-9]){pattern}(?![a-z0-9])"
    # Without a word, anything could be taken for it.
    if template.text == FAKE or not any(map(str.isalnum, template.text)):
        pattern = "(?!)"
    return re.compile(pattern, re.IGNORECASE)
