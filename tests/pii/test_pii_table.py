"""The table of `pii`, and the scanner running it."""

import hashlib
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from counting import CountingTransitions

from preprocessors.block import Block
from preprocessors.builtins.pii import LABELS, Pii, patterns
from preprocessors.builtins.pii.patterns import ANCHORS, REACH, RULES
from preprocessors.builtins.rules import scanner
from preprocessors.builtins.rules.build import alphabet_for, build_automaton, build_prefilter
from preprocessors.builtins.rules.kernel_scanner import CONTEXT, read_table
from preprocessors.builtins.rules.matching import shipped_table
from preprocessors.errors import UsageError

# When this changes, so do users' results: add a line with the next `Pii.version`.
DIGEST_BY_VERSION = {1: "352f48cffea29161", 2: "02efa1f4d4afb958"}


@pytest.fixture(scope="module")
def table():
    return shipped_table("pii", np)


@pytest.fixture(scope="module")
def lines(table):
    """Random walks through the table, from a cue on into its value, that put off any anchor."""
    rng = random.Random(0)
    transitions = table.transitions.reshape(-1, table.width).astype(int) * table.width
    codes = [code for code in range(32, 0xD800) if chr(code) not in "%&\x7f"]
    character = {int(table.folds[code]): chr(code) for code in reversed(codes)}
    plain = [s for s, c in character.items() if c not in "0123456789@#.:=/\\"]

    def walk(state, text):
        for symbol in table.folds[[ord(c) for c in text[-CONTEXT:]]]:
            state = transitions[state // table.width, symbol]
        for _ in range(80):
            row = transitions[state // table.width].tolist()
            onward = {row[s]: s for s in plain if row[s]} if rng.random() < 0.9 else {}
            onward = onward or {row[s]: s for s in character if row[s]}
            if not onward:
                break
            state = rng.choice(list(onward))
            text += character[onward[state]]
            value_state = table.value_states[table.accepting_rule[state // table.width]]
            if value_state and rng.random() < 0.7:
                return walk(value_state, text[:-CONTEXT])
        return text

    return [walk(table.start_state, rng.choice(["a ", "--", "a/"])) for _ in range(2000)]


def rows(lines, xp=np):
    return Pii().extract_block(Block.of(lines), xp).by_line(len(lines))


def test_the_table_is_built_from_the_current_patterns(table):
    stored, rebuild = read_table("pii"), "run `python -m preprocessors.builtins.pii.patterns`"
    built = build_automaton(RULES) | build_prefilter(ANCHORS, REACH)
    assert [name for name in built if stored[name] != built[name]] == [], rebuild
    assert all(table.folds[ord(c)] == n for c, n in alphabet_for(RULES).letters.items()), rebuild
    assert set(table.labels) == {*LABELS, ""}


def test_results_change_only_with_the_version(table, lines):
    digest = hashlib.sha256(repr([[(s.start, s.end) for s in row] for row in rows(lines)]).encode())
    for array in (table.folds, table.transitions, table.accepting_rule):
        digest.update(array.tobytes())
    assert digest.hexdigest()[:16] == DIGEST_BY_VERSION[Pii.version]


def test_the_prefilter_skips_no_match(lines, engine, monkeypatch):
    apart = [f"{'and so on ' * 8}{line}{' and so on' * 8}" for line in lines]
    filtered = rows(apart)
    assert sum(map(bool, filtered)) > 250
    monkeypatch.setenv("PREP_ENGINE", "numpy")
    monkeypatch.setattr(scanner, "find_starts", lambda _, begin, end, table: np.arange(begin, end))
    for line, found, expected in zip(apart, filtered, rows(apart), strict=True):
        assert found == expected, line


def test_a_line_alone_has_the_spans_that_it_has_in_a_block(lines, xp):
    assert rows(lines[:500], xp) == [Pii().extract(line) for line in lines[:500]]


def test_every_cue_word_works():
    words = patterns.ID_WORDS.replace("*", "").split()
    lines = [f"{word.replace('_', ' ')} 48213" for word in words]
    assert [line for line, spans in zip(lines, rows(lines), strict=True) if not spans] == []


@pytest.mark.parametrize(
    "unit", ["1 ", "1-", "aB1/", "a1+", "password=", 'pwd="a', "://a:", "id 1", "user=a.", "Aa 1 "]
)
def test_steps_grow_with_the_length_of_a_line_and_no_faster(unit, table):
    def steps(length):
        counting = CountingTransitions(table.transitions)
        scanner.scan(unit.encode() * length, LABELS, replace(table, transitions=counting))
        return counting.steps

    assert 0 < steps(4000) < 4.5 * steps(1000)


def test_a_wrong_label_is_a_usage_error():
    with pytest.raises(UsageError, match=r"pii has no label 'SECRETS'\n  Did you mean 'SECRET'\?"):
        Pii(labels=["SECRETS"])


def test_a_cache_hit_does_not_import_numpy():
    script = "import sys; from preprocessors.builtins.pii import Pii; Pii(); print(*sys.modules)"
    assert "numpy" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
