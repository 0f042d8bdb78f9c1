import random
import re
import unicodedata
from pathlib import Path

import pytest
from harness import prep, run, sentences, texts, write, write_lines

from prep_cli import Corpus
from preprocessors.builtins.gazetteer.matcher import Matcher

pytestmark = pytest.mark.usefixtures("folder")


def found(terms, line, ignore_case=False):
    spans = Matcher(dict.fromkeys(terms, "X"), ignore_case).find(f"{line}\n".encode())
    return [line[start:end] for start, end, _ in zip(*spans, strict=True)]


@pytest.mark.parametrize(
    ("terms", "line", "expected"),
    [
        (["Ann"], "Anna, Joann, Ann_1, Ann2 and Ann's Ann.", ["Ann", "Ann"]),
        (["New York", "New York City", "York"], "New York City, York", ["New York City", "York"]),
        (["New York", "New York City"], "New York Cityscape", ["New York"]),
        (["a b", "b c"], "a b c", ["a b"]),
        (["C++", "A.B.", "AT&T"], "(C++) A.B. AT&T AT&Tx", ["C++", "A.B.", "AT&T"]),
        (["北京", "北京大学", "IBM"], "我在北京大学和IBM北京", ["北京大学", "IBM", "北京"]),
        (["กรุงเทพ"], "ไปกรุงเทพวันนี้", ["กรุงเทพ"]),
        (["서울"], "서울에서", ["서울"]),
        (["Иван"], "Иванов и Иван", ["Иван"]),
        (["राम"], "रामायण राम", ["राम"]),
        (["Zoë", "Rene"], "Zoe\u0308 Rene\u0301", ["Zoe\u0308"]),
        (["Zoe\u0308"], "😀Zoë❤️", ["Zoë"]),
        (["O'Neil Jr"], "O’Neil\xa0Jr", ["O’Neil\xa0Jr"]),
        ([], "nothing", []),
        (["x"], "", []),
    ],
)
def test_whole_words_and_the_longest_first(terms, line, expected):
    assert found(terms, line) == expected


def test_a_term_is_found_as_it_is_written_and_through_escapes():
    write_lines("t.txt", ["José", "AT&T", r"CORP\tOm"])
    write_lines("a.txt", ["José", r'{"a": "Hi,\nJos\u00e9"}', "", r"AT&amp;T, CORP\tOm, José"])
    masked = ["<X_1>", r'{"a": "Hi,\n<X_1>"}', "", "<X_1>, <X_2>, <X_3>"]
    assert texts("a.txt", "-p", "gazetteer file=t.txt label=X") == masked


@pytest.mark.parametrize(
    "case", [r'{"p": "D:\\a\\«t\u00f8rn»"}', r'["see\n«vrellix»"]', r"{'k': 'see\n«vrellix»'}"]
)
def test_a_backslash_before_a_term_hides_nothing(case):
    write_lines("t.txt", ["tørn", "vrellix"])
    write_lines("a.txt", [re.sub("[«»]", "", case)])
    assert texts("a.txt", "-p", "gazetteer file=t.txt label=X") == [re.sub("«.*»", "<X_1>", case)]


def test_ignoring_case_keeps_offsets():
    line = "İİ ß STRASSE straße ΟΔΟΣ οδος İSTANBUL"
    terms = ["Straße", "Οδος", "istanbul"]
    assert found(terms, line, ignore_case=True) == line.split()[2:]
    assert found(terms, line) == []


@pytest.mark.parametrize("seed", range(10))
def test_it_equals_a_plain_regular_expression(seed):
    rng = random.Random(seed)

    def text(size):
        return "".join(rng.choices(["a", "b", "é", " ", " ", "-", "北", "京"], k=size))

    terms = {" ".join(text(rng.randint(1, 6)).split()) for _ in range(40)} - {""}
    line = text(3000)
    edge = "(?:(?<![abé])|(?![abé]))"
    choices = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    assert found(terms, line) == re.findall(f"{edge}(?:{choices}){edge}", line)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.tsv", "Varga, Maria\tPER\nZürich\tLOC\n".encode()),
        ("t.txt", "term\tlabel\r\nVarga, Maria\tPER\r\n\t\r\nZürich\tLOC".encode("utf-16")),
        ("t.csv", '"Varga, Maria",PER\r\n,\r\n Zürich , LOC,\r\n'.encode("utf-8-sig")),
        ("t.csv", "Name;Type\rVarga, Maria;PER\rZürich;LOC\r".encode()),
        ("t.csv", "sep=;\nVarga, Maria;PER\nZürich;LOC\nZürich;ORG\n".encode()),
        ("t.csv", 'My list,,\n\nid,Label,Term\n1,PER,"Varga,\nMaria"\n2,LOC,Zürich\n'.encode()),
        ("t.tsv", '"Odd" Al\tPER\nVarga, Maria\tPER\nZürich\tLOC\n'.encode()),
    ],
)
def test_tables_as_spreadsheets_save_them(name, content):
    Path(name).write_bytes(content)
    write("c.txt", "Name term: Varga, Maria in Zürich\n")
    assert texts("c.txt", "-p", f"gazetteer file={name}") == ["Name term: <PER_1> in <LOC_1>"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"Ann\nBo\n", "", "t.csv:1: a term and a label are needed"),
        (b"Ann,PER\nBo,first name\n", "", "t.csv:2: 'first name' cannot be a label"),
        (b"Ann,PER\nZ\xfcrich,LOC\n", "", "t.csv:2: byte 0xfc is not valid UTF-8"),
        (b'Ann,PER\n"Bo" B,PER\n', "", "t.csv:2: not valid CSV"),
        ("Ann,PER\n".encode("utf-16-le"), "", "encoding=utf-16-le"),
        (b"term,label\n", "", "there is no term"),
        (b"name\n\n", "label=X", "there is no term"),
        (b"Smith, John\n", "label=X", "t.csv:1: the row has too many cells"),
        (b"Ann,PER\nWashington, DC,LOC\n", "", "t.csv:2: the row has too many cells"),
        (None, "label=X", "t.csv: cannot read"),
    ],
)
def test_a_bad_list_is_reported_before_line_one(content, options, message):
    if content:
        Path("t.csv").write_bytes(content)
    write("c.txt", "")
    assert message in prep("run", "c.txt", "-p", f"gazetteer file=t.csv {options}", status=1).stderr


def test_a_table_is_not_taken_for_a_term_a_line():
    write("t.txt", "Ann\nBo\tPER\n")
    write("c.txt", "")
    error = prep("run", "c.txt", "-p", "gazetteer file=t.txt label=X", status=1).stderr
    assert "t.txt:2: the line has columns" in error
    write("t.txt", "Smith, John\n")
    assert "add label=" in prep("run", "c.txt", "-p", "gazetteer file=t.txt", status=1).stderr


def test_an_edited_list_is_used_even_within_one_process():
    write("c.txt", "Ann and Bob\n")
    corpus = Corpus("c.txt", ["gazetteer file=t.txt label=PER"])
    for name, expected in ("Ann", "<PER_1> and Bob"), ("Bob", "Ann and <PER_1>"):
        write("t.txt", name)
        assert corpus[0].text == expected


def test_workers_find_the_list_of_a_configuration_elsewhere(small_blocks):
    write("conf/t.txt", unicodedata.normalize("NFD", "Zoë\n"))
    write("conf/prep.toml", 'preprocessors = ["gazetteer file=t.txt label=PER"]')
    write_lines("c.txt", lines := sentences(6000))
    assert run("c.txt", "--config", "conf/prep.toml", "-j", "3")["processed"] == 6000
    assert texts("c.txt", "--cached") == [line.replace("Zoë", "<PER_1>") for line in lines]
