from dataclasses import replace

import numpy as np
import pytest
from counting import CountingTransitions
from random_text import random_lines

from preprocessors.block import Block, SpanColumns
from preprocessors.builtins import gpu_checks
from preprocessors.builtins.gpu_checks import check_rules
from preprocessors.builtins.rules import LABELS, Rules, matching, scanner


@pytest.fixture(autouse=True)
def numpy_engine(monkeypatch):
    monkeypatch.setenv("PREP_ENGINE", "numpy")


def spans_by_line(lines, xp=np):
    return Rules().extract_block(Block.of(lines), xp).by_line(len(lines))


@pytest.fixture(scope="module")
def cases(reference):
    lines = random_lines(seed=1, count=2500)
    return lines, [reference(line) for line in lines]


def test_the_kernel_finds_what_re_finds(cases, with_kernel):
    lines, expected = cases
    for line, spans in zip(lines, expected, strict=True):
        packed = Rules().extract_packed(f"{line}\n".encode())
        assert packed is None or SpanColumns.unpack(packed, LABELS).by_line(1) == [spans], line
    assert sum(Rules().extract_packed(f"{line}\n".encode()) is None for line in lines) < 25


def test_scanner_finds_what_re_finds(cases, xp):
    lines, expected = cases
    for line, found, spans in zip(lines, spans_by_line(lines, xp), expected, strict=True):
        assert found == spans, line


def test_a_line_alone_has_the_spans_that_it_has_in_a_block(cases):
    for line, spans in zip(*cases, strict=True):
        assert Rules().extract(line) == spans, line


def test_windows_and_batches_may_end_anywhere(cases, monkeypatch):
    lines, expected = cases
    monkeypatch.setattr(scanner, "CPU_SIZES", (520, 50))
    assert spans_by_line(lines) == expected


@pytest.mark.parametrize("lines", [[], [""], ["", "", ""], ["no entity here"], ["é"]])
def test_blocks_without_entities(lines, xp):
    assert spans_by_line(lines, xp) == [[] for _ in lines]


def test_no_entity_or_cue_crosses_a_line_end(xp):
    lines = ["March", "14", "call", "79460958", "$", "5", "%", "a", "@b", "1.", "2"]
    assert spans_by_line(lines, xp) == [Rules().extract(line) for line in lines]


def test_an_entity_of_any_length_is_whole(xp):
    url = "https://example.org/" + "é/" * 20_000
    email = "a" * 30_000 + "@example.org"
    found = spans_by_line([f"see {url}.", f"or {email}."], xp)
    assert [(s.start, s.end - s.start) for (s,) in found] == [(4, len(url)), (3, len(email))]


@pytest.mark.parametrize(
    "unit",
    [
        *(
            "1-",
            "a.",
            "a@",
            "1 ",
            "a",
            "1",
            "1,",
            "1.",
            "1:",
            "111 ",
            "a-",
            "a+",
            "#a",
            "#字",
            "+1",
        ),
        *("http://", "http://a.co/", "a.co/(", "www.", "a@a.", "$1,000", "4111 ", "call 1"),
        *("a://", "a://a:", "a://{", "a://字/", "a+a=", "a%40", "字.", "@a.", "1_", "\\n1"),
        *("a\xad", "\\1", "%251", "&amp;1", "a.co/%20", "a://a?|", "a::", "12:", "\x1b[1"),
        *("%201", "%20.", "|a.co/", "1\x02"),
    ],
)
def test_steps_grow_with_the_length_of_a_line_and_no_faster(unit, monkeypatch):
    table = matching.shipped_table("rules", np)
    transitions = CountingTransitions(table.transitions)
    counting = replace(table, transitions=transitions)
    monkeypatch.setattr(matching, "shipped_table", lambda name, xp: counting)
    monkeypatch.setattr(scanner, "CPU_SIZES", (2048, 256))

    def steps(length):
        transitions.steps = 0
        Rules().extract(unit * (length // len(unit)))
        return transitions.steps

    assert 0 < steps(16_000) < 4.5 * steps(4_000)


@pytest.mark.parametrize("copies", [1, 8])
def test_transfers_do_not_grow_with_the_block(cases, double, copies):
    rules = Rules()
    rules.xp = double
    rules.load()
    double.counts.clear()
    rules.extract_block(Block.of(cases[0] * copies), double)
    assert double.counts["uploads"] <= 3
    assert double.counts["downloads"] <= 4
    assert double.counts["syncs"] <= 36


def test_gpu_check_passes(xp):
    (check,) = check_rules(xp, size=50_000)
    assert check.agrees
    assert "identical" in check.detail


def test_gpu_check_notices_a_wrong_span(double, monkeypatch):
    class OffByOne(Rules):
        def extract_block(self, block, xp):
            spans = super().extract_block(block, xp)
            spans.end[-1] += xp is double
            return spans

    monkeypatch.setattr(gpu_checks, "Rules", OffByOne)
    (check,) = check_rules(double, size=50_000)
    assert not check.agrees
