#!/usr/bin/env python3
"""The baseline: what people write by hand. One regex per line, a list of triples, one pickle.

    recipe.py run SOURCE [--guarded]    write SOURCE.recipe.pickle
    recipe.py stream SOURCE             print its masked text

`--guarded` is the same recipe as an expert would tune it, with a lookahead that skips hopeless
starts. These patterns fix the yardstick's cost. They are not a model for prep's rules, which must
be more exact.
"""

import pickle
import re
import sys

MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t(?:ember)?)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
NUMBER = r"(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?"
DAY = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?"
OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
SCALE = r"(?: (?:thousand|million|billion|trillion)\b|(?:bn|[kKmM])\b)?"
MERIDIEM = r" ?(?:[ap]\.m\.|[ap]m\b|[AP]M\b)"
PATTERNS = {
    "URL": r"""\b(?:https?://|www\.)[^ \t\r\n<>"]*[^ \t\r\n<>".,;:!?)\]']""",
    "EMAIL": r"\b\w[\w.+-]*@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}\b",
    "IP": rf"\b{OCTET}(?:\.{OCTET}){{3}}\b",
    "DATE": rf"\b(?:\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/(?:\d{{4}}|\d\d)"
    rf"|{MONTH}\.? (?:\d{{4}}|{DAY}(?:,? \d{{4}})?)|{DAY} (?:of )?{MONTH}(?:,? \d{{4}})?)\b",
    "TIME": rf"\b(?:(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d)?(?:{MERIDIEM}|\b)"
    rf"|(?:1[0-2]|[1-9]){MERIDIEM})",
    "PHONE": r"(?:\+\d{1,3}[ -]\d{2,4}[ -]\d{3,4}[ -]\d{3,4}|\(\d{3}\) ?\d{3}-\d{4}"
    r"|\b\d{3}[-.]\d{3}[-.]\d{4})\b",
    "MONEY": rf"(?:\$|£|€) ?{NUMBER}{SCALE}"
    rf"|\b{NUMBER}{SCALE} (?:dollars|euros|pounds|USD|EUR|GBP)\b",
    "PERCENT": rf"\b{NUMBER}(?: ?%| per ?cent\b)",
    "ORDINAL": r"\b\d+(?:st|nd|rd|th)\b",
    "NUMBER": rf"\b{NUMBER}\b",
    "MENTION": r"\B@\w+",
    "HASHTAG": r"\B#[A-Za-z]\w*",
}
GUARD = r"(?=[\d$+(@#£€]|\b(?:[JFMASOND][aepuco]|ht|ww|[\w.+-]++@))"


def preprocess(pattern: re.Pattern[str], line: str) -> tuple[str, list[tuple], str]:
    entities: list[tuple] = []
    seen: dict[str | None, int] = {}

    def placeholder(match: re.Match[str]) -> str:
        label = match.lastgroup
        seen[label] = seen.get(label, 0) + 1
        entities.append((match.start(), match.end(), label, match.group()))
        return f"<{label}_{seen[label]}>"

    return pattern.sub(placeholder, line), entities, line


def compiled(guarded: bool) -> re.Pattern[str]:
    either = "|".join(f"(?P<{label}>{pattern})" for label, pattern in PATTERNS.items())
    return re.compile(f"{GUARD}(?:{either})" if guarded else either, re.ASCII)


def run(source: str, guarded: bool) -> None:
    pattern = compiled(guarded)
    with open(source, encoding="utf-8", newline="\n") as lines:
        records = [preprocess(pattern, line.rstrip("\n")) for line in lines]
    with open(f"{source}.recipe.pickle", "wb") as cache:
        pickle.dump(records, cache, protocol=5)


def stream(source: str) -> None:
    with open(f"{source}.recipe.pickle", "rb") as cache:
        sys.stdout.writelines(text + "\n" for text, _, _ in pickle.load(cache))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["run", source, *flags]:
            run(source, guarded="--guarded" in flags)
        case ["stream", source]:
            stream(source)
        case _:
            sys.exit(__doc__)
