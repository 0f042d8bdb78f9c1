"""From lines to the ids of pieces: the tokenizers, and what their vocabularies tell of a text."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any
from unicodedata import category

import numpy as np
from numpy.typing import NDArray
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors

from preprocessors.block import Integers
from preprocessors.builtins.ner.architecture import (
    ROBERTA_TYPES,
    USE_ANOTHER,
    Architecture,
    read_json,
)
from preprocessors.errors import PrepError
from preprocessors.helpers.ner_text import compose, split_at_symbols
from preprocessors.helpers.scripts import script_of

UNSPACED_SCRIPTS = ("Han", "Kana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")

# An English vocabulary has the single letters of many scripts. One that was made for a script has
# many longer pieces too, or thousands of characters.
ENOUGH_LONG_PIECES = 100
ENOUGH_CHARACTERS = 1000


def known_scripts(tokenizer: Tokenizer) -> set[str]:
    """Return the scripts that a tokenizer's vocabulary covers. Latin always counts as one."""
    characters, long_pieces = Counter[str](), Counter[str]()
    decoded = (tokenizer.decode([n]) for n in range(tokenizer.get_vocab_size()))
    for piece in {piece.strip("# ") for piece in decoded} - {""}:
        (long_pieces if len(piece) > 1 else characters)[script_of(piece[0])] += 1
    return {"Latin"} | {
        script
        for script in characters | long_pieces
        if long_pieces[script] >= ENOUGH_LONG_PIECES or characters[script] >= ENOUGH_CHARACTERS
    }


WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer")
MEMO_ENTRIES = 500_000
LONGEST_MEMO_KEY = 32


@dataclass(frozen=True, slots=True)
class WordPieces:
    """The concatenated pieces of some lines. Line `n` has `bounds[n]` to `bounds[n + 1]`."""

    bounds: Integers
    ids: Integers
    start: Integers
    end: Integers
    starts_word: NDArray[np.bool_]
    is_symbol: NDArray[np.bool_]


class _PieceMemo(dict[str, bytes]):
    """A memo from text without spaces to its pieces: id, start, end and `is_symbol`, as C ints.

    No piece crosses a space, and most words have been seen before. Without the memo, tokenizing a
    line would take a core longer than tagging it takes a GPU.
    """

    def __init__(self, native: Tokenizer) -> None:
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
            while end < following and category(text[end]) == "Mn":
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
        self.before, self.after = [vocabulary["[CLS]"]], [vocabulary["[SEP]"]]

        native = Tokenizer(models.WordPiece(vocabulary))
        native.normalizer = normalizers.BertNormalizer(
            handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
            strip_accents=settings.get("strip_accents"),
            lowercase=settings.get("do_lower_case", "A" not in vocabulary),
        )
        native.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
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
        shift = chunk_start - np.repeat(line_starts[:-1], np.diff(bounds))
        starts_word = self._starts_word[ids]
        return WordPieces(bounds, ids, start + shift, end + shift, starts_word, is_symbol != 0)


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
) -> tuple[dict[str, int], list[AddedToken]]:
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
        AddedToken(token["content"], **{f: token[f] for f in flags if f in token})
        for _, token in sorted(added.items())
    ]


_WORD_OF_KINDS = re.compile(r"a[am]*|s+|.m*")
"""A word, in a line of the letters that `_kind` gives, with s for a symbol."""


class LineTokenizer:
    """A model's own tokenizer, run on whole lines, with words found from their characters.

    It is for pieces that do not say where a word starts, such as RoBERTa's and XLM-R's. As in BERT,
    punctuation and symbols split words. In a script without spaces, each piece is one.
    `before` and `after` are the ids of the special tokens around each window.
    """

    def __init__(self, native: Tokenizer, before: list[int], after: list[int]) -> None:
        native.no_padding()
        native.no_truncation()
        native.encode_special_tokens = True
        # RoBERTa's own would trim offsets, and can cut a line's first letter.
        native.post_processor = processors.ByteLevel(trim_offsets=False)
        self.native, self.before, self.after = native, before, after

    def split(self, texts: Sequence[str]) -> WordPieces:
        rows = [(line, *piece) for line, text in enumerate(texts) for piece in self._pieces(text)]
        line, ids, start, end, starts_word, is_symbol = np.array(rows, np.int64).reshape(-1, 6).T
        bounds = np.searchsorted(line, np.arange(len(texts) + 1))
        return WordPieces(bounds, ids, start, end, starts_word != 0, is_symbol != 0)

    def _pieces(self, text: str) -> Iterator[tuple[int, int, int, bool, bool]]:
        """Yield each piece's id, start and end, whether it starts a word, and if it is a symbol."""
        text, offsets = compose(text)
        kinds = "".join(
            "s" * (end - start) if is_symbol else "".join(map(_kind, text[start:end]))
            for start, end, is_symbol in split_at_symbols(text)
        )
        word_starts = {word.start() for word in _WORD_OF_KINDS.finditer(kinds)}
        encoding = self.native.encode(text, add_special_tokens=False)
        covered = word_end = 0
        for piece, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            # A piece may hold the space before it. A bare tab is no part of the next word.
            start = end - len(text[start:end].lstrip() or text[start:end].lstrip(" "))
            is_space = not text[start : start + 1].strip()
            # Several pieces can share a character: its bytes, or a bare marker for the space.
            is_new = start > covered or (start == covered and start in word_starts)
            starts_word = not covered or (is_new and not is_space)
            covered = max(covered, end, start + 1)
            word_end = word_end if is_space else end
            is_symbol = is_space or kinds[start] == "s"
            yield piece, offsets[start], offsets[word_end], starts_word, is_symbol


def read_tokenizer(folder: Path, architecture: Architecture) -> WordPieceTokenizer | LineTokenizer:
    """Return the tokenizer in the folder of a model that `ner` runs."""
    embeddings = architecture.vocabulary
    if architecture.model_type not in ROBERTA_TYPES:
        return WordPieceTokenizer(folder, embeddings)
    settings = read_settings(folder, ("RobertaTokenizer", "XLMRobertaTokenizer"))
    try:
        native = _read_native(folder)
    except Exception as error:  # tokenizers raises nothing more specific.
        raise PrepError(f"cannot read the tokenizer in {folder}: {error}", USE_ANOTHER) from error
    if isinstance(native.model, models.BPE):  # As in transformers, the settings win.
        prefix = bool(settings.get("add_prefix_space"))
        native.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
    cls_id, sep_id = native.token_to_id("<s>"), native.token_to_id("</s>")
    if cls_id is None or sep_id is None:
        raise PrepError(f"the vocabulary in {folder} lacks <s> or </s>", USE_ANOTHER)
    added = [n for n, token in native.get_added_tokens_decoder().items() if not token.special]
    check_size(folder, [native.get_vocab_size(with_added_tokens=False) - 1, *added], embeddings)
    return LineTokenizer(native, [cls_id], [sep_id])


def _read_native(folder: Path) -> Tokenizer:
    if (path := folder / "tokenizer.json").is_file() or not (folder / "vocab.json").is_file():
        return Tokenizer.from_file(str(path))
    native = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    added = read_json(path) if (path := folder / "added_tokens.json").is_file() else {}
    native.add_tokens(sorted(added, key=added.__getitem__))
    return native


@cache
def _kind(character: str) -> str:
    """Return a: part of a word, m: a mark or joiner, or ".": anything else."""
    if category(character) in ("Mn", "Mc", "Cf"):
        return "m"
    is_letter = character.isalnum() or character == "\ufffd"
    return "a" if is_letter and script_of(character) not in UNSPACED_SCRIPTS else "."


# Not the endings of it's, don't and we'll.
_WORD = re.compile(r"(?<!\w)(?!(?<=['’])(?:[stdm]|ll|re|ve)\b)(?:[^\W\d_][\u0300-\u036f]*)+")
_NO_VOWELS = re.compile("[b-df-hj-np-tv-xz]+")

# A vocabulary lists words from the commonest down, so ranks stand in for frequencies. The limits
# favour capitals, as a needless one misleads a model less than a missing one.
COMMON_WORDS = 100
MAX_RATIO = 2
MAX_RATIO_BESIDE_A_CAPITAL = 6

FEW_CAPITALS = 1


def _has_few_capitals(text: str) -> bool:
    """Tell whether few words have a capital, apart from I, acronyms and a sentence's first."""
    inner = re.findall(r"(?<=[^\s.!?:>\]\"“])\s+([^\W\d_]+)", text)
    return sum(len(word) > 1 and word.istitle() for word in inner) <= FEW_CAPITALS


class CaseRestorer:
    """A guesser of capitals, from the spellings in a cased model's vocabulary.

    It never changes a line's length, so offsets hold for both.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        vocabulary = tokenizer.get_vocab()
        pieces = sorted(vocabulary, key=vocabulary.__getitem__)
        if "<s>" in vocabulary:  # RoBERTa and XLM-R mark the pieces that start a word.
            pieces = [tokenizer.decode([vocabulary[p]]).strip() for p in pieces if p[:1] in "Ġ▁"]
        words = (piece for piece in pieces if len(piece) > 1 and piece.isalpha())
        self._ranks = {word: rank for rank, word in enumerate(words, 1)}

    def restore(self, text: str) -> str:
        """Return a line with likely capitals if it has few or nothing else, and others as is."""
        if text.isupper():
            text = text.replace("İ", "i").lower()  # The one letter whose lower case is longer.
        elif not (text.islower() or _has_few_capitals(text)):
            return text
        words = list(_WORD.finditer(text))
        guesses = [self._with_capitals(word[0].lower()) for word in words]
        is_capital = [ratio < MAX_RATIO for _, ratio in guesses]
        neighbours = [
            (n, n + 1)
            for n, (left, right) in enumerate(pairwise(words))
            if text[left.end() : right.start()] in (" ", "-")
        ]
        for n, other in [*neighbours, *(pair[::-1] for pair in reversed(neighbours))]:
            is_capital[other] |= is_capital[n] and guesses[other][1] < MAX_RATIO_BESIDE_A_CAPITAL

        characters = list(text)
        for n, (word, (spelling, _)) in enumerate(zip(words, guesses, strict=True)):
            if (is_capital[n] or n == 0) and word[0].islower() and len(spelling) == len(word[0]):
                characters[word.start() : word.end()] = spelling
        return "".join(characters)

    def _with_capitals(self, word: str) -> tuple[str, float]:
        """Return a word's usual spelling with capitals, and the ratio of its rank to the word's."""
        if len(word) == 1:
            return word.upper(), inf if word == "a" else 0
        ranks = self._ranks
        spelling = min(word.capitalize(), word.upper(), key=lambda form: ranks.get(form, inf))
        if word not in ranks:  # Most likely a name or an acronym.
            is_acronym = spelling not in ranks and _NO_VOWELS.fullmatch(word)
            return word.upper() if is_acronym else spelling, 0
        if ranks[word] <= COMMON_WORDS:
            return word.capitalize(), inf
        return spelling, ranks.get(spelling, inf) / ranks[word]
