"""The checks of `quality`, and the counts that they are made of."""

TOP_SIZES = range(2, 5)
DUPLICATE_SIZES = range(5, 11)
STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")

CHECKS: dict[str, str | None] = {
    "words": None,
    "mean_word_length": "words",
    "hashes_per_word": "words",
    "ellipses_per_word": "words",
    "bullet_lines": "lines",
    "ellipsis_lines": "lines",
    "alphabetic_words": "words",
    "stop_words": None,
    "duplicate_lines": "lines",
    "duplicate_paragraphs": "paragraphs",
    "duplicate_line_characters": "characters",
    "duplicate_paragraph_characters": "characters",
    **{f"top_{n}gram": "characters" for n in TOP_SIZES},
    **{f"duplicate_{n}grams": "characters" for n in DUPLICATE_SIZES},
    "lorem_ipsum": None,
    "curly_brackets": None,
    "sentences": None,
}
"""Each check, in order, and what its count is divided by."""

NOT_FRACTIONS = ("mean_word_length", "hashes_per_word", "ellipses_per_word")
"""The ratios that can exceed 1."""

COLUMNS = (*CHECKS, "characters", "lines", "paragraphs")
"""The counts in a record's score. Stored ratios would be rounded to either side of a threshold."""
