"""The `tokenizer` encoder. Cache hits import this module, so libraries load late."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain, compress, product
from typing import TYPE_CHECKING, Any

from preprocessors import hub
from preprocessors.contract import STAND_IN, Encoder
from preprocessors.errors import PrepError, UsageError, require_extra
from preprocessors.labels import RULES_LABELS, check_label
from preprocessors.vocabulary import check_ids

if TYPE_CHECKING:
    from preprocessors.block import Integers
    from preprocessors.device import ArrayModule
    from preprocessors.marked import MarkedBlock

FILE = "tokenizer.json"
LAYOUT = hub.Layout(extra="tokenizer", files=(FILE,), needed=((FILE,),))
LABELS = (*RULES_LABELS, "PER", "ORG", "LOC", "MISC")

_SENTINEL = "\n<placeholder>\n"
"""An added token that replaces every placeholder during encoding. No line can contain it."""


class Tokenizer(Encoder):
    """Encode with a Hugging Face tokenizer: `model` is its name, its folder or a tokenizer.json.

    A placeholder is one id: the tokenizer's own if it has that token, or else one after its last.
    Those are for the labels of `rules` and `ner`, and for any more in `labels`: `per_label` each,
    and one for all higher numbers. `special_tokens` adds the model's own, such as [CLS].
    """

    version = 2
    thread_safe = True
    model_options = ("model",)

    def __init__(
        self,
        *,
        model: str,
        labels: Sequence[str] = (),
        per_label: int = 20,
        special_tokens: bool = True,
    ) -> None:
        for label in labels:
            check_label("tokenizer", label)
        if per_label < 1:
            raise UsageError(f"tokenizer: per_label={per_label} is not valid", "Give 1 or more.")
        self.model = model
        self.labels = tuple(dict.fromkeys([*LABELS, *labels]))
        self.per_label = per_label
        self.special_tokens = special_tokens
        self._loaded: hub.LocalModel | None = None

    def revision(self) -> str | None:
        if self._is_file():
            return ""
        checkpoint = self._loaded or hub.find(self.model, LAYOUT)
        return checkpoint.commit if checkpoint else None

    def files(self) -> Sequence[str | os.PathLike[str]]:
        if self._is_file():
            return [os.path.expanduser(self.model)]
        checkpoint = self._loaded or hub.find(self.model, LAYOUT)
        return checkpoint.files() if checkpoint and not checkpoint.commit else []

    def load(self) -> None:
        require_extra("tokenizer", "tokenizers")
        import tokenizers

        path = os.path.expanduser(self.model)
        if not self._is_file():
            self._loaded = hub.fetch(self.model, LAYOUT)
            path = str(self._loaded.folder / FILE)
        try:
            native = self._native = tokenizers.Tokenizer.from_file(path)
        except Exception as error:  # The library raises plain Exception.
            advice = "Name a tokenizer.json, as save_pretrained writes it."
            raise PrepError(f"tokenizer: cannot read {path}: {error}", advice) from None
        padding = native.padding
        native.no_padding()
        native.no_truncation()
        native.encode_special_tokens = True  # A line's own "[SEP]" is text like any other.
        added = native.get_added_tokens_decoder().items()
        self._specials = {number: token.content for number, token in added if token.special}
        self._has_special = re.compile(
            "|".join(map(re.escape, self._specials.values())) or "(?!)"
        ).search
        taken = {*native.get_vocab().values(), *native.encode("").ids}
        self._first = max(*taken, padding["pad_id"] if padding else 0) + 1
        self.id_count = self._first + len(self.labels) * (self.per_label + 1)
        self.unknown_id = self._known(getattr(native.model, "unk_token", None), "<unk>")
        pad_id = padding["pad_id"] if padding else self._known("[PAD]", "<pad>", "<|pad|>")
        self.pad_id = self.id_count if pad_id is None else pad_id
        self.id_count += pad_id is None
        self._sentinel_id = self._add_sentinel(path)
        if self._sentinel_id in taken:
            raise PrepError(
                f"tokenizer: {path} gives the id {self._sentinel_id} to no token, but uses it",
                "List that token under added_tokens in a copy of the file.",
            )
        if isinstance(native.model, tokenizers.models.BPE):
            native.model.dropout = None  # It splits words at random, for training.

    def _add_sentinel(self, path: str) -> int:
        """Add the token that stands for every placeholder, and return its id."""
        import tokenizers

        native = self._native
        # The library numbers a new token by how many there are, which is a taken id if the ids
        # have a hole. A token that the model already has keeps the model's id.
        if len(set(native.get_vocab().values())) < self._first:
            with open(path, "rb") as file:
                saved = json.load(file)
            if isinstance(vocabulary := saved["model"]["vocab"], dict):  # Unigram's is a list.
                vocabulary[_SENTINEL] = self._first
                native.model = tokenizers.Tokenizer.from_str(json.dumps(saved)).model
        native.add_tokens([tokenizers.AddedToken(_SENTINEL, normalized=False)])
        return self._known(_SENTINEL) or 0

    def encode(self, text: str) -> list[int]:
        """Return a line's ids. Any text that looks like a known placeholder counts as one."""
        from preprocessors.marked import MarkedBlock

        kinds = product(self.labels, range(self.per_label, 0, -1))
        by_spelling = {self._format(label, n): (label, n) for label, n in kinds}
        block = MarkedBlock.guess(text, by_spelling, self.template)
        block.kinds = {name: by_spelling[name] for name in block.kinds}
        return list(self.encode_block(block, self.xp)[0].tolist())

    def encode_block(self, block: MarkedBlock, xp: ArrayModule) -> tuple[Integers, Integers]:
        import numpy as np

        lines = [line.replace(STAND_IN, _SENTINEL) for line in block.lines_around]
        encoded = self._native.encode_batch_fast(lines, add_special_tokens=self.special_tokens)
        by_line = [encoding.ids for encoding in encoded]
        for row in compress(range(len(lines)), map(self._has_special, lines)):
            by_line[row] = self._without_specials(encoded[row])
        ids = np.fromiter(chain.from_iterable(by_line), np.int32)
        placeholders = block.placeholders
        id_of = {name: self._id_of(name, *block.kinds[name]) for name in set(placeholders)}
        ids[ids == self._sentinel_id] = [id_of[name] for name in placeholders]
        return ids, np.fromiter(map(len, by_line), np.int64, len(by_line))

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text of these ids, without special tokens."""
        numbers = [number for number in map(int, ids) if number != self.pad_id]
        check_ids(numbers, self.id_count or 0)
        shown = [number if number < self._first else self._sentinel_id for number in numbers]
        text, *pieces = self._native.decode(shown).split(_SENTINEL)
        added = (divmod(n - self._first, self.per_label + 1) for n in numbers if n >= self._first)
        for (label, n), piece in zip(added, pieces, strict=True):
            text += self._format(self.labels[label], n + 1) + piece
        return str(text)

    def _without_specials(self, encoding: Any) -> list[int]:
        """Return the ids, with unknown for the special tokens that Unigram found in the text."""
        return [
            self.unknown_id
            if number in self._specials and not is_added and self.unknown_id is not None
            else number
            for number, is_added in zip(encoding.ids, encoding.special_tokens_mask, strict=True)
        ]

    def _id_of(self, placeholder: str, label: str, n: int) -> int:
        if (known := self._known(placeholder)) is not None:
            return known
        if label not in self.labels:
            raise PrepError(f"it has no ids for the label {label}", f"Add labels={label} to it.")
        place = min(max(n, 1) - 1, self.per_label)
        return self._first + self.labels.index(label) * (self.per_label + 1) + place

    def _known(self, *tokens: Any) -> int | None:
        found = (self._native.token_to_id(token) for token in tokens if isinstance(token, str))
        return next((number for number in found if number is not None), None)

    def _format(self, label: str, n: int) -> str:
        return self.template.format(label=label, n=n)

    def _is_file(self) -> bool:
        return self.model.endswith(".json") or os.path.isfile(self.model)
