"""What `prep show` shows: lines cut at their entities, and a self-contained page of them.

The page has no script, and fetches nothing.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from html import escape
from itertools import compress, islice, repeat
from typing import TYPE_CHECKING, NamedTuple

from prep_cli.masking.masked_block import MaskedBlock
from prep_cli.output.statistics import CorpusStats, spread
from preprocessors.breaks import decode_lines
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from prep_cli.filtering import Reason


_END = 1 << 62


class AnnotatedLine(NamedTuple):
    """A line, with the entities that are to be shown."""

    number: int
    original: str
    text: str
    entities: Sequence[tuple[int, int, str]]
    """Each one's start, end and label."""
    reason: "Reason | None"
    """Why it is dropped, if it is."""

    def render(self, plain: Callable[[str], str], entity: Callable[[str, str], str]) -> str:
        """Return the original, with its plain text and its labelled entities put through these."""
        result, done = "", 0
        for start, end, label in self.entities:
            result += plain(self.original[done:start]) + entity(self.original[start:end], label)
            done = end
        return result + plain(self.original[done:])


class LineSelector:
    """A filter for the lines that `prep show` shows.

    `lines` is as in 5,20-30,900-. With `labels`, only lines that have one of them are shown.
    """

    def __init__(self, lines: str | None, labels: Collection[str]) -> None:
        self._ranges = [range(1, _END)] if lines is None else list(map(_range, lines.split(",")))
        self._labels = set(labels)
        self.last_line = max(wanted.stop for wanted in self._ranges) - 1
        self.seen_labels: set[str] = set()

    def of(
        self, first_line: int, masked: MaskedBlock, reasons: "Iterator[Reason] | None" = None
    ) -> Iterator[AnnotatedLine]:
        """Return a block's kept lines, or given the source's remaining `reasons`, its others."""
        self.seen_labels.update(label for label, _ in masked.placeholders)
        numbers = range(first_line, first_line + masked.line_count)
        chosen = set[int]().union(
            *(range(max(r.start, numbers.start), min(r.stop, numbers.stop)) for r in self._ranges)
        )
        dropped = len(masked.dropped) - masked.dropped.count(0)
        why = {reason.line: reason for reason in islice(reasons or (), dropped)}
        chosen.intersection_update(why if reasons else masked.kept(numbers))
        if not chosen:
            return iter(())
        entities = defaultdict(list)
        for line, start, end, index, _ in zip(*masked.entities, strict=True):
            if (label := masked.placeholders[index][0]) in self._labels or not self._labels:
                entities[numbers[line]].append((start, end, label))
        if self._labels:
            chosen.intersection_update(entities)
        texts = decode_lines(masked.original()), decode_lines(masked.text)
        spans = map(entities.get, numbers, repeat(()))
        rows = zip(numbers, *texts, spans, map(why.get, numbers), strict=True)
        return map(AnnotatedLine._make, compress(rows, map(chosen.__contains__, numbers)))


def _range(text: str) -> range:
    if found := re.fullmatch(r"\s*(\d*)(-?)(\d*)\s*", text):
        first, dash, last = found.groups()
        lines = range(int(first or 1), int(last or _END) + 1 if dash else int(first or 0) + 1)
        if lines and lines.start:
            return lines
    raise UsageError(f"--lines {text!r} is not valid", "Give lines from 1, as in 5,20-30,900-")


_BARS = 30

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.7 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin-top: 2rem }
table { border-collapse: collapse; width: 100% }
td, th { padding: .1rem .6rem; text-align: left; vertical-align: top; overflow-wrap: anywhere }
.n { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; width: 1% }
.lines .n, small, figcaption { color: GrayText }
.lines td + td { white-space: pre-wrap; unicode-bidi: plaintext; text-align: start }
.lines tr:nth-child(even) { background: #8881 }
mark { background: hsl(var(--hue) 75% 55% / .3); color: inherit; border-radius: .25em;
  padding: .05em .25em; unicode-bidi: isolate }
mark[title]::after { content: attr(title); font-size: .7em; font-weight: 600;
  margin: 0 .1em 0 .5em }
th { white-space: nowrap } figure { margin: 0 }
.bars { display: flex; align-items: end; gap: 2px; height: 8rem; border-bottom: 1px solid GrayText }
.bars div { flex: 1; background: #4c8bd6 }
figcaption { display: flex; justify-content: space-between }
"""


def render_page(
    title: str,
    stats: CorpusStats,
    lines: Sequence[AnnotatedLine],
    escape_controls: Callable[[str], str],
) -> str:
    """Return the page. `escape_controls` makes a corpus's control characters visible."""

    def text(raw: str) -> str:
        return escape(escape_controls(raw))

    summary = stats.summary(top=3)
    # Steps of the golden angle keep neighbours apart, however many labels there are.
    hues = {label: round(210 + rank * 137.5) % 360 for rank, label in enumerate(summary["labels"])}

    def entity(raw: str, label: str) -> str:
        return f'<mark style="--hue:{hues[label]}" title="{text(label)}">{text(raw)}</mark>'

    counts = "".join(
        f'<tr><th><mark style="--hue:{hues[label]}">{text(label)}</mark>'
        f'<td class="n">{fields["count"]:,}<td>'
        + ", ".join(
            f"<bdi>{text(value)}</bdi> <small>×{n:,}</small>" for value, n in fields["commonest"]
        )
        for label, fields in summary["labels"].items()
    )
    rows = "\n".join(
        f'<tr><td class="n">{line.number}<td>{line.render(text, entity)}</tr>' for line in lines
    )
    first = f"The first {len(lines):,} lines" if len(lines) < stats.lines else "Lines"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{text(title)}</title>
<style>{_STYLE}</style>
<h1>{text(title)}</h1>
<p>Lines: {stats.lines:,}. With entities: {stats.lines_with_entities:,}.
Entities: {summary["entities"]:,}. This page holds unmasked text.
<h2>Entities</h2>
<table><tr><th style="width:1%">Label<th class="n">Count<th>Commonest{counts}</table>
<h2>Lengths, in characters</h2>
{_histogram(stats.characters)}
<h2>{first}</h2>
<table class="lines">
{rows}
</table>
</html>
"""


def _histogram(lengths: Counter[int]) -> str:
    """Draw lengths as bars. The last takes the long tail, or it would squeeze all the others."""
    figures = spread(lengths)
    width = max(1, -(-int(min(figures["max"] + 1, 1.5 * figures["p95"])) // _BARS))
    bars: Counter[int] = Counter()
    for length, count in lengths.items():
        bars[min(_BARS - 1, length // width)] += count
    tallest, tail = max(bars.values(), default=1), (_BARS - 1) * width
    names = [f"{start} to {start + width - 1}" for start in range(0, tail, width)]
    names.append(f"{tail} or more")
    drawn = "".join(
        f'<div style="height:{100 * bars[bar] / tallest:.1f}%" title="{name}: {bars[bar]:,}"></div>'
        for bar, name in enumerate(names)
    )
    middle = f"median {figures['median']:,}, longest {figures['max']:,}"
    caption = "".join(f"<span>{text}</span>" for text in (0, middle, names[-1]))
    return f'<figure><div class="bars">{drawn}</div><figcaption>{caption}</figcaption></figure>'
