"""Case restoration for lines in one case, from the spellings in a cased model's vocabulary."""

import re
from itertools import pairwise
from math import inf

from tokenizers import Tokenizer

# Not the endings of it's, don't and we'll.
_WORD = re.compile(r"(?<!\w)(?!(?<=['’])(?:[stdm]|ll|re|ve)\b)(?:[^\W\d_][\u0300-\u036f]*)+")
_NO_VOWELS = re.compile("[b-df-hj-np-tv-xz]+")

# A vocabulary lists words from the commonest down, so ranks stand in for frequencies. The limits
# favour capitals, as a needless one misleads a model less than a missing one.
COMMON_WORDS = 100
MAX_RATIO = 2
MAX_RATIO_BESIDE_A_CAPITAL = 6


class CaseRestorer:
    """A guesser of capitals. It never changes a line's length, so offsets hold for both."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        vocabulary = tokenizer.get_vocab()
        pieces = sorted(vocabulary, key=vocabulary.__getitem__)
        if "<s>" in vocabulary:  # RoBERTa and XLM-R mark the pieces that start a word.
            pieces = [tokenizer.decode([vocabulary[p]]).strip() for p in pieces if p[:1] in "Ġ▁"]
        words = (piece for piece in pieces if len(piece) > 1 and piece.isalpha())
        self._ranks = {word: rank for rank, word in enumerate(words, 1)}

    def restore(self, text: str) -> str:
        """Return a line that is all in lower or upper case with likely capitals, others as is."""
        if not (text.islower() or text.isupper()):
            return text
        text = text.replace("İ", "i").lower()  # The one letter whose lower case is longer.
        words = list(_WORD.finditer(text))
        guesses = [self._with_capitals(word[0]) for word in words]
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
            if (is_capital[n] or n == 0) and len(spelling) == len(word[0]):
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
