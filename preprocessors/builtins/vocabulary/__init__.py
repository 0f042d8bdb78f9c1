"""The `vocab` encoder. Cache hits import this module, so it imports numpy only when it works."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from preprocessors.contract import Encoder, Stateful
from preprocessors.errors import PrepError, UsageError

if TYPE_CHECKING:
    from preprocessors.block import Integers
    from preprocessors.builtins.vocabulary.counting import WordCounts
    from preprocessors.device import ArrayModule
    from preprocessors.marked import MarkedBlock

SPECIAL = ("<pad>", "<unk>", "<s>", "</s>", "<entity>")
"""The last is for a placeholder of a label that fitting never saw."""

_TABLES = ("special", "overflow", "placeholders", "words")


class VocabularyCounts(NamedTuple):
    """The words and placeholders that fitting has counted."""

    words: WordCounts
    placeholders: Counter[tuple[str, int, str]]
    """By label, number and spelling."""
    template: str


class Vocabulary(Stateful, Encoder):
    """Give each word an id. Words are split at whitespace, and a placeholder is one of its own.

    `size`, `min_count` and `per_label` are for `prep fit`. `size` counts every id: pad, unknown,
    start, end, up to `per_label` placeholders and an overflow id for each label, then the words.
    `add_start` and `add_end` put those ids around each line.
    """

    thread_safe = True
    state_errors = (KeyError, TypeError, ValueError, AttributeError)
    neutral_options = ("size", "min_count", "per_label")
    pad_id, unknown_id, start_id, end_id, _entity_id = range(len(SPECIAL))

    def __init__(
        self,
        *,
        state: str,
        size: int | None = None,
        min_count: int = 1,
        per_label: int = 20,
        add_start: bool = False,
        add_end: bool = False,
    ) -> None:
        for name, value in ("size", size), ("min_count", min_count), ("per_label", per_label):
            if value is not None and value < 1:
                raise UsageError(f"vocab: {name}={value} is not valid", "Give 1 or more.")
        self.state = state
        self.size = size
        self.min_count = min_count
        self.per_label = per_label
        self.add_start = add_start
        self.add_end = add_end

    def count_block(self, block: MarkedBlock) -> VocabularyCounts:
        from preprocessors.builtins.vocabulary.counting import SplitText, WordCounts

        seen = Counter(block.placeholders).items()
        kinds = Counter({(*block.kinds[name], name): count for name, count in seen})
        return VocabularyCounts(WordCounts(SplitText(block.around(b" "))), kinds, block.template)

    def merge(self, counts: VocabularyCounts, more: VocabularyCounts) -> VocabularyCounts:
        if counts.template != more.template:
            raise PrepError("the sources' placeholders differ", "Give them one --placeholder.")
        counts.words.update(more.words)
        counts.placeholders.update(more.placeholders)
        return counts

    def finish(self, counts: VocabularyCounts, kept: Any) -> dict[str, Any]:
        state = kept or {"template": counts.template, **{name: {} for name in _TABLES}}
        self._check_template(state, counts.template)
        state["special"] = dict(zip(SPECIAL, count()))
        ids = count(len(_tokens(state)))
        ranks: Counter[str] = Counter()
        for label, _, placeholder in sorted(counts.placeholders):
            ranks[label] += 1
            if label not in state["overflow"]:
                state["overflow"][label] = next(ids)
            if placeholder not in state["placeholders"] and ranks[label] <= self.per_label:
                state["placeholders"][placeholder] = next(ids)
        taken, words = next(ids), state["words"]
        if self.size is not None and self.size < taken:
            advice = "Raise size, or lower per_label." if not kept else "Raise size: ids are kept."
            raise PrepError(f"size={self.size} is less than the {taken} ids that are taken", advice)
        # Kept words may be anywhere in the ranking, and count as known.
        common = counts.words.most_common(*((None, 1) if kept else (self.size, self.min_count)))
        new = sorted(w for w, n in common.items() if n >= self.min_count and w not in words)
        new.sort(key=common.__getitem__, reverse=True)
        words.update(zip(new[: self.size and self.size - taken], count(taken)))
        known = sum(common.get(word, 0) for word in words)
        tokens = counts.words.total() + counts.placeholders.total()
        return {"last_fit": {"tokens": tokens, "unknown": counts.words.total() - known}} | {
            name: state[name] for name in ("template", *_TABLES)
        }

    def describe(self, fitted: Any) -> str:
        tokens, unknown = fitted["last_fit"]["tokens"], fitted["last_fit"]["unknown"]
        rate = f"{unknown / max(1, tokens):.2%} of {tokens:,} tokens are unknown"
        return f"{len(_tokens(fitted)):,} ids; {rate}"

    def load(self) -> None:
        from preprocessors.builtins.vocabulary.counting import WordIds
        from preprocessors.marked import MARK

        self._by_id = _tokens(self.fitted)
        self.id_count = len(self._by_id)
        words = {word.encode(): number for word, number in self.fitted["words"].items()}
        self._words = WordIds({MARK: -1} | words, self.unknown_id)

    def encode(self, text: str) -> list[int]:
        """Return a line's ids. Any text that looks like a fitted placeholder counts as one."""
        from preprocessors.marked import MarkedBlock

        block = MarkedBlock.guess(text, self.fitted["placeholders"], self.fitted["template"])
        return list(self.encode_block(block, self.xp)[0].tolist())

    def encode_block(self, block: MarkedBlock, xp: ArrayModule) -> tuple[Integers, Integers]:
        import numpy as np

        from preprocessors.block import Block
        from preprocessors.builtins.vocabulary.counting import SplitText
        from preprocessors.marked import MARK

        spaced = Block(block.around(b" %b " % MARK))
        words = SplitText(spaced.data)
        ids, bounds = self._words.look_up(words), np.searchsorted(words.starts, spaced.byte_starts)
        if placeholders := block.placeholders:
            self._check_template(self.fitted, block.template)
            id_of = {name: self._id_of(name, label) for name, (label, _) in block.kinds.items()}
            ids[ids == -1] = [id_of[name] for name in placeholders]
        if self.add_start:
            ids = np.insert(ids, bounds[:-1], self.start_id)
            bounds = bounds + np.arange(len(bounds))
        if self.add_end:
            ids = np.insert(ids, bounds[1:], self.end_id)
        return ids, np.diff(bounds) + self.add_end

    def decode(self, ids: Iterable[int]) -> str:
        """Join the words by spaces. Pad, start and end are left out."""
        silent, numbers = (self.pad_id, self.start_id, self.end_id), list(map(int, ids))
        check_ids(numbers, len(self._by_id))
        return " ".join(self._by_id[number] for number in numbers if number not in silent)

    def _id_of(self, placeholder: str, label: str) -> int:
        overflow = self.fitted["overflow"].get(label, self._entity_id)
        return int(self.fitted["placeholders"].get(placeholder, overflow))

    def _check_template(self, state: Any, template: str) -> None:
        if state["template"] != template:
            raise PrepError(
                f"{self.state} was fitted with the placeholder {state['template']}, not {template}",
                "Use that --placeholder, or fit it again from nothing.",
            )


def check_ids(ids: Sequence[int], id_count: int) -> None:
    for number in ids:
        if not 0 <= number < id_count:
            raise PrepError(f"there is no id {number}", f"Ids go from 0 to {id_count - 1}.")


def _tokens(state: Any) -> list[str]:
    """Return what each id stands for. Raises ValueError if the ids are not 0, 1, 2 and so on."""
    pairs = sorted(
        (number, f"<{name}>" if table == "overflow" else name)
        for table in _TABLES
        for name, number in state[table].items()
    )
    if [number for number, _ in pairs] != list(range(len(pairs))):
        raise ValueError("an id is missing, or given twice")
    return [name for _, name in pairs]
