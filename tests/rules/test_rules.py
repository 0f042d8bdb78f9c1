import hashlib
import runpy
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from random_text import random_lines

from preprocessors.block import Block
from preprocessors.builtins.rules import LABELS, Rules
from preprocessors.builtins.rules.matching import shipped_table
from preprocessors.errors import UsageError
from preprocessors.labels import INSIDE_URLS

ROOT = Path(__file__).resolve().parents[2]

# When this changes, so do users' results: add a line with the next `Rules.version`.
DIGEST_BY_VERSION = {
    1: "1f16eb3821d8c8a3",
    2: "b124ef2997fa5dd7",
    3: "034f39c2fb0b341e",
    4: "b2c18de96ce40c44",
}


def rows(lines, **options):
    spans = Rules(**options).extract_block(Block.of(lines), np).by_line(len(lines))
    return [[(span.start, span.end, span.label) for span in line] for line in spans]


def test_results_change_only_with_the_version():
    digest = hashlib.sha256(repr(rows(random_lines(seed=2, count=500))).encode())
    table = shipped_table("rules", np)
    for array in (table.folds, table.transitions, table.accepting_rule):
        digest.update(array.tobytes())
    assert digest.hexdigest()[:16] == DIGEST_BY_VERSION[Rules.version]


def test_the_sample_corpus_shows_every_label():
    lines = Block((ROOT / "sample_data" / "corpus.txt").read_bytes()).lines
    assert {label for line in rows(lines) for _, _, label in line} == set(LABELS)


def test_labels_choose_among_the_default_entities():
    lines = random_lines(seed=3, count=500)
    everything = rows(lines)
    for labels in [*([label] for label in LABELS), ["URL", "EMAIL"]]:
        expected = [[span for span in line if span[2] in labels] for line in everything]
        assert any(expected)
        found = rows(lines, labels=labels)
        for line, spans, chosen, default in zip(lines, found, expected, everything, strict=True):
            may_differ = labels[0] in INSIDE_URLS and any(span[2] == "URL" for span in default)
            assert spans == chosen or may_differ, line
            assert all(a[1] <= b[0] for a, b in pairwise(spans)), line


def test_a_date_holds_no_number_whatever_the_labels():
    assert rows(["14 March 2031, room 5"], labels=["NUMBER"]) == [[(20, 21, "NUMBER")]]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["URL", "EMIAL"], r"no label 'EMIAL'\n  Did you mean 'EMAIL'\?"),
        (["email"], r"Did you mean 'EMAIL'\?"),
        (["PER"], r"The labels are URL, EMAIL, "),
        ([], r"at least one label"),
    ],
)
def test_wrong_labels_are_a_usage_error(labels, message):
    with pytest.raises(UsageError, match=message):
        Rules(labels=labels)


def modules_after(code):
    script = (
        f"import sys; from preprocessors.builtins.rules import Rules; {code}; print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    return set(output.split())


def test_a_cache_hit_imports_nothing_heavy():
    modules = modules_after("Rules()")
    assert not [
        name for name in modules if name.startswith(("numpy", "preprocessors.builtins.rules."))
    ]


def test_scanning_needs_neither_the_patterns_nor_their_compiler():
    modules = modules_after("Rules().extract('a' * 999 + '@example.org')")
    assert "preprocessors.builtins.rules.kernel_scanner" in modules
    assert not modules & {
        "preprocessors.builtins.rules.patterns",
        "preprocessors.builtins.rules.build",
    }


def test_accuracy_on_public_gold(shared_data):
    scorer = runpy.run_path(str(ROOT / "benchmarks" / "score_rules.py"))
    assert scorer["report"](scorer["load_cases"](shared_data / "rules"), rows) >= 98.5
