"""Restore pseudonyms by their value, in whichever line they have come to stand."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from prep_cli.cache.records import Record
from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.masking.placeholders import FAKE, Template, normalize_value
from prep_cli.masking.restore import Restored, mangled_pattern

_FIRST_TOKEN = re.compile(r"[A-Za-z]+|[0-9]+|[<@]")
_ALNUM = re.compile("[A-Za-z0-9]")


class PseudonymIndex:
    """All the pseudonyms of some blocks, each with the values that it stands for."""

    def __init__(self, template: Template, blocks: Callable[[], Iterable[MaskedBlock]]) -> None:
        self._template = template
        self._blocks = blocks
        self.values: dict[str, list[tuple[str, str]]] = defaultdict(list)
        """Each one's labels and values. Of the spellings of one value, it has the first."""
        for block in blocks():
            values = block.values.decode().split("\n")
            for index, value in zip(block.entities.placeholder_id, values, strict=False):
                label, name = block.placeholders[index]
                known = self.values[name or ""]
                if (label, value) not in known and all(
                    normalize_value(*other) != normalize_value(label, value) for other in known
                ):
                    known.append((label, value))

    def find(self, text: str) -> Iterator[str]:
        """Yield the pseudonyms in a text. A hash may be mangled, and a stand-in may not."""
        if self._template.text != FAKE:
            pattern, names = self._hashes
            keys = map(self._template.parse, pattern.finditer(text))
            yield from filter(None, map(names.get, keys))
            return
        done = 0
        for token in _FIRST_TOKEN.finditer(text):
            start = token.start()
            for length in self._lengths.get(token[0], ()) if start >= done else ():
                name, end = text[start : start + length], start + length
                if name in self.values and not (name[-1].isalnum() and _ALNUM.match(text, end)):
                    done = end
                    yield name
                    break

    def is_word(self, name: str) -> bool:
        """Tell whether a model might write this pseudonym by chance, as it might Will or May."""
        return self._template.text == FAKE and name.isalpha()

    @cached_property
    def literals(self) -> set[str]:
        """The stand-ins that the sources also have as plain text."""
        found: set[str] = set()
        for block in self._blocks():
            written = Counter(self.find(block.masked.decode(errors="replace")))
            written.subtract(block.placeholders[n][1] or "" for n in block.entities.placeholder_id)
            found.update(+written)
        return found

    @cached_property
    def _hashes(self) -> tuple[re.Pattern[str], dict[tuple[str, int], str]]:
        labels = {name: values[0][0] for name, values in self.values.items()}
        pattern = mangled_pattern(self._template, tuple(sorted(set(labels.values()))))
        return pattern, {self._template.key_of(name, label): name for name, label in labels.items()}

    @cached_property
    def _lengths(self) -> dict[str, list[int]]:
        """The lengths of the stand-ins that begin with each token, the longest first."""
        lengths = defaultdict(set)
        for name in self.values:
            lengths[_FIRST_TOKEN.findall(name)[0]].add(len(name))
        return {token: sorted(found, reverse=True) for token, found in lengths.items()}


class PseudonymLookup:
    """One pass over a text, which gives each line's record the other pseudonyms of that line.

    While the text `is_in_step`, a record's own values are the ones that fit. If it is not, so do
    all others that have the same pseudonym.
    """

    def __init__(self, index: PseudonymIndex, is_in_step: bool) -> None:
        self._index = index
        self._is_in_step = is_in_step
        self._seen: set[str] = set()
        self._gained: set[str] = set()
        self._lost: set[str] = set()
        self._has_proof = self._needs_proof = False

    def extend(self, record: Record, text: str) -> Record:
        index, own = self._index, _pseudonyms(record)
        if self._is_in_step and text == record.text:
            self._has_proof |= bool(own)
            return record
        found = list(index.find(text))
        names = [name for name in found if name not in record.text]
        kept = own.intersection(found)
        self._seen.update(found)
        self._gained.update(names)
        self._lost |= own - kept
        shared = {name for name in kept if len(index.values[name]) > 1}
        self._needs_proof |= bool(shared)
        self._has_proof |= bool(kept) and (kept != shared or record.text in text)
        if self._is_in_step:
            names, words = [name for name in names if not index.is_word(name)], []
        else:
            names, words = [*names, *shared], list(filter(index.is_word, {*names, *kept}))
        more = [(*value, name) for name in names for value in index.values[name]]
        # A word that is also text somewhere gains a second value, itself, and so is ambiguous.
        more += [("PER", word, word) for word in words if word in index.literals]
        return record.with_entities(more) if more else record

    def seems_moved(self) -> bool:
        """Tell whether a pseudonym has changed lines, or a shared one may have."""
        return bool(self._gained & self._lost) or (self._needs_proof and not self._has_proof)

    def unused(self, record: Record) -> list[Restored]:
        """Return a record's problem, if it has pseudonyms that no line of the text has."""
        line = Restored()
        line.line, line.source = record.line, record.source
        line.missing = sorted(_pseudonyms(record) - self._seen)
        return [line] if line.missing else []


def _pseudonyms(record: Record) -> set[str]:
    return {entity["placeholder"] or "" for entity in record.entities}
