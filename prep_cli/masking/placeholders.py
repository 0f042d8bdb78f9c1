"""Placeholder templates such as `<{label}_{n}>`."""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from string import Formatter

from preprocessors.errors import UsageError

NONE = "none"
FAKE = "fake"

HASH_DIGITS = 16
"""Among 100 million values, the chance that any two have the same 64 bits is 1 in 3,700."""

GAP = "(?: |\xa0)*+"

_SPLIT = r"(?:[ \xa0▁Ġ\\]|##|@@){0,4}+"
"""What may come between two subwords. The backslash is Markdown's, as in `\\_`."""
_UNKNOWN = r"<unk>|\[UNK\]|(?<![^\s(]) ⁇|⁇"
"""What a tokenizer writes for a sign that it lacks. SentencePiece puts spaces around its ⁇."""
TOKENIZER_MARK = re.compile(f"[▁Ġ]|##|@@|{_UNKNOWN}")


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
        self.numbered, self.hashed, self.labelled = (
            "n" in fields,
            "hash" in fields,
            "label" in fields,
        )
        self.keyed = self.hashed or text == FAKE
        """Whether its placeholders are pseudonyms, which a key decides."""
        self._digits, self._base = "[0-9]{1,9}", 10
        if not text or not text.isprintable():
            raise _invalid(text, "is empty or holds a control character")
        has_form = any(cast or (form and field != "hash") for _, field, form, cast in parsed)
        if set(fields) - {"label", "n", "hash"} or has_form:
            raise _invalid(text, "has a field other than {label}, {n} and {hash}")
        if len(set(fields)) < len(fields):
            raise _invalid(text, "repeats a field")
        if self.numbered and (self.hashed or not self.labelled):
            raise _invalid(
                text, "has {n} with {hash}" if self.hashed else "has {n} without {label}"
            )
        if self.numbered and not re.search(r"\{n\}(\D|$)(?<!\{n\})", text):
            raise _invalid(text, "needs something other than a digit after {n}")
        if self.hashed:
            length = next(form for _, field, form, _ in parsed if field == "hash") or HASH_DIGITS
            if length not in (HASH_DIGITS, *map(str, range(4, 33))):
                raise _invalid(text, "needs a length from 4 to 32, as in {hash:8}")
            self._hash_digits, self._digits, self._base = int(length), f"[0-9a-f]{{{length}}}", 16

    @property
    def identifies(self) -> bool:
        """Whether a placeholder stands for one value in its line, however often it occurs."""
        return self.numbered or self.keyed

    @cached_property
    def delimited(self) -> bool:
        """Tell whether a placeholder has a sign at both ends, so that no word can pass for it."""
        return bool(re.fullmatch(r"[^\w\s].*[^\w\s]", self._spell("A", "1")))

    @cached_property
    def telltale_bytes(self) -> bytes:
        """Bytes of which every look-alike has one: the first sign, plain, escaped or full-width."""
        sign = re.search(r"[^\w\s-]", "".join(text for text, _ in self._pieces))
        return sign[0].encode()[:1] + b"&\xef" if sign else b""

    def fill(self, label: str, n: int) -> str | None:
        """Return the placeholder, or None if the text is to be left alone."""
        return None if self.text == NONE else self._spell(label, str(n))

    def fill_hash(self, label: str, digest: bytes) -> str:
        return self._spell(label, digest.hex()[: self._hash_digits])

    def exact(self, labels: Iterable[str]) -> re.Pattern[str]:
        """Match these labels' placeholders as they are spelt, with any number or hash."""
        shapes = sorted({self._spell(label, "\n") for label in labels}, key=len, reverse=True)
        patterns = (self._digits.join(map(re.escape, shape.split("\n"))) for shape in shapes)
        return re.compile("|".join(patterns) or "(?!)")

    def look_alikes(self, labels: Iterable[str]) -> re.Pattern[bytes]:
        """Match these labels' placeholders, however mangled. Captures `label` and `n`."""
        return re.compile(self.pattern("|".join(map(loosely, labels))).encode(), re.IGNORECASE)

    def number_of(self, placeholder: str | None, label: str) -> int:
        """Return a placeholder's number or hash, or 0 if the template has neither."""
        if not (placeholder and (self.numbered or self.hashed)):
            return 0
        before, after = self._spell(label, "\n").split("\n")
        return int(placeholder.removeprefix(before).removesuffix(after), self._base)

    def key_of(self, placeholder: str, label: str) -> tuple[str, int]:
        """Return what `parse` gives for any spelling of this placeholder."""
        return fold_label(label) if self.labelled else "", self.number_of(placeholder, label)

    def parse(self, match: re.Match[str]) -> tuple[str, int]:
        """Return the folded label and the number or hash of a match of `pattern` or `damaged`."""
        fields = match.groupdict()
        number = re.sub(r"[^0-9a-fA-F]", "", fields.get("n", "0"))
        return fold_label(fields.get("label", "").replace("Ġ", "")), int(number, self._base)

    def numbers_in(self, line: bytes, label: str, labels: Iterable[str]) -> set[int]:
        """Return the numbers that a line's own text has taken, for `label` and its like."""
        alike = (other for other in labels if fold_label(other) == fold_label(label))
        return {int(literal["n"]) for literal in self.look_alikes(alike).finditer(line)}

    def pattern(self, label: str) -> str:
        """Return a pattern for mangled placeholders, given one for their label."""
        number = f"(?P<n>{self._digits})"
        fields = {"label": f"(?P<label>{label})", "n": number, "hash": number, None: ""}
        parts = [part for text, field in self._pieces for part in (loosely(text), fields[field])]
        return GAP.join(filter(None, parts))

    def damaged(self, labels: Iterable[str]) -> re.Pattern[str]:
        """Match these labels' placeholders split into subwords, or with signs lost or unknown.

        Captures `label`, `n`, and each sign that is left. Plain words such as "number 1" match too.
        """
        spelling = self._spell("\n", "\r").replace(" ", "")
        body = spelling.strip("".join(c for c in spelling if c.isprintable() and not c.isalnum()))
        opening, _, closing = spelling.partition(body)
        opening, closing = (
            _SPLIT.join(sign if sign in "_-" else _spellings(sign) for sign in signs)
            for signs in (opening, closing)
        )
        if self.hashed:
            number = f"[0-9a-f](?:{_SPLIT}[0-9a-f]){{{self._hash_digits - 1}}}"
        else:  # Only a closing sign shows that digits after a space belong to the number.
            number = f"[0-9](?:{_SPLIT}[0-9]){{1,3}}(?={_SPLIT}{closing or '(?!)'})"
            number += "|[0-9](?:(?:@@ | ##)?[0-9]){0,8}+"
        names = (_SPLIT.join(map(re.escape, label)) for label in sorted(labels, key=len)[::-1])
        fields = {"\n": f"(?P<label>{'|'.join(names)})", "\r": f"(?P<n>{number})"}
        parts = [fields.get(c) or (c if c.isalnum() else f"({re.escape(c)})?") for c in body]
        if self.numbered and body[-1].isalpha():  # The X of NUMBER1X serves as a closing sign.
            parts[-1] = f"({parts[-1]})"
        pattern = _SPLIT.join(parts)
        if opening:
            pattern = f"(?:(?:{_UNKNOWN}|({opening})){_SPLIT})?{pattern}"
        if closing:
            pattern += f"(?:{_SPLIT}(?:{_UNKNOWN}|({closing})))?"
        return re.compile(pattern, re.IGNORECASE)

    def _spell(self, label: str, number: str) -> str:
        fields = {"label": label, "n": number, "hash": number, None: ""}
        return "".join(text + fields[field] for text, field in self._pieces)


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
    advice = "Try '<{label}_{n}>', '{label}{n}X', '<{label}>', '<{label}_{hash}>', fake or none."
    return UsageError(f"the placeholder {template!r} {problem}", advice)
