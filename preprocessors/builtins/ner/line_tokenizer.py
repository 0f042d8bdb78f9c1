"""Tokenizers whose pieces do not say where a word starts, such as RoBERTa's and XLM-R's."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from unicodedata import category

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from preprocessors.builtins.ner.architecture import USE_ANOTHER, read_json
from preprocessors.builtins.ner.scripts import UNSPACED_SCRIPTS, script_of
from preprocessors.builtins.ner.tokenizer import WordPieces, check_size, read_settings
from preprocessors.errors import PrepError
from preprocessors.helpers.ner_text import compose, split_at_symbols

_WORD_OF_KINDS = re.compile(r"a[am]*|s+|.m*")
"""A word, in a line of the letters that `_kind` gives, with s for a symbol."""


class LineTokenizer:
    """A model's own tokenizer, run on whole lines, with words found from their characters.

    As in BERT, punctuation and symbols split words. In a script without spaces, each piece is one.
    """

    def __init__(self, native: Tokenizer) -> None:
        native.no_padding()
        native.no_truncation()
        native.encode_special_tokens = True
        # RoBERTa's own would trim offsets, and can cut a line's first letter.
        native.post_processor = processors.ByteLevel(trim_offsets=False)
        self.native = native

    def split(self, texts: Sequence[str]) -> WordPieces:
        rows = [(line, *piece) for line, text in enumerate(texts) for piece in self._pieces(text)]
        line, ids, start, end, starts_word, is_symbol = np.array(rows, np.int64).reshape(-1, 6).T
        bounds = np.searchsorted(line, np.arange(len(texts) + 1))
        return WordPieces(bounds, ids, line, start, end, starts_word != 0, is_symbol != 0)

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


class RobertaTokenizer(LineTokenizer):
    """The tokenizer in the folder of a RoBERTa or XLM-R model."""

    def __init__(self, folder: Path, embeddings: int) -> None:
        settings = read_settings(folder, ("RobertaTokenizer", "XLMRobertaTokenizer"))
        try:
            native = _read_native(folder)
        except Exception as error:  # tokenizers raises nothing more specific.
            raise PrepError(
                f"cannot read the tokenizer in {folder}: {error}", USE_ANOTHER
            ) from error
        if isinstance(native.model, models.BPE):  # As in transformers, the settings win.
            prefix = bool(settings.get("add_prefix_space"))
            native.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=prefix)
        super().__init__(native)
        cls_id, sep_id = native.token_to_id("<s>"), native.token_to_id("</s>")
        if cls_id is None or sep_id is None:
            raise PrepError(f"the vocabulary in {folder} lacks <s> or </s>", USE_ANOTHER)
        self.cls_id, self.sep_id = cls_id, sep_id
        added = [n for n, token in native.get_added_tokens_decoder().items() if not token.special]
        check_size(folder, [native.get_vocab_size(with_added_tokens=False) - 1, *added], embeddings)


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
