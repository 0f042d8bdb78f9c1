import json
import random

import pytest

from prep_cli import Span, UsageError
from prep_cli.cache.records import RecordBlock
from prep_cli.masking.mask import mask
from prep_cli.masking.placeholders import Template
from prep_cli.output.jsonl import to_jsonl
from preprocessors.block import Block, SpanColumns
from preprocessors.builtins.rules import Rules
from preprocessors.contract import DEFAULT_TEMPLATE


def masked(line, *found, template=DEFAULT_TEMPLATE):
    found = found or [Rules().extract(line)]
    columns = [SpanColumns.of([spans]) for spans in found]
    return mask(Block.of([line]), columns, Template(template)).text.decode()[:-1]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("7 or 8 or 7", "<NUMBER_1> or <NUMBER_2> or <NUMBER_1>"),
        ("$5 for 8", "<MONEY_1> for <NUMBER_1>"),
        ("type <NUMBER_1> then 8", "type <NUMBER_1> then <NUMBER_2>"),
        ("7 <NUMBER_2> and 8", "<NUMBER_1> <NUMBER_2> and <NUMBER_3>"),
        ("<number_1> then 8", "<number_1> then <NUMBER_2>"),
        ("< Email_1 > is k@example.org", "< Email_1 > is <EMAIL_2>"),
        ("<EMAIL_1> then 8", "<EMAIL_1> then <NUMBER_1>"),
        ("left 2031-07-09T06:05:00+05:30.", "left <DATE_1>."),
    ],
)
def test_numbering(line, expected):
    assert masked(line) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{label}{n}X", "NUMBER1X: NUMBER2X or NUMBER3X"),
        ("<{label}>", "NUMBER1X: <NUMBER> or <NUMBER>"),
        ("[gone]", "NUMBER1X: [gone] or [gone]"),
        ("{{{label}%{n}}}", "NUMBER1X: {NUMBER%1} or {NUMBER%2}"),
        ("none", "NUMBER1X: 7 or 8"),
    ],
)
def test_templates(template, expected):
    assert masked("NUMBER1X: 7 or 8", template=template) == expected


@pytest.mark.parametrize(
    "template", ["", "<{n}>", "{label}{n}", "{label}{n}0", "{x}", "{label", "{label!r}", "a\nb"]
)
def test_a_template_that_cannot_work_is_refused(template):
    with pytest.raises(UsageError, match="Try"):
        Template(template)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([Span(0, 2, "A")], [Span(1, 5, "B")], "<B_1>fg"),
        ([Span(1, 4, "A")], [Span(0, 3, "B")], "<A_1>efg"),
        ([Span(0, 2, "A")], [Span(2, 4, "B")], "<A_1><B_1>efg"),
        ([Span(4, 6, "A"), Span(0, 2, "A")], [Span(1, 5, "B")], "<B_1>g"),
    ],
)
def test_overlaps_merge_and_take_the_longest_label(first, second, expected):
    assert masked("abcdefg", first, second) == expected


def plain_record(line, found, template):
    """What the manual says, a line at a time."""
    groups = []
    for span, stage in sorted(
        ((span, stage) for stage, spans in enumerate(found) for span in spans),
        key=lambda pair: pair[0].start,
    ):
        if not groups or span.start >= max(other.end for other, _ in groups[-1]):
            groups.append([])
        groups[-1].append((span, stage))
    text, entities, values, position = "", [], {}, 0
    for group in groups:
        start, end = group[0][0].start, max(span.end for span, _ in group)
        label = min(group, key=lambda pair: (pair[0].start - pair[0].end, pair[1]))[0].label
        seen = values.setdefault(label, {})
        free = [n for n in range(1, 99) if template.format(label=label, n=n) not in line]
        placeholder = template.format(
            label=label, n=seen.setdefault(line[start:end], free[len(seen)])
        )
        entities.append(
            {
                "start": start,
                "end": end,
                "label": label,
                "text": line[start:end],
                "placeholder": placeholder,
            }
        )
        text, position = text + line[position:start] + placeholder, end
    return text + line[position:], entities, line


@pytest.mark.parametrize("seed", range(20))
def test_a_block_equals_its_lines_done_plainly(seed):
    rng = random.Random(seed)
    pieces = [
        "a",
        "a",
        " ",
        "é",
        "北",
        "😀",
        '"',
        "\\",
        "%s",
        "\t",
        "\0",
        "\u2028",
        "<A_1>",
        "<Ö_2>",
    ]
    lines = ["".join(rng.choices(pieces, k=rng.randrange(14))) for _ in range(60)]
    template = rng.choice([DEFAULT_TEMPLATE, '%d"{label}\\{n}»'])

    def spans(line):
        starts = rng.choices(range(len(line)), k=rng.randrange(6)) if line else []
        return [Span(s, min(len(line), s + rng.randint(1, 3)), rng.choice("AÖ")) for s in starts]

    found = [[spans(line) for line in lines] for _ in range(rng.randint(1, 3))]
    block = mask(Block.of(lines), [SpanColumns.of(spans) for spans in found], Template(template))
    expected = [
        plain_record(line, spans, template) for line, *spans in zip(lines, *found, strict=True)
    ]

    first = rng.choice([1, 980, 1000, 99_990])
    assert list(RecordBlock(first, block).records(0, 60)) == expected
    assert [json.loads(line) for line in to_jsonl(first, block).decode().splitlines()] == [
        {"line": number, "text": text, "entities": entities, "original": original}
        for number, (text, entities, original) in enumerate(expected, first)
    ]
