"""Whole blocks of CSV and TSV are read at once, and must give what reading each row gives."""

import random
from pathlib import Path

import pytest

from prep_cli import PrepError
from prep_cli.sources import lines
from prep_cli.sources.delimited import CsvParser
from prep_cli.sources.source import Source, Table

pytestmark = pytest.mark.usefixtures("folder")

USUAL = {
    "csv": ["a", "é b", "", '"a,b"', '"a ""b"""', '""', '"a\nb"', '"\r\n"'],
    "tsv": ["a", "é", "", 'a"b', '"a" b'],
}
ODD = ["\n", "\r", '"', " ", ",", "\t", '"a\tb"', 'a""b', "\n \t\t\n", '"\r"']


def read(source):
    blocks = []
    try:
        blocks.extend(source.reader())
    except PrepError as error:
        blocks.append(error.message)
    return blocks


@pytest.mark.parametrize("fields", [(), ("b",), ("c", "a"), ("2",)])
@pytest.mark.parametrize(("format", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_both_ways_give_the_same_blocks_and_errors(format, delimiter, fields, monkeypatch):
    monkeypatch.setattr(lines, "FIRST_BLOCK_BYTES", ())
    monkeypatch.setattr(lines, "BLOCK_BYTES", 64)
    rng, added, add_regular = random.Random(0), [], CsvParser.add_regular
    source = Source("a", table=Table(fields, format, delimiter if format == "csv" else None))

    def row():
        cells = [rng.choice(ODD if rng.random() < 0.01 else USUAL[format]) for _ in range(3)]
        return delimiter.join(cells) + rng.choice(["\n", "\r\n"])

    for _ in range(100):
        Path("a").write_bytes(
            "".join([delimiter.join("abc"), "\n", *(row() for _ in range(60))]).encode()
        )
        monkeypatch.setattr(
            CsvParser, "add_regular", lambda *a: added.append(add_regular(*a)) or added[-1]
        )
        quickly = read(source)
        monkeypatch.setattr(CsvParser, "add_regular", lambda *_: False)
        assert quickly == read(source)
    assert sum(added) > 100
