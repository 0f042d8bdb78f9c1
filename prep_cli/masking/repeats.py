"""Repeats: a person, user, id or secret that is found once is hidden everywhere in its record.

It imports no numpy, as the kernel's short way through a block uses it too.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress, groupby
from operator import itemgetter

from prep_cli.masking.masked_block import PackedSpans
from preprocessors.breaks import decode_lines, with_newlines
from preprocessors.helpers.alphabet import is_unspaced
from preprocessors.labels import PEOPLE

REPEATED_LABELS = frozenset([*PEOPLE, "USER", "ID", "SECRET"])

_TITLES_AND_PARTICLES = """
    and bin das del della der des dos mrs miss prof sir the van von herr frau sra dame lord lady
"""
_ORDINARY_WORDS = """
    admin all anonymous api app bar baz code data default email empty example false file foo guest
    host key login mail name new none null old pass passwd password path root secret self server
    str string system test text token true type user username value word
    agent backup client customer deploy manager mysql operator oracle postgres service support web
    angel april art august baker ball banks bell best bill bird bishop black block bob bond book
    brooks brown bush butler can carter case chance chase child church clay cook cross dale dawn day
    dean deep don drew early earl faith field fields fisher ford forest fox frank free gates glass
    gold good grace grant gray green grey guy hall hand hard harry hill holly hope house hunt hunter
    jack jay job joy june just key king knight lane law lee little long love low major man march
    mark marks mason max may mill miller moon more nice nick noble north page park parks pat
    patience penny pope porter post power price prince ray read reed rice rich rob rock rose said
    sandy sharp short silver small snow south spring star sterling stone storm strong sue summer sun
    swift wall ward waters way wells west white will winter wise wolf wood woods young
    alba ben blanc blanca bon campo campos casa cruz ernst flores gross groß hans jung klein kurz
    lang leal luz mar meer paz petit pierre rey rosa schwarz sol sommer stark vega weiß вера надежда
"""
"""Words that stand in for a secret, or are names. In lower case, a name is taken for the word."""
_ORDINARY = frozenset(_ORDINARY_WORDS.split())
_SKIPPED = frozenset(_TITLES_AND_PARTICLES.split())

_WORD = re.compile(r"(?:[^\W_]|\\{1,2}u[0-9a-f]{4})+")
"""Letters and digits. In a string of JSON, some may be escaped."""
_AS_VARIABLE = re.compile(r"[(\[]\S|=None| = ")
"""What follows a word that a program uses as its own, whatever else it may be."""
_DOTTED_I = "İ".encode()
"""The one letter whose lower case is longer."""
_LONG_RECORD = 1 << 14
_MANY_VALUES = 200
"""With more in one record, an index of its words is quicker than a search for each."""


def find_repeats(lines: bytes, entities: PackedSpans) -> PackedSpans:
    """Return the repeats of a block's sorted, disjoint entities, in order. They may overlap."""
    labels, numbers = entities.labels, memoryview(entities.data).cast("I")
    is_repeated = bytes(label in REPEATED_LABELS for label in labels)
    if not (any(is_repeated) and any(chosen := bytes(map(is_repeated.__getitem__, numbers[3::4])))):
        return PackedSpans(b"", labels)
    spans = list(compress(struct.iter_unpack("4I", entities.data), chosen))
    records = lines.split(b"\n", spans[-1][0] + 1)
    texts = {span[0]: records[span[0]] for span in spans}
    decoded = decode_lines(b"\n".join([*texts.values(), b""]).replace(_DOTTED_I, b"i"))
    lower = dict(zip(texts, map(str.lower, decoded), strict=True))
    name_labels = [label in PEOPLE for label in labels]
    # Few records have a repeat, and counting dismisses the others quickly.
    likely = {
        line
        for line, start, end, label in spans
        for value in _values(lower[line][start:end], name_labels[label])
        if len(lower[line]) > _LONG_RECORD or lower[line].count(value) > 1
    }
    found: list[_Span] = []
    all_spans = struct.iter_unpack("4I", entities.data if likely else b"")
    for line, group in groupby(all_spans, itemgetter(0)):
        if line in likely:
            every, text = list(group), with_newlines(texts[line]).decode()
            own = [span for span in every if is_repeated[span[3]]]
            repeats = set(_repeats(text, lower[line], own, name_labels))
            found += sorted(_outside(repeats, every, len(text)))
    return PackedSpans(b"".join(struct.pack("4I", *span) for span in found), labels)


_Span = tuple[int, int, int, int]
"""A line, a start, an end and an index into the labels."""


def _repeats(
    text: str, lower: str, spans: Sequence[_Span], name_labels: Sequence[bool]
) -> Iterator[_Span]:
    sought: dict[str, int] = {}
    for _, start, end, label in spans:
        for value in _values(lower[start:end], name_labels[label]):
            sought.setdefault(value, label)
    line = spans[0][0]
    index = _index(lower) if len(sought) > _MANY_VALUES else None
    for value, label in sought.items():
        if index is None and lower.count(value) == 1:
            continue
        places = [(start, start + len(value)) for start in _places(lower, value, index)]
        is_name = name_labels[label]
        places = [place for place in places if all(_is_edge(text, at, is_name) for at in place)]
        is_word = value in _ORDINARY or (
            value.isidentifier() and any(_AS_VARIABLE.match(text, end) for _, end in places)
        )
        for start, end in places:
            if not (is_word and (not is_name or text[start].islower())):
                yield line, start, end, label


def _values(value: str, is_name: bool) -> Sequence[str]:
    """Return what to look for: a value, and a name's parts. A short one would match by chance."""
    if is_name and not (value.isalpha() and len(value) > 4):  # One long word has no parts.
        return _parts(value)
    return [value] if len(value) > 2 else []


@lru_cache(1 << 14)
def _parts(name: str) -> list[str]:
    parts = [part for part in dict.fromkeys([name, *_WORD.findall(name)]) if part not in _SKIPPED]
    return [part for part in parts if len(part) > (1 if is_unspaced(part[0]) else 2)]


def _index(text: str) -> dict[str, list[int]]:
    index = defaultdict(list)
    for word in _WORD.finditer(text):
        index[word[0]].append(word.start())
    return index


def _places(text: str, value: str, index: dict[str, list[int]] | None) -> Iterator[int]:
    if index and (words := list(_WORD.finditer(value))) and not is_unspaced(words[0][0][0]):
        rarest = min(words, key=lambda word: len(index[word[0]]))
        starts = (start - rarest.start() for start in index[rarest[0]])
        yield from (start for start in starts if start >= 0 and text.startswith(value, start))
        return
    start = -1
    while (start := text.find(value, start + 1)) >= 0:
        yield start


def _is_edge(text: str, offset: int, is_name: bool) -> bool:
    """Tell whether a word may start or end here. Only a name is sought inside a_b."""
    pair = text[max(0, offset - 1) : offset + 1].replace("_", "_" if is_name else "x")
    if text.endswith(("\\n", "\\t"), 0, offset):
        return True
    return len(pair) < 2 or not pair.isalnum() or any(map(is_unspaced, pair))


def _outside(repeats: set[_Span], spans: Sequence[_Span], size: int) -> Iterator[_Span]:
    """Yield the repeats that the entities do not hide already."""
    is_hidden = bytearray(size)
    for _, start, end, _ in spans:
        is_hidden[start:end] = b"\1" * (end - start)
    return (repeat for repeat in repeats if 0 in is_hidden[repeat[1] : repeat[2]])
