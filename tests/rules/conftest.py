"""The scanner's specification in plain `re`."""

import re

import numpy as np
import pytest
from random_text import ALPHABET, SYMBOLS

from preprocessors.builtins.rules.kernel_scanner import ESCAPE, URL_MARKUP, code_point_of
from preprocessors.builtins.rules.matching import shipped_table
from preprocessors.builtins.rules.patterns import RULES
from preprocessors.builtins.rules.patterns.common import FLAGS
from preprocessors.contract import Span
from preprocessors.helpers.alphabet import INVISIBLE, LETTER, OTHER, SEPARATOR, UNSPACED


def for_re(pattern):
    """Return a pattern in terms of `SYMBOLS`."""
    classes = {
        ord(kind): "".join(s for s, of in zip(SYMBOLS, ALPHABET.symbols, strict=True) if of == kind)
        for kind in (LETTER, UNSPACED)
    }
    letters = {ord(c): SYMBOLS[ALPHABET.fold(c)] for c in pattern if c not in SYMBOLS}
    pattern = re.sub(f"{LETTER}(?=[а-я])", f"[{LETTER}]", pattern)  # A word's own letter.
    return pattern.translate(letters | classes)


def luhn(number):
    digits = [int(c) for c in reversed(number) if c.isdigit()]
    return sum(digits[::2] + [sum(divmod(2 * d, 10)) for d in digits[1::2]]) % 10 == 0


def mod_97(iban):
    return int("".join(str(int(c, 36)) for c in iban[4:] + iban[:4] if c.isalnum())) % 97 == 1


def decoded(line):
    """Return each symbol with the offsets that it came from, and as a URL may also read it."""
    folds = shipped_table("rules", np).folds
    folded, pieces, offset = bytes(folds[ord(character)] for character in line), [], 0
    while offset < len(folded):
        match = ESCAPE.match(folded, offset)
        code = code_point_of(match.lastgroup, match[match.lastgroup]) if match else None
        symbol, end = (folded[offset], offset + 1) if code is None else (folds[code], match.end())
        is_percent = match and match.lastgroup == "percent"
        pieces.append((SYMBOLS[symbol], "%" if is_percent else SYMBOLS[symbol], offset, end))
        offset = end
    return pieces


@pytest.fixture(scope="session")
def reference():
    """A slow function from a line to its spans.

    It shares only the patterns and the meaning of escapes and markup with the scanner.
    """
    patterns = [re.compile(for_re(f"(?:{r.cue}\n)(?P<entity>{r.pattern}\n)"), FLAGS) for r in RULES]
    checksums = {"": bool, "Luhn": luhn, "mod 97": mod_97}

    def best_at(text, offset):
        matches = [(m, n) for n, p in enumerate(patterns) if (m := p.match(text, offset))]
        matches.sort(key=lambda found: -found[0].end())
        if matches and not checksums[RULES[matches[0][1]].checksum](matches[0][0]["entity"]):
            matches = [(match, n) for match, n in matches if not RULES[n].checksum]
        return [(match.start("entity"), match.end(), n) for match, n in matches[:1]]

    def matches_in(pieces, kept):
        text, encoded = ("".join(pieces[i][column] for i in kept) for column in (0, 1))
        for offset in range(len(text)):
            for start, end, n in best_at(text, offset):
                if RULES[n].label == "URL":
                    again = best_at(encoded, offset)
                    end = max([end] + [e for _, e, m in again if RULES[m].label == "URL"])
                    for closer, opener in URL_MARKUP.items():
                        if opener.search(encoded[:start].encode()):
                            end = start + len(encoded[start:end].partition(closer.decode())[0])
                yield kept[start], kept[end - 1] + 1, n

    def literal_matches(pieces, written):
        escapes = [piece[2:] for piece in pieces if piece[1] == "%" and piece[3] - piece[2] > 1]
        signs = {sign for sign, _ in escapes if written[sign - 1 : sign] not in " \t("}
        text = "".join(OTHER if i in signs else symbol for i, symbol in enumerate(written))
        for sign, stop in escapes:
            if re.match("%[0-9]{2}", written[sign:]) and re.match("(?!%)[\0-@]|$", written[stop:]):
                starts_word = written[sign - 1 : sign] in " \t("
                yield from (m for m in best_at(text, sign + 1) if m[1] > stop or starts_word)
                yield from best_at(text, sign) if starts_word else ()

    def choose(matches):
        found = sorted(matches, key=lambda match: (match[0], -match[1], match[2]))
        rows = [Span(start, end, RULES[n].label) for start, end, n in found]
        spans, covered = [], 0
        for i, span in enumerate(rows):
            other, end = next((row for row in rows[i:] if row.label != "NUMBER"), None), span.end
            if span.label == "NUMBER" and other and other.start < end < other.end:
                end = other.start - 1
            if covered <= span.start < end:
                covered = end
                spans += [Span(span.start, end, span.label)] if span.label else []
        return spans

    def is_visible(symbol):
        return symbol > " " and symbol != INVISIBLE

    def union(spans, text):
        covered = 0
        for span in sorted(spans, key=lambda span: (span.start, -span.end)):
            rest = range(max(span.start, covered), span.end)
            if rest:
                start = next((i for i in rest if is_visible(text[i])), rest[0])
                yield Span(start if span.start < covered else span.start, span.end, span.label)
                covered = span.end

    def improves(span, plain, text):
        inside = range(span.start, span.end)
        if any(
            is_visible(text[i]) and not any(s.start <= i < s.end for s in plain) for i in inside
        ):
            return True
        swallows = any(s.start in inside and s.label != "NUMBER" for s in plain)
        faults = swallows + (span.label == "NUMBER") + (SEPARATOR in text[span.start : span.end])
        return faults < 2 and not any(s.start < span.end < s.end for s in plain)

    def extract(line):
        pieces = decoded(line)
        text = "".join(piece[0] for piece in pieces)
        spans = choose(matches_in(pieces, range(len(text))))
        visible = [i for i, symbol in enumerate(text) if symbol not in (INVISIBLE, SEPARATOR)]
        if len(visible) < len(text):
            joined = [s for s in choose(matches_in(pieces, visible)) if improves(s, spans, text)]
            spans = union(joined + spans, text)
        spans = [Span(pieces[s.start][2], pieces[s.end - 1][3], s.label) for s in spans]
        written = "".join(SYMBOLS[shipped_table("rules", np).folds[ord(c)]] for c in line)
        literal = [
            span
            for span in choose(literal_matches(pieces, written))
            if span.label != "NUMBER"
            or not any(s.start < span.end <= s.end and s.label != "NUMBER" for s in spans)
        ]
        spans = [
            s for s in spans if not any(o.start - 1 <= s.start < s.end <= o.end for o in literal)
        ]
        return list(union(literal + spans, written))

    return extract
