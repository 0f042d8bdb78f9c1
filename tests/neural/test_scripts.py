"""The warning for a corpus in a script that the model barely knows."""

from itertools import product
from pathlib import Path

import pytest
from harness import prep, write, write_lines
from neural.models import TINY, VOCABULARY, loaded, save_model

from prep_cli import Corpus

pytestmark = pytest.mark.usefixtures("folder")

RUSSIAN = "Мария живёт в Берлине"
CYRILLIC = [chr(code) for code in range(0x400, 0x460)]
WARNING = "lines are in a script that the model barely knows"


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
    assert loaded(model_with(pieces)).count_unknown_scripts(lines) == expected


@pytest.mark.parametrize("command", ["run", "stream"])
@pytest.mark.parametrize("spec", ["ner model=model", "own.py:InWorkers model=model"])
def test_many_shards_get_one_warning(command, spec):
    model_with(CYRILLIC)
    write("own.py", "from preprocessors.builtins.ner import Ner\nclass InWorkers(Ner): pass\n")
    for n in range(3):
        write_lines(f"{n}.txt", [f"{RUSSIAN} {n}", f"so {n}"])
    stderr = prep(command, "0.txt", "1.txt", "2.txt", "-j", 2, "-p", spec).stderr
    assert stderr.count(WARNING) == 1
    assert f"3 of 6 {WARNING} (Cyrillic)" in stderr


@pytest.mark.parametrize(("russian", "warnings"), [(20, 0), (1400, 1)])
def test_the_share_of_a_long_corpus_decides(russian, warnings):
    model_with([])
    write_lines("c.txt", (f"{RUSSIAN if n < russian else 'so'} {n}" for n in range(1500)))
    assert prep("run", "c.txt", "-j", 1, "-p", "ner model=model").stderr.count(WARNING) == warnings


def test_python_gets_the_warning_through_the_logger(caplog):
    model_with([])
    write_lines("c.txt", [RUSSIAN])
    list(Corpus("c.txt", ["ner model=model"]))
    assert caplog.text.count(WARNING) == 1
