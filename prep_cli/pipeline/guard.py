"""Keep placeholders whole through a rewriter that knows nothing of them."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from prep_cli.pipeline.placeholders import loosely
from preprocessors.contract import STAND_IN

Rewrite = Callable[[list[str]], list[str]]


def rewrite_guarded(lines: Sequence[str], rewrite: Rewrite) -> list[str]:
    """Rewrite marked lines, each shown whole and unmarked, and return them marked.

    A placeholder whose case or spacing has changed is put right. Where one is lost or doubled, the
    line is done again in pieces, between its placeholders.
    """
    results = rewrite([line.replace(STAND_IN, "") for line in lines])
    for index, line in enumerate(lines):
        if STAND_IN in line:
            parts = line.split(STAND_IN)
            results[index] = _mark(results[index], parts[1::2]) or _in_pieces(parts, rewrite)
    return results


def _mark(text: str, placeholders: list[str]) -> str | None:
    distinct = tuple(sorted(set(placeholders)))
    found = []

    def put_right(match: re.Match[str]) -> str:
        found.append(match[0] if match[0] in distinct else distinct[(match.lastindex or 0) - 1])
        return f"{STAND_IN}{found[-1]}{STAND_IN}"

    text = _look_alikes(distinct).sub(put_right, text)
    return text if sorted(found) == sorted(placeholders) else None


@lru_cache(4096)
def _look_alikes(placeholders: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(f"({loosely(each)})" for each in placeholders), re.IGNORECASE)


def _in_pieces(parts: list[str], rewrite: Rewrite) -> str:
    """The spaces at a piece's ends stay, or trimming it would glue a word to a placeholder."""
    worded = [index for index in range(0, len(parts), 2) if parts[index].strip()]
    cores = [parts[index].strip() for index in worded]
    for index, core, rewritten in zip(worded, cores, rewrite(cores), strict=True):
        parts[index] = parts[index].replace(core, rewritten, 1)
    return STAND_IN.join(parts)
