"""Placeholder templates such as `<{label}_{n}>`."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from string import Formatter

from preprocessors.errors import UsageError

NONE = "none"

GAP = "(?: |\xa0)*+"


class Template:
    """A checked placeholder template, which writes placeholders and recognises them."""

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            parsed = list(Formatter().parse(text))
        except ValueError:
            raise _invalid(text, "has an unmatched brace") from None
        self._pieces = [(literal, field) for literal, field, _, _ in parsed]
        fields = [field for _, field in self._pieces if field is not None]
        self.numbered, self.labelled = "n" in fields, "label" in fields
        if not text or not text.isprintable():
            raise _invalid(text, "is empty or holds a control character")
        if set(fields) - {"label", "n"} or any(form or cast for _, _, form, cast in parsed):
            raise _invalid(text, "has a field other than {label} and {n}")
        if len(set(fields)) < len(fields):
            raise _invalid(text, "repeats a field")
        if self.numbered and "label" not in fields:
            raise _invalid(text, "has {n} without {label}")
        if self.numbered and not re.search(r"\{n\}(\D|$)(?<!\{n\})", text):
            raise _invalid(text, "needs something other than a digit after {n}")

    @cached_property
    def delimited(self) -> bool:
        """Tell whether a placeholder has a sign at both ends, so that no word can pass for it."""
        return bool(re.fullmatch(r"[^\w\s].*[^\w\s]", self.text.format(label="A", n=1)))

    @cached_property
    def telltale_bytes(self) -> bytes:
        """Bytes of which every look-alike has one: the first sign, plain, escaped or full-width."""
        sign = re.search(r"[^\w\s-]", "".join(text for text, _ in self._pieces))
        return sign[0].encode()[:1] + b"&\xef" if sign else b""

    def fill(self, label: str, n: int) -> str | None:
        """Return the placeholder, or None if the text is to be left alone."""
        return None if self.text == NONE else self.text.format(label=label, n=n)

    def look_alikes(self, labels: Iterable[str]) -> re.Pattern[bytes]:
        """Match these labels' placeholders, however mangled. Captures `label` and `n`."""
        return re.compile(self.pattern("|".join(map(loosely, labels))).encode(), re.IGNORECASE)

    def number_of(self, placeholder: str | None, label: str) -> int:
        """Return the number that `fill` was given, or 0 if the template has none."""
        if not (placeholder and self.numbered):
            return 0
        before, after = self.text.format(label=label, n="\n").split("\n")
        return int(placeholder[len(before) : -len(after)])

    def numbers_in(self, line: bytes, label: str, labels: Iterable[str]) -> set[int]:
        """Return the numbers that a line's own text has taken, for `label` and its like."""
        alike = (other for other in labels if fold_label(other) == fold_label(label))
        return {int(literal["n"]) for literal in self.look_alikes(alike).finditer(line)}

    def pattern(self, label: str) -> str:
        """Return a pattern for mangled placeholders, given one for their label."""
        fields = {"label": f"(?P<label>{label})", "n": r"(?P<n>[0-9]{1,9})", None: ""}
        parts = [part for text, field in self._pieces for part in (loosely(text), fields[field])]
        return GAP.join(filter(None, parts))


def loosely(text: str) -> str:
    """Return a pattern for a text as tokenisers and models may change it. It suits bytes too."""
    return GAP.join(map(_spellings, re.findall(r"[^\W_]+|\S", text)))


@lru_cache(4096)
def fold_label(label: str) -> str:
    """Return what is left of a label once it is mangled. Labels that fold alike share numbers."""
    return re.sub(r"[\W_]", "", label).casefold()


def _spellings(part: str) -> str:
    if part in "_-":
        return "(?:[_-]|(?<![0-9]))"
    if part.isascii() and not part.isalnum():
        # Moses writes < as &lt;, and Chinese and Japanese write it as ＜.
        named = {"<": "lt", ">": "gt", "&": "amp", '"': "quot"}.get(part, f"#{GAP}{ord(part)}")
        return f"(?:&{GAP}{named}{GAP};|{re.escape(part)}|{chr(ord(part) + 0xFEE0)})"
    cases = (dict.fromkeys([letter, letter.lower(), letter.upper()]) for letter in part)
    return part if part.isascii() else "".join(f"(?:{'|'.join(forms)})" for forms in cases)


def _invalid(template: str, problem: str) -> UsageError:
    advice = "Try '<{label}_{n}>', '{label}{n}X', '<{label}>' or none."
    return UsageError(f"the placeholder {template!r} {problem}", advice)
