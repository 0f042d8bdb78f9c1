import random
from unicodedata import normalize

import pytest

from preprocessors.helpers.ner_text import compose, split_at_symbols


@pytest.mark.parametrize(
    "parts",
    [
        ["Maria", "❤️❤️", "John"],
        ["Zoë", "👩🏽‍💻", "!"],
        ["Rome", "1️⃣2️⃣"],
        ["U2", "™"],
        ["London", "→", "Paris"],
        ["Maria", "€", "5"],
        ["5", "€", "Maria"],
        *([whole] for whole in ["£5m", "-20°C", "2½", "3×4", "5€", "a+b", "M\ufffdller", "हिन्दी"]),
    ],
    ids="|".join,
)
def test_words_are_split_at_symbols_but_numbers_keep_their_signs(parts):
    text = "".join(parts)
    found = [(text[start:end], symbol) for start, end, symbol in split_at_symbols(text)]
    assert found == [(part, index % 2 == 1) for index, part in enumerate(parts)]


def test_composing_is_nfc_and_keeps_the_offsets():
    rng = random.Random(0)
    for _ in range(300):
        letters = rng.choices("aZ ëÉệǖ서울한が≠ொ😀", k=6)
        forms = [normalize(rng.choice(["NFC", "NFD"]), letter) for letter in letters]
        composed, offsets = compose("".join(forms))
        assert composed == "".join(letters)
        assert list(offsets) == [len("".join(forms[:n])) for n in range(7)]


@pytest.mark.parametrize("text", ["", "\u0301a", "x\u0301", "\u095b", "\u037e"])
def test_composing_leaves_alone_what_it_cannot_shorten(text):
    composed, offsets = compose(text)
    assert (composed, list(offsets)) == (text, list(range(len(text) + 1)))


def test_a_long_run_of_marks_is_composed_in_linear_time():
    text = "a" + "\u0301\u0316" * 200_000
    composed, offsets = compose(text)
    assert (composed[0], len(composed), offsets[-1]) == ("á", len(text) - 1, len(text))
