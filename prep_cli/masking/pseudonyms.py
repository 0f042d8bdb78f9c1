"""Pseudonyms: the user's key, and the keyed digest of an entity's label and value."""

import os
import re
from dataclasses import dataclass, field
from unicodedata import digit, normalize

from prep_cli.masking.placeholders import FAKE, Template
from prep_cli.system.paths import is_pipe
from prep_cli.system.urls import require_local
from preprocessors.errors import PrepError, UsageError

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
        names = b""
        if template == FAKE:
            from prep_cli.masking.fakes import name_lists

            names = repr(name_lists()).encode()
        return _blake2b(names, 8, key=self.secret, person=b"key id").hex()

    def pseudonym(self, template: Template, label: str, value: str) -> str:
        """Return what replaces a value, in any line, file or run."""
        value = normalize_value(label, value)
        digest = _blake2b(f"{label}\0{value}".encode(), 16, key=self.secret)
        if template.text != FAKE:
            return template.fill_hash(label, digest)
        from prep_cli.masking.fakes import fake

        return fake(label, value, digest)


def normalize_value(label: str, value: str) -> str:
    """Return what all spellings of a value share. A change here changes users' pseudonyms."""
    if "%" in value:
        from urllib.parse import unquote

        value = unquote(value)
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
