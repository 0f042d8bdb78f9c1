"""What replaces an entity: a template such as `<{label}_{n}>`, a pseudonym, or a fake stand-in.

A digest alone chooses each. Any change here would change users' pseudonyms.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from string import Formatter
from unicodedata import digit, normalize

from prep_cli.system.paths import is_pipe
from prep_cli.system.storage import require_local
from preprocessors.contract import STAND_IN
from preprocessors.errors import PrepError, UsageError, require_extra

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
        self.numbered = "n" in fields
        self.hashed = "hash" in fields
        self.labelled = "label" in fields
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
        if self.numbered and self.hashed:
            raise _invalid(text, "has {n} with {hash}")
        if self.numbered and not self.labelled:
            raise _invalid(text, "has {n} without {label}")
        if self.numbered and not re.search(r"\{n\}(\D|$)(?<!\{n\})", text):
            raise _invalid(text, "needs something other than a digit after {n}")
        if self.hashed:
            length = next(form for _, field, form, _ in parsed if field == "hash") or HASH_DIGITS
            if length not in (HASH_DIGITS, *map(str, range(4, 33))):
                raise _invalid(text, "needs a length from 4 to 32, as in {hash:8}")
            self._hash_digits, self._digits, self._base = int(length), f"[0-9a-f]{{{length}}}", 16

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


template_of = cache(Template)
"""Gives the same object for the same text, so that what is derived from it can be cached."""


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


@cache
def name_lists() -> tuple[list[str], list[str]]:
    """Return Faker's first and last names. Its generator is slow, and varies between versions."""
    require_extra("fake", "faker")
    from faker.providers.person.en_US import Provider

    return sorted(Provider.first_names), sorted(Provider.last_names)


def fake(label: str, value: str, digest: bytes) -> str:
    """Return the stand-in for a normalised value. A label that has none gets its digest."""
    first_names, last_names = name_lists()
    first = first_names[int.from_bytes(digest[:4]) % len(first_names)]
    last = last_names[int.from_bytes(digest[4:8]) % len(last_names)]
    number, code = int.from_bytes(digest[8:]), digest[8:].hex()
    user = f"{first}{last}{number % 10_000}".lower()
    match label:
        case "PER" | "PERSON":
            return f"{first} {last}" if " " in value else first
        case "ORG":
            return f"{first} {last} Ltd"
        case "LOC" | "GPE":
            return last + ("ville", "ford", "field", "haven", "port")[number % 5]
        case "ADDRESS":
            return f"{1 + number % 999} {last} Street"
        case "USER":
            return user
        case "MENTION":
            return f"@{user}"
        case "EMAIL":  # RFC 2606 reserves the domain.
            return f"{first}.{last}{number % 10_000}@example.com".lower()
        case "URL":
            return f"https://example.com/{code[:10]}"
        case "PHONE":  # North America keeps 555-0100 to 555-0199 for fiction.
            return f"{_area_code(number // 100)}-555-01{number % 100:02}"
        case "IP" if ":" in value:  # RFC 3849 reserves the range for documentation.
            return f"2001:db8::{digest[8:].hex(':', 2)}"
        case "IP":  # RFC 2544 reserves the range for benchmarks.
            return f"198.{18 + digest[8] % 2}.{digest[9]}.{digest[10]}"
        case "MAC":  # 02 marks an address that no maker has assigned.
            return f"02:{digest[8:13].hex(':')}"
        case "CREDIT_CARD":
            return _invalid_card(f"4{number % 10**14:014}")
        case "IBAN":  # The check digits are never 00.
            return f"DE00{number % 10**18:018}"
        case "ID":  # ZZ is no country's code.
            return f"ZZ{number % 10**10:010}"
        case "SECRET":
            return f"example-{code}"
    return f"<{label}_{digest[:8].hex()}>"


def _area_code(number: int) -> int:
    """Choose from 200 to 999, but not 911 or another N11 code, which a phone dials at once."""
    while number % 100 == 11:
        number //= 800
    return 200 + number % 800


def _invalid_card(digits: str) -> str:
    """Complete 15 digits with one that fails the Luhn check."""
    values = (int(digit) << (place % 2 == 0) for place, digit in enumerate(digits))
    digits += str((1 - sum(value // 10 + value % 10 for value in values)) % 10)
    return " ".join(digits[start : start + 4] for start in range(0, 16, 4))


KEY_VARIABLE = "PREP_KEY"
MIN_KEY_BYTES = 16
MAKE_A_KEY = "Make one with `openssl rand -hex 32 > key`, and keep it secret."

_CODES = ("PHONE", "CREDIT_CARD", "IBAN", "ID", "MAC")
"""The labels of which only the letters and digits count."""


@dataclass(frozen=True)
class Key:
    """The secret from which pseudonyms are made."""

    secret: bytes = field(repr=False)
    path: str | None = None

    @classmethod
    def find(cls, path: str | None) -> "Key | None":
        """Return the key in a file, or else the one in the environment, or else None."""
        written = _read(path) if path else os.fsencode(os.environ.get(KEY_VARIABLE, ""))
        if not (path or written):
            return None
        # An editor or a checkout may add a BOM or change the line end, and the key must stay.
        written = written.removeprefix(b"\xef\xbb\xbf").strip()
        if len(written) < MIN_KEY_BYTES:
            message = f"{path or KEY_VARIABLE}: the key is shorter than {MIN_KEY_BYTES} bytes"
            raise UsageError(message, f"It could be guessed. {MAKE_A_KEY}")
        return cls(_blake2b(written, 64), path)

    def id_for(self, template: str) -> str:
        """Return what a side file records in place of the key. It changes when pseudonyms would."""
        names = repr(name_lists()).encode() if template == FAKE else b""
        return _blake2b(names, 8, key=self.secret, person=b"key id").hex()

    def pseudonym(self, template: Template, label: str, value: str) -> str:
        """Return what replaces a value, in any line, file or run."""
        value = normalize_value(label, value)
        digest = _blake2b(f"{label}\0{value}".encode(), 16, key=self.secret)
        return template.fill_hash(label, digest) if template.hashed else fake(label, value, digest)


def own_key_path() -> str:
    """Return where `prep redact` keeps the key that it uses if none is given."""
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.abspath(os.path.join(home, "prep", "key"))


def make_key(path: str) -> None:
    """Write a new, private key, unless another process is first."""
    from tempfile import NamedTemporaryFile

    os.makedirs(folder := os.path.dirname(path), 0o700, exist_ok=True)
    with NamedTemporaryFile("w", dir=folder, encoding="ascii") as file, suppress(FileExistsError):
        print(os.urandom(32).hex(), file=file, flush=True)
        os.link(file.name, path)


def normalize_value(label: str, value: str) -> str:
    """Return what all spellings of a value share. A change here changes users' pseudonyms."""
    if "%" in value or "\\" in value or "&" in value:
        from urllib.parse import unquote

        from preprocessors.helpers.escapes import unescape

        value = unescape(unquote(value))
    value = " ".join(normalize("NFKC", value).casefold().split())
    if label == "PHONE":  # 0044 (0)20 is +44 20.
        value = re.sub(r"^\(?00|(?<=.)\(0\)", "", value)
    if label in _CODES:
        return "".join(str(digit(c, c)) for c in value if c.isalnum())
    return value


def _blake2b(data: bytes, size: int, key: bytes = b"", person: bytes = b"") -> bytes:
    import hashlib  # It loads OpenSSL, which a cache hit can do without.

    return hashlib.blake2b(data, digest_size=size, key=key, person=person).digest()


def _read(path: str) -> bytes:
    require_local(path, "--key-file")
    if is_pipe(path):
        advice = f"Give the key in the variable {KEY_VARIABLE}."
        raise UsageError(f"{path}: the key file can be read only once", advice)
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        advice = f"Earlier pseudonyms need the key that made them. Is it new? {MAKE_A_KEY}"
        raise PrepError(f"{path}: cannot read the key: {error.strerror}", advice) from None


Rewrite = Callable[[list[str]], list[str]]


def rewrite_protected(lines: Sequence[str], rewrite: Rewrite) -> list[str]:
    """Rewrite marked lines, each shown whole and unmarked, and return them marked.

    A placeholder whose case or spacing has changed is repaired. Where one is lost or doubled, the
    line is done again in pieces, between its placeholders.
    """
    results = rewrite([line.replace(STAND_IN, "") for line in lines])
    for index, line in enumerate(lines):
        if STAND_IN in line:
            parts = line.split(STAND_IN)
            results[index] = _mark(results[index], parts[1::2]) or _in_pieces(parts, rewrite)
    return results


def _mark(text: str, placeholders: list[str]) -> str | None:
    """Return the text with its placeholders marked, or None if any is lost or doubled."""
    exact = set(placeholders)
    by_fold = {fold_label(placeholder): placeholder for placeholder in sorted(exact)}
    found = []

    def repair(match: re.Match[str]) -> str:
        name: str | None = match[0]
        if name not in exact:
            name = by_fold.get(fold_label(re.sub("&.*?;", "", match[0])))
        if not (name and match[0]):
            return match[0]
        found.append(name)
        return f"{STAND_IN}{name}{STAND_IN}"

    shapes = tuple(sorted({re.sub("[0-9]+", "0", placeholder) for placeholder in exact}))
    text = _look_alikes(shapes).sub(repair, text)
    return text if sorted(found) == sorted(placeholders) else None


@lru_cache(4096)
def _look_alikes(shapes: tuple[str, ...]) -> re.Pattern[str]:
    """Match mangled placeholders of these shapes. A shape has 0 for any number."""
    patterns = (f"{GAP}[0-9]+{GAP}".join(map(loosely, shape.split("0"))) for shape in shapes)
    return re.compile("|".join(patterns), re.IGNORECASE)


def _in_pieces(parts: list[str], rewrite: Rewrite) -> str:
    """Rewrite the text between a line's placeholders, piece by piece.

    The spaces at a piece's ends stay, or trimming it would glue a word to a placeholder.
    """
    worded = [index for index in range(0, len(parts), 2) if parts[index].strip()]
    cores = [parts[index].strip() for index in worded]
    for index, core, rewritten in zip(worded, cores, rewrite(cores), strict=True):
        parts[index] = parts[index].replace(core, rewritten, 1)
    return STAND_IN.join(parts)
