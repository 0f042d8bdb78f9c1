import io
import re
import unicodedata

import numpy as np
import pytest
import zstandard

from preprocessors.rules import LABELS
from preprocessors.rules.alphabet import SYMBOLS, Alphabet
from preprocessors.rules.build import alphabet_for, build_rule_arrays, build_unicode_arrays
from preprocessors.rules.compiler import compile_pattern
from preprocessors.rules.matching import STATE_MASK
from preprocessors.rules.patterns import RULES
from preprocessors.rules.patterns.common import FLAGS
from preprocessors.rules.symbols import MARGIN, REACH, fold, is_anchor
from preprocessors.rules.table import CONTEXT, shipped_table, table_file

REBUILD = "the table is stale: run `python -m preprocessors.rules.build`"


@pytest.fixture(scope="module")
def shipped():
    with np.load(io.BytesIO(zstandard.decompress(table_file("rules").read_bytes()))) as arrays:
        stored = dict(arrays)
    table = shipped_table("rules", np)
    transitions = table.transitions.reshape(-1, table.width)
    return stored | {"folds": table.folds, "transitions": transitions}


def test_the_table_is_built_from_the_current_patterns(shipped):
    for name, array in build_rule_arrays(RULES).items():
        assert np.array_equal(shipped[name], array), REBUILD


def test_the_table_is_built_from_the_current_alphabet(shipped):
    # Other Unicode versions add characters, and now and then reclassify one of a rare script.
    same_unicode = shipped["unicode_version"] == unicodedata.unidata_version
    compared = slice(None) if same_unicode else np.r_[:0x250, 0x400:0x500, 0x2000:0x2050]
    current = build_unicode_arrays(alphabet_for(RULES))["folds"]
    assert np.array_equal(shipped["folds"][compared], current[compared]), REBUILD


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


def test_every_match_has_an_anchor_or_no_space_within_reach(shipped):
    """The scanner skips text on this promise, so follow every path that has no anchor."""
    transitions, (start_state, _) = shipped["transitions"], shipped["start_states"]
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
        assert not any(shipped["accepting_rule"][state] for state, _, _ in paths)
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
