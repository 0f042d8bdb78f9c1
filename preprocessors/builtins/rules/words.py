"""The month names, scale words and currency names of all the languages, from `languages.py`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

WORDS_FILE = Path(__file__).with_name("words.json")


@cache
def words(kind: str) -> dict[str, Any]:
    """Return the words of a kind, in lower case, each with its month, power of ten or code."""
    return dict(json.loads(WORDS_FILE.read_bytes())[kind])
