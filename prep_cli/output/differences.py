"""What differs between two side files of one source, for `prep diff`."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from prep_cli.build.errors import require_spans
from prep_cli.cache.side_file import SideFile
from prep_cli.masking.masked_block import MaskedBlock
from preprocessors.breaks import decode_lines
from preprocessors.errors import NotCachedError


class Version(NamedTuple):
    """A record as one pipeline gives it."""

    text: str
    dropped_by: str | None
    entities: frozenset[tuple[int, int, str]]
    """Each one's start, end and label."""


class Change(NamedTuple):
    """A record that the two pipelines give differently."""

    line: int
    old: Version
    new: Version


class Tally:
    """How many entities of each label, or records under each filter, are gained and lost."""

    def __init__(self) -> None:
        self.gained: Counter[str] = Counter()
        self.lost: Counter[str] = Counter()

    def summary(self) -> dict[str, dict[str, int]]:
        names = sorted(self.gained | self.lost)
        return {name: {"gained": self.gained[name], "lost": self.lost[name]} for name in names}


class Differences:
    """Running counts of changes. Entities count in the records that both pipelines keep."""

    def __init__(self) -> None:
        self.lines = 0
        self.changed = 0
        self.labels = Tally()
        self.filters = Tally()

    def add(self, change: Change) -> None:
        _, old, new = change
        self.changed += 1
        if old.dropped_by:
            self.filters.gained[old.dropped_by] += 1
        elif new.dropped_by:
            self.filters.lost[new.dropped_by] += 1
        else:
            self.labels.gained.update(label for _, _, label in new.entities - old.entities)
            self.labels.lost.update(label for _, _, label in old.entities - new.entities)


def changes(old: SideFile, new: SideFile) -> Iterator[Change]:
    """Yield the records that one keeps and the other drops, or gives other text or entities."""
    require_spans(new.manifest, "diff")
    if old.first_lines != new.first_lines:
        raise NotCachedError(f"{old.path}: was read in another way", "Give the same --encoding.")
    for index, first_line in enumerate(old.first_lines[:-1]):
        before, after = old.block(index), new.block(index)
        if _contents(before) != _contents(after):
            pairs = zip(_versions(old, before), _versions(new, after), strict=True)
            for line, (then, now) in enumerate(pairs, first_line):
                if then != now and not (then.dropped_by and now.dropped_by):
                    yield Change(line, then, now)


def _contents(block: MaskedBlock) -> object:
    kept = list(block.kept(range(block.line_count)))
    return block.text, block.table, block.placeholders, kept


def _versions(side_file: SideFile, block: MaskedBlock) -> Iterator[Version]:
    entities: list[set[tuple[int, int, str]]] = [set() for _ in range(block.line_count)]
    for line, start, end, placeholder_id, _ in zip(*block.entities, strict=True):
        entities[line].add((start, end, block.placeholders[placeholder_id][0]))
    filters = [None, *(side_file.drops.counts if side_file.drops else ())]
    dropped_by = map(filters.__getitem__, block.dropped or bytes(block.line_count))
    return map(Version, decode_lines(block.text), dropped_by, map(frozenset, entities))
