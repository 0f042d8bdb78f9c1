"""Masked lines whose placeholders are known. Provisional API for fast rewriters and encoders."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

from preprocessors.block import Block
from preprocessors.breaks import SIDE_BREAK, cut, decode_lines, encode_line
from preprocessors.span import STAND_IN

MARK = STAND_IN.encode(errors="surrogateescape")


class MarkedBlock(Block):
    """A block in which each placeholder stands between two `MARK`s, a byte that UTF-8 lacks.

    That tells a placeholder from text that looks like one. In `lines`, a mark is `STAND_IN`. For an
    encoder, a line is a whole row of a table: `data` then has `breaks`, and `lines` has newlines.
    """

    def __init__(
        self, data: bytes, kinds: Mapping[str, tuple[str, int]] | None = None, template: str = ""
    ) -> None:
        super().__init__(data)
        self.kinds = kinds or {}
        """Each placeholder's label, and its number or 0."""
        self.template = template

    @classmethod
    def guess(cls, line: str, placeholders: Iterable[str], template: str) -> Self:
        """Return one line, in which whatever is spelt as one of these is marked."""
        found = sorted((name for name in placeholders if name in line), key=len, reverse=True)
        if found:
            line = re.sub("|".join(map(re.escape, found)), rf"{STAND_IN}\g<0>{STAND_IN}", line)
        data = encode_line(line, "surrogateescape") + b"\n"
        return cls(data, dict.fromkeys(found, ("", 0)), template)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data, self.kinds, self.template)

    @cached_property
    def text(self) -> str:
        return self.data.decode(errors="surrogateescape")

    @property
    def unmarked(self) -> list[str]:
        """The lines as records have them."""
        return decode_lines(self.data.replace(MARK, b""))

    @property
    def placeholders(self) -> list[str]:
        return list(map(bytes.decode, self._parts[1::2]))

    def cut(self, breaks: bytes) -> Self:
        """Return a table's rows as lines that also end at these breaks."""
        return type(self)(cut(self.data, breaks), self.kinds, self.template)

    def without(self, dropped: bytes) -> Self:
        """Return it with no text in each row whose byte is not 0. Aligned fields stay apart."""
        if not any(dropped):
            return self
        rows = zip(self.data.split(b"\n"), dropped + b"\0", strict=True)
        data = b"\n".join(
            [SIDE_BREAK * row.count(SIDE_BREAK) if drop else row for row, drop in rows]
        )
        return type(self)(data, self.kinds, self.template)

    def around(self, filler: bytes = MARK) -> bytes:
        """Return the lines with `filler` in place of each placeholder."""
        return filler.join(self._parts[::2])

    @property
    def lines_around(self) -> list[str]:
        """The lines with `STAND_IN` in place of each placeholder."""
        return decode_lines(self.around(), "surrogateescape")

    def refill(self, lines: Iterable[str]) -> bytes:
        """Return lines such as `lines_around` with the marked placeholders put back."""
        data = "\n".join([*lines, ""]).encode(errors="surrogateescape")
        parts, pieces = self._parts.copy(), data.split(MARK)
        if len(pieces) != len(parts[::2]) or data.count(b"\n") != len(self):
            raise ValueError("it changed the number of lines or of placeholders")
        parts[::2] = pieces
        return MARK.join(parts)

    @cached_property
    def _parts(self) -> list[bytes]:
        return self.data.split(MARK)
