"""Plain lines are restored a block at a time, which must give what each record's `restore` does."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from harness import prep, write

from prep_cli import Corpus
from prep_cli.restoring import restorer

pytestmark = pytest.mark.usefixtures("folder")

WORDS = ["so", "é", "7", "8", "$5", "a@example.org", "mp3", "_", "<b>", "<NUMBER_1>", "number"]
DAMAGE = [
    ("<", ""),
    ("<", "&lt; "),
    ("<", "＜"),
    ("<NUMBER_1>", "▁NUMBER ▁1"),
    ("<NUMBER_1>", "<NUMBER_1> NUMBER_1"),
    ("<NUMBER_1>", "<NUMBER_1> [UNK] NUMBER 2"),
    ("<NUMBER_1>", "<NUMBER_1> NUM ##BER 1"),
    ("<NUMBER_1>", "<NUMBER_1><NUMBER_1>"),
    ("<NUMBER_2>", ""),
    ("_1", "_3"),
    ("MONEY", "money"),
    ("so", "<PER_1>"),
    ("so", "< per _ 1 >"),
    ("\ufeff", ""),
]


@pytest.mark.parametrize("selection", [{}, {"split": "valid", "valid_fraction": 0.5}])
def test_a_block_gives_the_lines_and_problems_of_its_records(selection, monkeypatch):
    rng, doubts, restore_intact = random.Random(0), [], restorer.restore_intact

    def line():
        return "\ufeff" * (rng.random() < 0.03) + " ".join(rng.choices(WORDS, k=rng.randrange(5)))

    def edited(text):
        text = " ".join(rng.sample(words := text.split(" "), len(words)))
        return text.replace(*rng.choice(DAMAGE), 1) if rng.random() < 0.5 else text

    def watched(*given):
        doubts.append((result := restore_intact(*given))[1])
        return result

    monkeypatch.setattr(restorer, "restore_intact", watched)
    write("a.txt", "".join(f"{text}\n" for text in ["so", *(line() for _ in range(4000))]))
    records = list(Corpus("a.txt").stream(**selection))
    texts = [edited(record.text) for record in records]
    write("b.txt", "\ufeff" + "".join(f"{text}\n" for text in texts))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in selection.items()]
    result = prep("restore", "a.txt", "b.txt", "--force", "--report", "report", *flags)
    expected = [record.restore(text) for record, text in zip(records, texts, strict=True)]
    assert result.stdout.split("\n")[:-1] == expected
    reported = [json.loads(row)["line"] for row in Path("report").read_text().splitlines()]
    assert reported == [line.line for line in expected if line.has_problems]
    assert 0.05 < np.concatenate(doubts).mean() < 0.5
