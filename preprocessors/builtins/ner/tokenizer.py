"""The WordPiece tokenizer, which gives the ids of pieces and their offsets in the lines."""

import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from preprocessors.block import Integers
from preprocessors.builtins.ner.architecture import USE_ANOTHER, read_json
from preprocessors.errors import PrepError
from preprocessors.helpers.ner_text import compose, split_at_symbols

WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer")
MEMO_ENTRIES = 500_000
LONGEST_MEMO_KEY = 32


@dataclass(frozen=True, slots=True)
class WordPieces:
    """The concatenated pieces of some lines. Line `n` has `bounds[n]` to `bounds[n + 1]`."""

    bounds: Integers
    ids: Integers
    line: Integers
    start: Integers
    end: Integers
    starts_word: NDArray[np.bool_]
    is_symbol: NDArray[np.bool_]


class _PieceMemo(dict[str, bytes]):
    """A memo from text without spaces to its pieces: id, start, end and `is_symbol`, as C ints.

    No piece crosses a space, and most words have been seen before. Without the memo, tokenizing a
    line would take a core longer than tagging it takes a GPU.
    """

    def __init__(self, native: tokenizers.Tokenizer) -> None:
        self._native = native

    def __missing__(self, text: str) -> bytes:
        composed, offsets = compose(text)
        numbers = array("i")
        for first, last, is_symbol in split_at_symbols(composed):
            for piece, start, end in self._encode(composed[first:last]):
                numbers.extend((piece, offsets[first + start], offsets[first + end], is_symbol))
        if len(self) >= MEMO_ENTRIES:
            self.clear()
        packed = numbers.tobytes()
        if len(text) <= LONGEST_MEMO_KEY:
            self[text] = packed
        return packed

    def _encode(self, text: str) -> Iterator[tuple[int, int, int]]:
        encoding = self._native.encode(text)
        spans = pairwise([*encoding.offsets, (len(text), len(text))])
        for piece, ((start, end), (following, _)) in zip(encoding.ids, spans, strict=True):
            # An uncased model drops accents, so a word's last one lies outside its pieces.
            while end < following and unicodedata.category(text[end]) == "Mn":
                end += 1
            yield piece, start, end


class WordPieceTokenizer:
    """BERT's tokenizer, except that it composes accents and splits words at symbols.

    BERT makes one unknown piece of a name and the emoji that it touches, which hides the name.
    A literal "[SEP]" in a line is text like any other.
    """

    def __init__(self, folder: Path, embeddings: int) -> None:
        settings = read_settings(folder, WORDPIECE_CLASSES)
        vocabulary, added = _read_vocabulary(folder, settings)
        if missing := {"[CLS]", "[SEP]", "[UNK]"} - vocabulary.keys():
            raise PrepError(f"the vocabulary in {folder} lacks {min(missing)}", USE_ANOTHER)
        plain = [token.content for token in added if not token.special]
        if spaced := [token for token in plain if " " in token]:
            raise PrepError(
                f"ner cannot run the added token {spaced[0]!r} of {folder}", USE_ANOTHER
            )
        self.cls_id, self.sep_id = vocabulary["[CLS]"], vocabulary["[SEP]"]

        native = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary))
        native.normalizer = tokenizers.normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", "A" not in vocabulary),
        )
        native.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        # Special tokens are never matched, but the ids of later tokens count them.
        native.add_tokens(added)
        native.encode_special_tokens = True
        check_size(folder, map(native.get_vocab().__getitem__, [*vocabulary, *plain]), embeddings)
        self.native = native
        self._memo = _PieceMemo(native)
        self._starts_word = np.ones(embeddings, bool)
        self._starts_word[[n for piece, n in vocabulary.items() if piece.startswith("##")]] = False

    def split(self, texts: Sequence[str]) -> WordPieces:
        chunks = " ".join(texts).split(" ")
        packed = list(map(self._memo.__getitem__, chunks))
        rows = np.frombuffer(b"".join(packed), np.intc).reshape(-1, 4)
        ids, start, end, is_symbol = rows.T
        chunk_start = np.repeat(_starts(chunks)[:-1], _lengths(packed) // (4 * rows.itemsize))
        line_starts = _starts(texts)
        bounds = np.searchsorted(chunk_start, line_starts)
        line = np.repeat(np.arange(len(texts)), np.diff(bounds))
        shift = chunk_start - line_starts[line]
        starts_word = self._starts_word[ids]
        return WordPieces(
            bounds, ids, line, start + shift, end + shift, starts_word, is_symbol != 0
        )


def read_settings(folder: Path, classes: Sequence[str]) -> dict[str, Any]:
    """Return a model's tokenizer_config.json, refusing a tokenizer of any other class."""
    path = folder / "tokenizer_config.json"
    settings = read_json(path) if path.is_file() else {}
    class_name = settings.get("tokenizer_class") or classes[0]
    if class_name.removesuffix("Fast") not in classes:
        raise PrepError(f"ner cannot run the {class_name} of {folder}", USE_ANOTHER)
    return settings


def check_size(folder: Path, ids: Iterable[int], embeddings: int) -> None:
    """Refuse ids that have no embedding, since a GPU reads such a row without complaint."""
    if max(ids) >= embeddings:
        raise PrepError(
            f"the vocabulary in {folder} is larger than the model's {embeddings} pieces",
            "Save the model together with the tokenizer that it was trained with.",
        )


def _lengths(items: Iterable[Sized]) -> Integers:
    return np.fromiter(map(len, items), np.int64)


def _starts(texts: Iterable[str]) -> Integers:
    """Return where each text starts when they are joined by spaces, and where the next would."""
    return np.append([0], np.cumsum(_lengths(texts) + 1))


def _read_vocabulary(
    folder: Path, settings: dict[str, Any]
) -> tuple[dict[str, int], list[tokenizers.AddedToken]]:
    """Return the ids of the WordPieces, and the added tokens in the order of their ids."""
    if (path := folder / "tokenizer.json").is_file():
        saved = read_json(path)
        if not saved.get("model", {}).get("max_input_chars_per_word"):
            raise PrepError(f"ner cannot run {path}: it is not a WordPiece tokenizer", USE_ANOTHER)
        vocabulary = saved["model"]["vocab"]
        added = {token["id"]: token for token in saved.get("added_tokens", ())}
    elif not (folder / "vocab.txt").is_file():
        raise PrepError(f"ner cannot run {folder}: it has no WordPiece tokenizer", USE_ANOTHER)
    else:
        lines = (folder / "vocab.txt").read_text("utf-8", "replace").removesuffix("\n").split("\n")
        vocabulary = {piece: index for index, piece in enumerate(lines)}
        listed = read_json(path) if (path := folder / "added_tokens.json").is_file() else {}
        added = {n: {"content": token} for token, n in listed.items() if token not in vocabulary}
    added |= {int(n): token for n, token in settings.get("added_tokens_decoder", {}).items()}
    # Not lstrip and rstrip: they change no id, and would draw spaces into a span.
    flags = "single_word", "normalized", "special"
    return vocabulary, [
        tokenizers.AddedToken(token["content"], **{f: token[f] for f in flags if f in token})
        for _, token in sorted(added.items())
    ]
