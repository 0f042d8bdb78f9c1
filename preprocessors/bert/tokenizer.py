"""Lines to WordPiece ids, and pieces back to offsets in their lines."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from preprocessors.bert.architecture import USE_ANOTHER, read_json
from preprocessors.block import Integers
from preprocessors.errors import PrepError

WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer")


@dataclass(frozen=True, slots=True)
class Pieces:
    """The pieces of some lines, end to end. Line `n` has those from `bounds[n]` to the next."""

    texts: Sequence[str]
    encodings: Sequence[Any]
    ids: Integers
    bounds: Integers
    starts_word: NDArray[np.bool_]

    def offsets(self, line: int, first: int, last: int) -> tuple[int, int]:
        """Return where a line's pieces `first` to `last` (included) start and end in it."""
        # Asked per entity, since the offsets of all pieces cost more than a GPU takes to tag them.
        text, encoding = self.texts[line], self.encodings[line]
        start, end = encoding.token_to_chars(first)[0], encoding.token_to_chars(last)[1]
        # An uncased model drops accents, so a word's last one lies outside its pieces.
        while end < len(text) and unicodedata.category(text[end]) == "Mn":
            end += 1
        return start, end


class Tokenizer:
    """BERT's tokenizer, except that a literal "[SEP]" in a line is text like any other."""

    def __init__(self, folder: Path, embeddings: int) -> None:
        path = folder / "tokenizer_config.json"
        settings = read_json(path) if path.is_file() else {}
        kind = settings.get("tokenizer_class") or WORDPIECE_CLASSES[0]
        if kind.removesuffix("Fast") not in WORDPIECE_CLASSES:
            raise PrepError(f"ner cannot run the {kind} of {folder}", USE_ANOTHER)
        vocabulary, added = _read_vocabulary(folder)
        if missing := {"[CLS]", "[SEP]", "[UNK]"} - vocabulary.keys():
            raise PrepError(f"the vocabulary in {folder} lacks {min(missing)}", USE_ANOTHER)
        self.opening, self.closing = vocabulary["[CLS]"], vocabulary["[SEP]"]

        self._native = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary))
        self._native.normalizer = tokenizers.normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", "A" not in vocabulary),
        )
        self._native.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        self._native.add_tokens(sorted(added, key=added.__getitem__))
        # A GPU reads a row that is out of range without complaint.
        if max(self._native.get_vocab().values()) >= embeddings:
            raise PrepError(
                f"the vocabulary in {folder} is larger than the model's {embeddings} pieces",
                "Save the model together with the tokenizer that it was trained with.",
            )
        self._starts_word = np.ones(embeddings, bool)
        self._starts_word[[n for piece, n in vocabulary.items() if piece.startswith("##")]] = False

    def split(self, texts: Sequence[str], *, all_cores: bool) -> Pieces:
        native = self._native
        encodings = native.encode_batch(texts) if all_cores else list(map(native.encode, texts))
        bounds = np.cumsum([0, *map(len, encodings)])
        ids = np.fromiter(chain.from_iterable(e.ids for e in encodings), np.int32, bounds[-1])
        return Pieces(texts, encodings, ids, bounds, self._starts_word[ids])


def _read_vocabulary(folder: Path) -> tuple[dict[str, int], dict[str, int]]:
    """Return the ids of the WordPieces, and of the tokens that were added for fine-tuning."""
    if (path := folder / "tokenizer.json").is_file():
        saved = read_json(path)
        if not saved.get("model", {}).get("max_input_chars_per_word"):
            raise PrepError(f"ner cannot run {path}: it is no WordPiece tokenizer", USE_ANOTHER)
        added = [token for token in saved.get("added_tokens", ()) if not token["special"]]
        return saved["model"]["vocab"], {token["content"]: token["id"] for token in added}
    lines = (folder / "vocab.txt").read_text("utf-8", "replace").removesuffix("\n").split("\n")
    vocabulary = {piece: index for index, piece in enumerate(lines)}
    listed = read_json(path) if (path := folder / "added_tokens.json").is_file() else {}
    return vocabulary, {token: index for token, index in listed.items() if token not in vocabulary}
