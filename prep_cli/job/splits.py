"""Remember how sources were split, so that training data never has the lines that are held out."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.opener import Opener
from prep_cli.cache.container import pack, unpack
from prep_cli.dataset.selection import VALID_FRACTION, Split
from prep_cli.system.paths import Hint
from prep_cli.system.storage import is_url
from preprocessors.errors import UsageError

_OPTIONS = "valid_fraction", "test_fraction", "split_by"


class _Part(NamedTuple):
    """A part that has been read, with the options that were given or repeated for it."""

    name: str
    options: dict[str, Any]
    fields: list[str]
    """A table's, which decide the hash of each row."""

    @property
    def flags(self) -> str:
        words = [f"--{name.replace('_', '-')} {value}" for name, value in self.options.items()]
        return " ".join([f"--split {self.name}", *words, *(f"--field {f}" for f in self.fields)])

    def leaves_out(self, held_out: "_Part") -> bool:
        """Tell whether this training part has none of another part's lines."""
        defaults: dict[str, Any] = dict(zip(_OPTIONS, (VALID_FRACTION, 0, "hash"), strict=True))
        ours, theirs = defaults | self.options, defaults | held_out.options
        if ours["split_by"] != theirs["split_by"]:
            return False
        if ours["split_by"] == "position":  # The test lines stand before those for validation.
            names = _OPTIONS[: 1 if held_out.name == "valid" else 2]
            return bool(sum(map(ours.__getitem__, names)) >= sum(map(theirs.__getitem__, names)))
        fraction = f"{held_out.name}_fraction"
        return bool(ours[fraction] >= theirs[fraction] and self.fields == held_out.fields)


def with_remembered_split(reading: Mapping[str, Any], opener: Opener) -> Mapping[str, Any]:
    """Add the options that the sources were split with before, and remember this part too."""
    name, first = reading["split"], opener.sources[0]
    given = {option: reading[option] for option in _OPTIONS if reading.get(option) is not None}
    files = [source for source in opener.sources if not source.file.is_stream]
    if name == "train" and "test_fraction" not in given and not files:
        advice = "Give the --test-fraction of --split test, or 0 if there is no test set."
        raise UsageError("prep cannot remember how a pipe was split", advice)
    earlier = [part for source in files for part in _recall(source)]
    alike = [part for part in earlier if part.name == name and name != "train"]
    options = _largest(earlier) | _largest(alike) | given
    Split(name, **options)  # This checks them.
    now = _Part(name, options, list(table.fields) if (table := first.config().table) else [])
    if options != given:
        opener.observer.note(f"reading {now.flags}, as before")
    if not opener.policy.as_is:
        _check_disjoint(now, bool(given), earlier, opener)
        for source in files:
            _remember(source, now, may_share=opener.policy.cache)
    return {**reading, **options}


def _largest(parts: Iterable[_Part]) -> dict[str, Any]:
    """Return each option's largest value among these parts."""
    return dict(sorted(item for part in parts for item in part.options.items()))


def _check_disjoint(now: _Part, is_chosen: bool, earlier: list[_Part], opener: Opener) -> None:
    """Raise for an overlap that comes of a forgotten option, and warn of one that was chosen."""
    for then in (part for part in earlier if (part.name == "train") != (now.name == "train")):
        train, held_out = (now, then) if now.name == "train" else (then, now)
        if train.leaves_out(held_out):
            continue
        message = f"{train.flags} has lines of {held_out.flags}"
        if now is train and not is_chosen:
            advice = "Read both parts with the same --field options, which decide each row's part."
            raise UsageError(message, advice)
        if now is held_out and not train.options.keys() >= held_out.options.keys():
            advice = f"Read {now._replace(name='train').flags} first, in place of that."
            raise UsageError(f"{message}, and has been read", advice)
        opener.observer.warn(message)


def _hints(source: ConfiguredSource, about: str) -> list[Hint]:
    """Return the record that all who have the side files share, if any, and then this user's."""
    cache_dir = source.settings.cache_dir
    near = os.path.join(cache_dir, os.path.basename(about)) if cache_dir else about
    shared = [] if is_url(near) else [Hint(near, "split", beside=True)]
    return [*shared, Hint(about, "split")]


def _all_shards(source: ConfiguredSource) -> str:
    """Return the name that a folder's shards are remembered by, whatever becomes of their own."""
    return os.path.join(os.path.dirname(source.path), "all shards")


def _load(source: ConfiguredSource, about: str) -> list[_Part]:
    with suppress(ValueError, TypeError):
        data = next(filter(None, (hint.load() for hint in _hints(source, about))), b"")
        return [_Part(*fields) for fields in unpack(data)]
    return []


def _recall(source: ConfiguredSource) -> list[_Part]:
    return [*_load(source, source.path), *_load(source, _all_shards(source))]


def _remember(source: ConfiguredSource, now: _Part, *, may_share: bool) -> None:
    """Note a part in place of the last one of its name."""
    subjects = [source.path]
    if source.settings.found_in:
        subjects = [_all_shards(source), *(subjects if _load(source, source.path) else ())]
    for about in subjects:
        parts = {part.name: part for part in _load(source, about)} | {now.name: now}
        *shared, own = _hints(source, about)
        for hint in (own, *(hint for hint in shared if may_share or hint.load())):
            if hint.load() != (data := pack([*parts.values()])):
                hint.save(data)
