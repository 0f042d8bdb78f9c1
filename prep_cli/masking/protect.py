"""Keep placeholders whole through a rewriter that knows nothing of them."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from prep_cli.masking.placeholders import GAP, fold_label, loosely
from preprocessors.contract import STAND_IN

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
