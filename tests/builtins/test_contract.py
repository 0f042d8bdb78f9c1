"""Every built-in passes the contract suite, and the suite fails what it should."""

import threading

import pytest
from harness import ROOT, TICKETS, prep, write, write_tokenizer

from prep_cli import Extractor, Rewriter, Span
from prep_cli.stages.registry import BUILT_INS
from prep_cli.testing import check_contract

pytestmark = pytest.mark.usefixtures("folder")

EXAMPLES = ["Maria Varga paid $5 in Berlin for OPS-1.", "Write to ana@example.org."]


def spec_of(name):
    if name == "gazetteer":
        write("terms.txt", "Maria Varga\n北京\nZoë\n")
    if name == "ner":
        pytest.importorskip("transformers", reason="only `make reference` downloads the model")
    if name == "spacy":
        pipeline = pytest.importorskip("spacy").blank("en")
        pipeline.add_pipe("entity_ruler").add_patterns([{"label": "LOC", "pattern": "Berlin"}])
        pipeline.to_disk("pipeline")
    if name in ("vocab", "truecase"):
        write("c.txt", f"So maria said: {EXAMPLES[0]}\n")
        prep("fit", "c.txt", "-p", "rules", "-p", f"{name} state=state.json")
    if name == "tagger":
        prep("train", ROOT / "sample_data/gold.conll", "-o", "m.npz", "--max-steps", 20)
    if name == "tokenizer":
        write_tokenizer("t.json", EXAMPLES)
    options = {
        "tagger": "model=m.npz",
        "vocab": "state=state.json",
        "truecase": "state=state.json",
        "tokenizer": "model=t.json",
        "regex": r"label=T pattern=[A-Z]\w+",
        "gazetteer": "file=terms.txt label=T ignore_case=true",
        "spacy": "model=pipeline",
        "dedup": "near=0.8",
        "language": "is=en",
        "normalize": "lower=true form=NFKC",
    }
    return f"{name} {options.get(name, '')}"


TESTED_ELSEWHERE = ("pairs", "field", "where", "allow", "transformers")
"""Three need sides or a table, one gets no lines, and one would import torch in every worker."""


@pytest.mark.parametrize("name", [name for name in BUILT_INS if name not in TESTED_ELSEWHERE])
def test_built_ins(name, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")  # The model stays where other tests find it.
    check_contract(spec_of(name), EXAMPLES)


def test_plugins_of_every_kind():
    class Shout(Rewriter):
        def rewrite(self, text):
            return text.upper()

    class Count:
        def preprocess(self, sentence):
            return sentence.lower(), {"size": len(sentence)}

    write("t.py", TICKETS)
    for plugin in "t.py:Tickets", Shout(), Count():
        check_contract(plugin, EXAMPLES)


class CountsBytes(Extractor):
    def extract(self, text):
        return [Span(0, len(text.encode()), "A")] if text else []


class Remembers(Rewriter):
    last = ""

    def rewrite(self, text):
        self.last, before = text[:1], self.last
        return before


class Disagrees(Extractor):
    def extract(self, text):
        return []

    def extract_batch(self, texts, xp):
        return [[Span(0, 1, "A")] if text else [] for text in texts]


class Locked(Disagrees):
    def __init__(self):
        self.lock = threading.Lock()


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (CountsBytes(), "no-break.*gave the span 0 to"),
        (Remembers(), "in another order"),
        (Disagrees(), r"from extract\(\) itself"),
        (Locked(), "cannot be cached"),
    ],
)
def test_breaches_are_found(plugin, message):
    with pytest.raises(AssertionError, match=message):
        check_contract(plugin)
