"""Run a tokenizer.json of GPT-2's kind on tiktoken, which gives the same ids ten times as fast."""

import re
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
import tiktoken

from preprocessors.block import Integers

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_TO_BYTES = dict(zip(count(256), (byte for byte in range(256) if byte not in _PRINTABLE)))
"""A byte-level vocabulary spells the other bytes as the characters from U+0100 on."""

_WORDS = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?[^\s\p{L}\p{N}]+"
_PATTERN = rf"(?:{_WORDS}| ?\p{{N}}+)|\s+(?!\S)|\s+"
_PATTERN_WITH_SINGLE_DIGITS = rf"(?:{_WORDS}|\p{{N}})|\s+(?![^\s\p{{N}}])|\s+"
_RARE_SCRIPTS = rb"\xf0[\x90-\x9e]"
"""Unicode keeps adding digits there, and the two libraries may not know the same ones."""


def quick_encoder(
    saved: dict[str, Any], sentinel: tuple[str, int], parse_special: bool
) -> Callable[[str], Integers | None] | None:
    """Return a function that gives a line's ids or declines it, if the file is of that kind.

    It leaves out what a post-processor adds. `sentinel` is one more token, with its id.
    """
    pattern = _pattern(saved.get("pre_tokenizer") or {})
    if saved.get("normalizer") or not (pattern and (ranks := _ranks(saved["model"]))):
        return None
    encoding = tiktoken.Encoding(
        "", pat_str=pattern, mergeable_ranks=ranks, special_tokens=dict([sentinel])
    )
    added = [t for t in saved.get("added_tokens", ()) if parse_special or not t["special"]]
    declined = [re.escape(token["content"].encode()) for token in added]
    declined += [re.escape(bytes([byte])) for byte in range(256) if bytes([byte]) not in ranks]
    declined += [] if pattern == _PATTERN else [_RARE_SCRIPTS]
    is_declined = re.compile(b"|".join(declined)).search

    def encode(line: str) -> Integers | None:
        if declined and is_declined(line.encode()):
            return None
        try:
            return encoding.encode_to_numpy(line, allowed_special="all", disallowed_special=())
        except ValueError:  # Its pattern gives up on a very long run of spaces.
            return None

    return encode


def _pattern(pre_tokenizer: dict[str, Any]) -> str | None:
    """Return a pattern that splits words as this does, if one is known."""
    match pre_tokenizer.get("pretokenizers", [pre_tokenizer]):
        case [*_, {"use_regex": False}]:
            return None
        case [{"type": "ByteLevel", "add_prefix_space": False}]:
            return _PATTERN
        case [
            {"type": "Digits", "individual_digits": True},
            {"type": "ByteLevel", "add_prefix_space": False},
        ]:
            return _PATTERN_WITH_SINGLE_DIGITS
    return None


def _ranks(model: dict[str, Any]) -> dict[bytes, int] | None:
    """Return the id of each token's bytes, if that says all that the model's merges say.

    tiktoken joins the pair whose token has the lowest id. That is the same if each merge makes a
    token of its own, and those are numbered in order.
    """
    options = "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"
    if "merges" not in model or any(map(model.get, options)):
        return None
    vocabulary, merges = model["vocab"], model["merges"]
    merged = [pair.replace(" ", "") if type(pair) is str else "".join(pair) for pair in merges]
    tokens = [token for token in map(chr, [*_PRINTABLE, *_TO_BYTES]) if token in vocabulary]
    spelt = "\uffff".join(tokens + merged).translate(_TO_BYTES).split("\uffff")
    is_ordered = (np.diff([vocabulary[token] for token in merged]) > 0).all()
    if not is_ordered or max("".join(spelt), default="") > "\xff":
        return None
    pairs = zip(spelt, tokens + merged, strict=False)
    return {text.encode("latin-1"): vocabulary[token] for text, token in pairs}
