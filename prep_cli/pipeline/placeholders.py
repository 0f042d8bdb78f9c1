"""Placeholder templates such as `<{label}_{n}>`."""

import re
from collections.abc import Callable, Iterable
from string import Formatter

from preprocessors.errors import UsageError

DEFAULT_TEMPLATE = "<{label}_{n}>"
NONE = "none"


class Template:
    def __init__(self, text: str) -> None:
        self.text = text
        try:
            parsed = list(Formatter().parse(text))
        except ValueError:
            raise _refusal(text, "has an unmatched brace") from None
        self._pieces = [(literal, field) for literal, field, _, _ in parsed]
        fields = [field for _, field in self._pieces if field is not None]
        self.numbered = "n" in fields
        if not text or not text.isprintable():
            raise _refusal(text, "is empty or holds a control character")
        if set(fields) - {"label", "n"} or any(form or cast for _, _, form, cast in parsed):
            raise _refusal(text, "has a field other than {label} and {n}")
        if len(set(fields)) < len(fields):
            raise _refusal(text, "repeats a field")
        if self.numbered and "label" not in fields:
            raise _refusal(text, "has {n} without {label}")
        if self.numbered and not re.search(r"\{n\}(\D|$)(?<!\{n\})", text):
            raise _refusal(text, "needs something other than a digit after {n}")

    def fill(self, label: str, n: int) -> str | None:
        """Return the placeholder, or None if the text is to be left alone."""
        return None if self.text == NONE else self.text.format(label=label, n=n)

    def look_alikes(self, labels: Iterable[str]) -> re.Pattern[bytes]:
        """Match these labels' placeholders, in any case and with stray spaces. Captures `n`."""
        label = "|".join(map(loosely, labels))
        return re.compile(self.pattern(label, loosely, " *").encode(), re.IGNORECASE)

    def number_of(self, placeholder: str | None, label: str) -> int:
        """Return the number that `fill` was given, or 0 if the template has none."""
        if not (placeholder and self.numbered):
            return 0
        before, after = self.text.format(label=label, n="\n").split("\n")
        return int(placeholder[len(before) : -len(after)])

    def numbers_in(self, line: bytes, label: str) -> set[int]:
        """Return the numbers that a line's own text has taken for this label."""
        return {int(literal["n"]) for literal in self.look_alikes([label]).finditer(line)}

    def pattern(self, label: str, spell: Callable[[str], str], gap: str) -> str:
        """Join by `gap` a pattern for the label, one for the number, and the rest as spelt."""
        fields = {"label": f"(?P<label>{label})", "n": r"(?P<n>[0-9]{1,9})", None: ""}
        parts = [part for text, field in self._pieces for part in (spell(text), fields[field])]
        return gap.join(filter(None, parts))


def loosely(text: str) -> str:
    """Allow spaces wherever a tokeniser might put them, and either case beyond ASCII too."""
    return " *".join("".join(map(_any_case, part)) for part in re.findall(r"[^\W_]+|\S", text))


def _any_case(character: str) -> str:
    if character.isascii():
        return re.escape(character)
    return f"(?:{'|'.join(dict.fromkeys([character, character.lower(), character.upper()]))})"


def _refusal(template: str, problem: str) -> UsageError:
    advice = "Try '<{label}_{n}>', '{label}{n}X', '<{label}>' or none."
    return UsageError(f"the placeholder {template!r} {problem}", advice)
