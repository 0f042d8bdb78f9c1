"""The refusal of a corpus in a script that the model barely knows."""

from itertools import product
from pathlib import Path

import pytest
from harness import prep, write, write_lines
from neural.models import TINY, VOCABULARY, loaded, save_model

from prep_cli import Corpus, Pipeline, PrepError
from preprocessors.helpers.scripts import count_unknown

pytestmark = pytest.mark.usefixtures("folder")

RUSSIAN = "Мария живёт в Берлине"
CYRILLIC = [chr(code) for code in range(0x400, 0x460)]
PROBLEM = "are in a script that the model barely knows"


def model_with(pieces):
    vocabulary = [*VOCABULARY, *pieces]
    return save_model(Path("model"), TINY._replace(vocabulary=len(vocabulary)), None, vocabulary)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([*CYRILLIC, *(f"##{c}" for c in CYRILLIC), *"北京"], {"Cyrillic": 1, "Han": 1, "Kana": 1}),
        (list(map("".join, product(CYRILLIC[:10], repeat=2))), {"Han": 1, "Kana": 1}),
        ([chr(0x4E00 + n) for n in range(1000)], {"Cyrillic": 1, "Kana": 1}),
    ],
    ids=["single letters", "longer pieces", "many characters"],
)
def test_a_script_is_covered_by_long_pieces_or_many_characters(pieces, expected):
    lines = [RUSSIAN, "他在北京 ok", "マリアさん", "Zoë ❤️", "😀", "The word 北京 means Beijing", ""]
    assert count_unknown(lines, loaded(model_with(pieces))._recognizer.scripts) == expected


@pytest.mark.parametrize("command", ["run", "stream"])
@pytest.mark.parametrize("spec", ["ner model=model", "own.py:InWorkers model=model"])
def test_an_unreadable_script_is_an_error_until_it_is_allowed(command, spec):
    model_with(CYRILLIC)
    write("own.py", "from preprocessors.builtins.ner import Ner\nclass InWorkers(Ner): pass\n")
    write_lines("c.txt", [RUSSIAN, "so"])
    for _ in range(2):
        error = prep(command, "c.txt", "-p", spec, "-o", "out", status=1).stderr
        assert f"1 of 2 lines from here on {PROBLEM} (Cyrillic)" in error
        assert "any_script=true" in error
        assert not Path("out").exists()
        assert prep(command, "c.txt", "-q", "-p", f"{spec} any_script=true").stderr == ""


def test_a_few_such_lines_are_a_warning():
    model_with([])
    write_lines("c.txt", (f"{RUSSIAN if n < 20 else 'so'} {n}" for n in range(1500)))
    for _ in range(2):
        assert prep("run", "c.txt", "-q", "-p", "ner model=model").stderr.count(PROBLEM) == 1
    write_lines("d.txt", ["Please call 张伟 tomorrow about the invoice"])
    assert PROBLEM in prep("run", "d.txt", "-q", "-p", "ner model=model").stderr


def test_python_is_refused_too():
    model_with([])
    write_lines("c.txt", [RUSSIAN])
    with pytest.raises(PrepError, match=PROBLEM):
        list(Corpus("c.txt", ["ner model=model"]))
    with pytest.raises(PrepError, match=PROBLEM):
        Pipeline(["ner model=model"]).mask(RUSSIAN)
