"""Remember how sources were split, so that training data never has the lines that are held out."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.opener import Opener
from prep_cli.cache.container import pack, unpack
from prep_cli.dataset.selection import VALID_FRACTION, Split
from prep_cli.system.paths import Hint
from preprocessors.errors import UsageError


class _Division(NamedTuple):
    """The options that divide a source. None is the default."""

    valid_fraction: float | None = None
    test_fraction: float | None = None
    split_by: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @property
    def flags(self) -> str:
        words = (f"--{name.replace('_', '-')} {value}" for name, value in self.given.items())
        return " ".join(words) or "the default fractions"

    def holds_out_all_of(self, other: "_Division") -> bool:
        valid, theirs = (VALID_FRACTION if f is None else f for f in (self[0], other[0]))
        is_alike = (self.split_by or "hash") == (other.split_by or "hash")
        return is_alike and valid >= theirs and (self.test_fraction or 0) >= (other[1] or 0)


def with_remembered_split(reading: Mapping[str, Any], opener: Opener) -> Mapping[str, Any]:
    """Add the options that the sources were last split with, and remember the part that is read."""
    part, observer = reading["split"], opener.runtime.observer
    given = _Division(*map(reading.get, _Division._fields))
    files = [source for source in opener.sources if not source.file.is_stream]
    if part == "train" and given.test_fraction is None and not files:
        advice = "Give the --test-fraction of --split test, or 0 if there is no test set."
        raise UsageError("prep cannot remember how a pipe was split", advice)
    earlier = dict(filter(None, map(_recall, files)))
    options = {name: value for then in earlier for name, value in then.given.items()}
    now = _Division(**options | given.given)
    Split(part, **now.given)
    if now != given:
        observer.note(f"splitting with {now.flags}, as before")
    if not opener.policy.as_is:
        for then, parts in earlier.items():
            train, held_out = (now, then) if part == "train" else (then, now)
            has_both = len({*parts, part}) > 1 and "train" in (*parts, part)
            if has_both and not train.holds_out_all_of(held_out):
                message = f"--split train with {train.flags} has lines of the other splits"
                if part != "train" and not train.given.keys() >= held_out.given.keys():
                    advice = f"Read --split train again first, with {now.flags}."
                    raise UsageError(f"{message}, and has been read so", advice)
                observer.warn(f"{message} with {held_out.flags}")
        kept, parts = _merged(earlier, now, part)
        for source in files:
            hint, shared = _hints(source)
            is_free = opener.policy.cache and not (source.settings.cache_dir or source.is_remote)
            for place in (hint, shared) if is_free or shared.load() else (hint,):
                if place.load() != (data := pack([kept, parts])):
                    place.save(data)
    return {**reading, **now.given}


def _merged(
    earlier: Mapping[_Division, list[str]], now: _Division, part: str
) -> tuple[_Division, list[str]]:
    """Return what the next --split train must hold out, and the parts that this goes for."""
    for then, parts in earlier.items():
        if part != "train" and then.holds_out_all_of(now):
            return then, sorted({*parts, part})
        if now.holds_out_all_of(then):
            return now, sorted({*parts, part})
    return now, [part]


def _hints(source: ConfiguredSource) -> tuple[Hint, Hint]:
    """Return this user's record, and the one that all who read the source share."""
    return Hint(source.path, "split"), Hint(source.path, "split", beside=True)


def _recall(source: ConfiguredSource) -> tuple[_Division, list[str]] | None:
    own, shared = _hints(source)
    with suppress(ValueError, TypeError):
        options, parts = unpack(shared.load() or own.load())
        return _Division(*options), parts
    return None
