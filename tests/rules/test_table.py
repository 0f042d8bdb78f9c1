import re
import unicodedata

import numpy as np
import pytest

from preprocessors.builtins.rules import LABELS
from preprocessors.builtins.rules.build import (
    alphabet_for,
    build_automaton,
    build_prefilter,
    compile_pattern,
)
from preprocessors.builtins.rules.kernel_scanner import CONTEXT, read_table
from preprocessors.builtins.rules.matching import (
    MARGIN,
    REACH,
    STATE_MASK,
    fold,
    is_anchor,
    shipped_table,
)
from preprocessors.builtins.rules.patterns import RULES
from preprocessors.builtins.rules.patterns.common import FLAGS
from preprocessors.helpers.alphabet import SYMBOLS, Alphabet

REBUILD = "the table is stale: run `python -m preprocessors.builtins.rules.build`"


@pytest.fixture(scope="module")
def table():
    return shipped_table("rules", np)


def test_the_table_is_built_from_the_current_patterns():
    stored = read_table("rules")
    built = build_automaton(RULES) | build_prefilter([], REACH)
    assert [name for name in built if stored[name] != built[name]] == [], REBUILD


def test_the_table_is_built_from_the_current_alphabet(table):
    # Other Unicode versions add characters, and now and then reclassify one of a rare script.
    same_unicode = read_table("rules")["unicode_version"] == unicodedata.unidata_version
    codes = np.r_[:0x110000] if same_unicode else np.r_[:0x250, 0x400:0x500, 0x2000:0x2050]
    current = map(alphabet_for(RULES).fold, map(chr, codes.tolist()))
    assert table.folds[codes].tobytes() == bytes(current), REBUILD


def test_states_fit_their_bits_and_rules_have_known_labels():
    assert len(shipped_table("rules", np).transitions) <= STATE_MASK
    assert {rule.label for rule in RULES} == {*LABELS, None}


def test_every_code_point_is_decoded(xp):
    codes = np.r_[:0xD800, 0xE000:0x110000]
    symbols = fold("".join(map(chr, codes.tolist())).encode(), shipped_table("rules", xp))
    assert (
        symbols[MARGIN : MARGIN + len(codes)].tolist()
        == shipped_table("rules", np).folds[codes].tolist()
    )


def test_every_match_has_an_anchor_or_no_space_within_reach(table):
    """The scanner skips text on this promise, so follow every path that has no anchor."""
    transitions = table.transitions.reshape(-1, table.width)
    start_state = table.start_state // table.width
    symbols = np.arange(transitions.shape[1], dtype=np.uint8)
    anchors = is_anchor(symbols[:, None], symbols[None, :])
    always = anchors.all(axis=1)
    # All that matters about the last symbol is which followers would make it an anchor.
    _, example, kind = np.unique(anchors, axis=0, return_index=True, return_inverse=True)
    like = example[kind.ravel()]
    paths = {
        (state, 0, False) for state in np.unique(transitions[transitions[start_state]]).tolist()
    }
    for _ in range(REACH):
        paths = {
            (following, like[symbol], spaced or symbol <= ord(" "))
            for state, last, spaced in paths
            for symbol in np.flatnonzero(
                (transitions[state] > 0) & ~anchors[last] & ~always
            ).tolist()
            for following in [int(transitions[state, symbol])]
        }
        assert not any(table.accepting_rule[state] for state, _, _ in paths)
    assert not any(spaced for _, _, spaced in paths)


@pytest.mark.parametrize(
    "pattern",
    [
        "a|ab",
        "(?:a|ab)(?:c|bcd)?",
        "a+(?!b)",
        "[ab]{2,3}(?!cd)",
        "(?<!ab)c+",
        "a(?<=ba)b*|c",
        "[ab]+(?=[bc]d)",
        "[a-d]+(?=a)",
    ],
)
def test_a_compiled_pattern_ends_where_re_does(pattern):
    automaton = compile_pattern(pattern, FLAGS, Alphabet())
    for letters in np.random.default_rng(0).choice(list("abcd"), (500, 7)):
        text = "".join(letters)
        (state,), end = automaton.start_states, None
        for read, character in enumerate(text + "\n" * CONTEXT, start=1):
            state = automaton.transitions[state, SYMBOLS.index(character)]
            end = read - CONTEXT if automaton.accepting_rule[state] else end
        match = re.compile(pattern).match(text, CONTEXT)
        assert end == (match and match.end()), text


@pytest.mark.parametrize(
    "pattern", [r"a(?!bcd)", r"(?<!abc)d", r"a(?=b+)", r"(a)\1", r"\ba", r"a+?", r"a(?!(?!b))", "ß"]
)
def test_what_a_table_cannot_express_is_refused(pattern):
    with pytest.raises(ValueError, match=r"cannot|lookahead"):
        compile_pattern(pattern, FLAGS, Alphabet())
