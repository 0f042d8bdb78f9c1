"""`tagger` and `names`. Cache hits import this module, so it loads neither numpy nor a model."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from preprocessors.contract import Extractor, Heading, Span, any_heading
from preprocessors.errors import UsageError
from preprocessors.helpers.scripts import screen_scripts
from preprocessors.labels import check_known, refuse_no_labels

if TYPE_CHECKING:
    from preprocessors.block import Block, SpanColumns
    from preprocessors.device import ArrayModule

NAMES_MODEL = os.path.join(os.path.dirname(__file__), "names.npz")

_BYTES_AT_ONCE = 600_000
"""Tagging on a CPU takes about a hundred times this much memory."""

_ESCAPE = re.compile(r'\\(?<!\\\\)\\*+(?:([nrt"/])|u([0-9a-fA-F]{4}))')
"""An escape of JSON. One that was escaped again has more backslashes."""
_MEMBER = re.compile(r'"([\w -]{3,30})": ?"([^"\n\\]+)"')
_CONTROLS = {"n": "\n", "r": " ", "t": " "}

_ABBREVIATIONS = {"IBAN", "MRN"}
"""Cues for identifiers, which the model takes for names."""


class Tagger(Extractor):
    """Find entities with a small model from `prep train`."""

    gpu = "on request"
    thread_safe = True
    path_options = ("model",)

    _margin, _trims = 0.0, False

    def __init__(self, *, model: str, labels: Sequence[str] | None = None) -> None:
        refuse_no_labels("tagger", labels)
        self.model = model
        self.labels = labels

    def files(self) -> list[str]:
        # `Names.version` stands for the shipped model.
        return [] if self.model == NAMES_MODEL else [self.model]

    def load(self) -> None:
        import numpy as np

        from preprocessors.builtins.tagger.model import read_model

        self._model = read_model(self.model).on(self.xp or np)
        check_known("tagger", self.labels or (), self._model.labels)

    def extract(self, text: str) -> list[Span]:
        from preprocessors.block import Block

        return self.extract_block(Block.of([text.replace("\n", " ")]), self.xp).by_line(1)[0]

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        import numpy as np

        from preprocessors.block import SpanColumns
        from preprocessors.builtins.tagger.features import Tokens

        count = 1 + len(block.data) // _BYTES_AT_ONCE if self._model.xp is np else 1
        parts = []
        for lines in np.array_split(np.arange(len(block)), min(count, len(block))):
            tokens = Tokens(block.take(lines).text)
            spans = self._model.tag(tokens, self.labels, self._margin, trim=self._trims)
            parts.append(spans.on_lines(lines[spans.line]))
        return SpanColumns.join(parts)


class Names(Tagger):
    """Find people's names, in most languages of the Latin and Cyrillic scripts, and in any case.

    Its model ships with prep. A lower `min_score` misses fewer names and masks more other words.
    A column that is mostly names, or is called `last_name` or the like, is masked whole. Text in a
    script that the model cannot read is an error, unless `any_script` is set.
    """

    de_identifies = _trims = True

    def __init__(
        self, *, min_score: float = 0.2, model: str | None = None, any_script: bool = False
    ) -> None:
        if not 0 < min_score < 1:
            raise UsageError(f"names: min_score is {min_score}", "Give a number between 0 and 1.")
        super().__init__(model=model or NAMES_MODEL, labels=["PER"])
        self._margin = round(16 * math.log(min_score / (1 - min_score))) / 16
        self.any_script = any_script

    def extract_block(self, block: Block, xp: ArrayModule) -> SpanColumns:
        """Read escapes as their characters, since tool calls and logs hold JSON in their text."""
        import numpy as np

        from preprocessors.block import Block

        escapes = [match.span() for match in _ESCAPE.finditer(block.text)]
        decoded = Block(_ESCAPE.sub(_unescape, block.text).encode()) if escapes else block
        spans = super().extract_block(decoded, xp)
        start, end = (decoded.starts[spans.line] + offset for offset in (spans.start, spans.end))
        found = zip(start.tolist(), end.tolist(), strict=True)
        names = [(a, b) for a, b in found if decoded.text[a:b] not in _ABBREVIATIONS]
        names += _under_keys(decoded.text, *self.headings())
        firsts, lasts = np.array(escapes, np.int64).reshape(-1, 2).T
        removed = np.append([0], np.cumsum(lasts - firsts - 1))
        at = np.array(sorted(set(names)), np.int64).reshape(-1, 2)
        start, end = (at + removed[np.searchsorted(firsts - removed[:-1], at)]).T
        return block.spans_at(start, end, np.zeros_like(start), ["PER"])

    def headings(self) -> Sequence[Heading]:
        from preprocessors.builtins.pii.words import NAME_HEADING

        return [NAME_HEADING]

    def screen(self, texts: Sequence[str]) -> str | None:
        remedy = "Give -p 'names any_script=true' to go on, and add `ner` with a model that can."
        return None if self.any_script else screen_scripts(texts, ("Latin", "Cyrillic"), remedy)


def _under_keys(text: str, heading: Heading) -> Iterator[tuple[int, int]]:
    """Return the places of the values in any JSON whose keys are this heading."""
    members = list(_MEMBER.finditer(text)) if '":' in text else []
    keys = {key for key in {m[1] for m in members} if re.search(any_heading([heading]), key)}
    return (m.span(2) for m in members if m[1] in keys and re.fullmatch(heading.value, m[2]))


def _unescape(match: re.Match[str]) -> str:
    if match[1]:
        return _CONTROLS.get(match[1], match[1])
    code = int(match[2], 16)
    return "\ufffd" if 0xD800 <= code < 0xE000 else chr(code)  # Half a character is no letter.
