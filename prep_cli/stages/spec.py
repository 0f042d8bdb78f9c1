"""A SPEC: a preprocessor's name or place, then `option=value` words."""

import shlex
from dataclasses import dataclass

from preprocessors.errors import UsageError


@dataclass(frozen=True)
class Spec:
    """A parsed spec."""

    text: str
    target: str
    """A name, `file.py:Object` or `module:Object`."""
    options: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> "Spec":
        """Split at spaces. Quotes group, and backslashes stay, so patterns need no doubling."""
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
        try:
            words = list(lexer)
        except ValueError:
            advice = "Close it, or put a quote inside quotes of the other kind."
            raise UsageError(f"a quote is not closed in {text!r}", advice) from None
        if not words:
            raise UsageError("a preprocessor's name is empty", "`prep list` shows all of them.")
        options: dict[str, str] = {}
        for word in words[1:]:
            name, equals, value = word.partition("=")
            if not (equals and name.isidentifier()):
                raise UsageError(
                    f"{words[0]}: {word!r} is not of the form option=value",
                    "Quote a path or value that has spaces; give each preprocessor its own -p.",
                )
            if name in options:
                raise UsageError(f"{words[0]}: {name}= is given twice", "Keep one of them.")
            options[name] = value
        return cls(text, words[0], options)
