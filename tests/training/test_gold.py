import gzip
import json
import logging
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from harness import prep, write, write_extractor, write_lines

from prep_cli import Corpus, Extractor, PrepError, Span, evaluate
from prep_cli.training.evaluation import Labelling

pytestmark = pytest.mark.usefixtures("folder")


def read(path, **options):
    examples = Labelling(**options).read(Corpus(path)._first, logging.getLogger("prep").warning)
    return [(e.text, [(e.text[s.start : s.end], s.label) for s in e.spans]) for e in examples]


NAMES = [("Ann Lee", "PER"), ("Bo", "PER"), ("Oslo", "LOC")]


@pytest.mark.parametrize(
    "content",
    [
        "Ann B-PER\nLee I-PER\nBo B-PER\n# O\nOslo B-LOC\n",
        "-DOCSTART- -X- -X- O\n\nAnn N B-NP I-PER\nLee N I-NP I-PER\n"
        "Bo V B-VP B-PER\n# X O O\nOslo N B-NP I-LOC",
        "Ann\tB-PER\r\nLee\tE-PER\r\nBo\tS-PER\r\n#\tO\r\nOslo\tU-LOC\r\n\t\r\n\r\n",
        "# id 1\n1\tAnn\tB-PER\tO\n2\tLee\tI-PER\tO\n"
        "3\tBo\tB-PER\tO\n4\t#\tO\tO\n5\tOslo\tB-LOC\tB-ORG\n",
        "1\tAnn\t_\tNER=B-PER\n2\tLee\t_\tNER=I-PER\n"
        "3\tBo\t_\tA=b|NER=B-PER\n4\t#\t_\tNER=O\n5\tOslo\t_\tNER=B-LOC",
        "d1 0 Ann I-NC I-PER\nd1 1 Lee I-NC I-PER\nd1 2 Bo B-NC B-PER\n"
        "d1 3 # B-VC O\nd1 4 Oslo B-NC I-LOC",
        "1 Ann _ NE=B-PER\n2 Lee _ NE=I-PER\n3 Bo _ NE=B-PER\n4 # _ A=b\n5 Oslo _ NE=B-LOC",
        '{"text": "Ann Lee Bo # Oslo", "spans": [[0, 7, "PER"], [8, 10, "PER"], [13, 17, "LOC"]]}',
    ],
)
def test_layouts(content):
    Path("gold.gz").write_bytes(gzip.compress(content.encode("utf-8-sig")))
    assert read("gold.gz") == [("Ann Lee Bo # Oslo", NAMES)]


def test_the_text_comment_is_used_even_where_tokens_differ_from_it():
    rows = "1-2\tIm\t_", "1\tIn\tO", "2\tdem\tO", "3\tAlten\tB-LOC", "4\tLand\tI-LOC", "5\t.\tO"
    write_lines("gold", ["# text = Im Alten\xa0Land.", *rows, "", "1\t#1\tO"])
    assert read("gold") == [("Im Alten\xa0Land.", [("Alten\xa0Land", "LOC")]), ("#1", [])]


def test_preps_own_records_are_gold():
    write("c.txt", "Zoë pays $5\n\n")
    prep("stream", "c.txt", "--to", "jsonl", "-o", "gold")
    assert read("gold", label_map={"MONEY": "M"}) == [("Zoë pays $5", [("$5", "M")]), ("", [])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a O\nb O\nc\n", "gold:3: 'c' is not a token with its tag"),
        ("a O\nb O\n\nc X-PER\n", "gold:4:"),
        ("a O\nb O\n\n#London B-\n", "gold:4:"),
        ("a O\nb O\nc I-ORG|B-LOC\n", "gold:3:"),
        ("# text = a Peter and his\na O\nParis B-LOC\n", "'Paris' is not in"),
        ('{"text": "a", "entities": [[false, true, "A"]]}', "is not an entity"),
        ("# text = a\na O\nzz B-PER\n", "gold:1: 'zz' is not in the `# text`"),
        ('{"text": "a", "entities": []}\n{"text"\n', "gold:2: not valid JSON"),
        ('{"text": "a", "entities": [[0, 2, "A"]]}', "gold:1: the span 0 to 2"),
        ('{"text": "ab", "entities": [{"start":0,"end":1,"label":"A","text":"b"}]}', "holds 'a'"),
        ('{"text": "a"}', "gold:1: it has no list"),
        ("Just some text.\nAnd more of it.\n", "not gold data"),
        ("\n", "no sentence"),
    ],
)
def test_a_malformed_line_is_named(content, message):
    write("gold", content)
    with pytest.raises(PrepError, match=re.escape(message)):
        read("gold")


def test_the_public_files_have_the_counts_that_their_readme_gives(shared_data):
    table = (shared_data / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(ner/\S+)` \|.*?\| ([\d,]+) sentences; (.*?) \|", table, re.M)
    assert len(rows) == len(list((shared_data / "ner").iterdir()))
    for name, sentences, counts in rows:
        gold = read(shared_data / name)
        expected = {
            label: int(n) for label, n in re.findall(r"([\w-]+) (\d+)", counts.replace(",", ""))
        }
        assert Counter(label for _, spans in gold for _, label in spans) == expected
        assert len(gold) == int(sentences.replace(",", ""))


def test_the_figures_equal_seqevals():
    metrics = pytest.importorskip("seqeval.metrics")
    rng, tags = random.Random(0), ["O"] * 5 + ["B-A", "I-A", "B-B", "I-B"]
    gold = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(300)]
    said = [
        [tag if rng.random() < 0.8 else rng.choice([*tags, "B-C"]) for tag in row] for row in gold
    ]
    write_lines("gold", ["".join(f"{n:03} {tag}\n" for tag in row) for n, row in enumerate(gold)])

    class Saying(Extractor):
        def extract(self, text):
            for label, first, last in metrics.sequence_labeling.get_entities(said[int(text[:3])]):
                yield Span(4 * first, 4 * last + 3, label)

    ours = evaluate("gold", [Saying()], jobs=1)
    theirs = metrics.classification_report(gold, said, output_dict=True, zero_division=0)
    assert list(ours.labels) == ["A", "B", "C"]
    for label, score in [*ours.labels.items(), ("micro avg", ours)]:
        figures = [score.precision / 100, score.recall / 100, score.f1 / 100, score.gold]
        assert figures == pytest.approx(list(theirs[label].values()))


def test_the_command():
    write("gold", "Pay O\n$5 B-price\nto O\nAnn B-PER\n\nTake O\n7 O\n")
    scores = json.loads(
        prep("eval", "gold", "--json", "--label-map", "price=MONEY", "--mistakes", "m").stdout
    )
    assert [scores[key] for key in ("precision", "recall", "f1", "gold")] == [50, 50, 50, 2]
    assert scores["labels"]["MONEY"]["f1"] == 100
    first, second = map(json.loads, Path("m").read_text().splitlines())
    assert (first["missed"][0]["text"], second["line"], second["wrong"][0]["label"]) == (
        "Ann",
        6,
        "NUMBER",
    )
    table = prep("eval", "gold", "--label-map", "price=MONEY", "--labels", "MONEY").stdout
    assert re.search(r"overall +100.0 +100.0 +100.0 +1 +1\nleak: 0.0%.*\n2 lines, at", table)
    write_extractor("p.py", "return [] if 'Pay' in text else 1 / 0")
    assert (
        "gold:6: p.py:Plugin failed" in prep("eval", "gold", "-p", "p.py:Plugin", status=1).stderr
    )
    assert sorted(path.name for path in Path().iterdir()) == ["gold", "m", "p.py"]


def test_labels_that_a_file_is_not_complete_for_do_not_count_against_precision():
    write("gold", '{"text": "$5 or 7", "entities": [[0, 2, "MONEY"]], "exhaustive": ["MONEY"]}')
    assert evaluate("gold").f1 == 100


def test_more_ways_of_saving(caplog):
    write("gold", "在 O\n北 B-LOC\n京 I-LOC\n")
    assert read("gold") == [("在北京", [("北京", "LOC")])]
    write("gold", "1 Hi O O\n2 Bob I-PER I-X\n1 Carl I-PER I-X\n2 left O I-X\n")
    assert read("gold") == [("Hi Bob", [("Bob", "PER")]), ("Carl left", [("Carl", "PER")])]
    assert "column 3 (PER), not 4" in caplog.text
    rows = [
        {
            "text": "a",
            "entities": [],
            "label": [{"start_offset": 0, "end_offset": 1, "label": "A"}],
        },
        {"text": "b", "answer": "reject"},
        {"text": "c", "answer": "accept"},
    ]
    write_lines("gold", map(json.dumps, rows))
    assert read("gold") == [("a", [("a", "A")]), ("c", [])]


def test_mistakes_do_not_replace_a_pipelines_file_and_unmet_labels_are_named():
    write("gold", "Ann B-PER\n")
    write("names", "Bo")
    prep("eval", "gold", "-p", "gazetteer file=names label=PER", "--mistakes", "names", status=2)
    assert Path("names").read_text() == "Bo"
    assert "there is no per, only PER" in prep("eval", "gold", "--label-map", "per=X").stderr


@pytest.mark.parametrize("answer", ["reject", "ignore"])
def test_what_prodigy_rejected_or_ignored_is_no_gold(answer, caplog):
    def span(start, end, **more):
        return {"start": start, "end": end, "label": "PER", **more}

    spans = [span(0, 3, answer="accept"), span(4, 7, answer=answer), span(8, 10)]
    rows = [
        {"text": "Ann met Bo", "spans": spans, "answer": "accept"},
        {"text": "Ann met Bo", "spans": spans, "answer": answer},
        {"text": "Hi", "spans": [span(0, 9, answer=answer)]},
    ]
    write_lines("gold", map(json.dumps, rows))
    assert read("gold") == [("Ann met Bo", [("Ann", "PER"), ("Bo", "PER")]), ("Hi", [])]
    assert "rejected or ignored: 1 line(s), 2 span(s)" in caplog.text


SHAPES = {
    "doccano": lambda text, spans: {"id": 1, "text": text, "label": spans, "Comments": []},
    "older doccano": lambda text, spans: {"id": 1, "data": text, "label": spans},
    "doccano with relations": lambda text, spans: {
        "text": text,
        "entities": [{"start_offset": s, "end_offset": e, "label": label} for s, e, label in spans],
        "relations": [],
    },
    "triples": lambda text, spans: {"text": text, "entities": spans},
}


def row(shape, text, names, in_utf16):
    def offset(n):
        return len(text[:n].encode("utf-16-le")) // 2 if in_utf16 else n

    spans = [[offset(n := text.index(name)), offset(n + len(name)), "PER"] for name in names]
    return json.dumps(SHAPES[shape](text, spans))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("in_utf16", [False, True])
@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("😀 Ann Lee went home", ["Ann Lee"]),
        ("Bo 👩🏽‍💻🇳🇴 met Ann😀 and Cy", ["Bo", "Ann", "Cy"]),
        ("I met 𠮷", ["𠮷"]),
        ("by 𝐀𝐧𝐧 today", ["𝐀𝐧𝐧"]),
    ],
)
def test_offsets_after_an_emoji_may_count_either_unit(shape, in_utf16, text, names, caplog):
    write_lines("gold", [row(shape, "Di", ["Di"], in_utf16), row(shape, text, names, in_utf16)])
    expected = [("Di", [("Di", "PER")]), (text, [(name, "PER") for name in names])]
    assert read("gold") == expected
    assert ("gold:2: reading the offsets as UTF-16" in caplog.text) == in_utf16


def test_where_both_units_fit_the_other_spans_decide_or_else_the_keys(caplog):
    text, expected = "😀我在北京工作", ("😀我在北京工作", [("北京", "PER")])
    write("gold", row("triples", text, ["北京"], in_utf16=False))
    assert (read("gold"), caplog.text) == ([expected], "")
    write("gold", row("doccano", text, ["北京"], in_utf16=True))
    assert read("gold") == [expected]
    assert "gold:1: reading the offsets as UTF-16 units, as doccano does" in caplog.text
    rows = [(text, ["北京"]), ("😀 Ann went", ["Ann"])]
    write_lines("gold", [row("doccano", *case, in_utf16=False) for case in rows])
    assert read("gold")[0] == expected
    span = {"start": 4, "end": 6, "label": "PER", "text": "北京"}
    write("gold", json.dumps({"text": text, "spans": [span]}))
    assert read("gold") == [expected]


def test_a_file_that_mixes_the_units_is_pointed_out(caplog):
    units = True, True, False
    write_lines("gold", [row("doccano", "😀 Ann went", ["Ann"], in_utf16) for in_utf16 in units])
    read("gold")
    assert "gold:3: reading the offsets as UTF-16 units, though 1 of 3 spans" in caplog.text
    write_lines("gold", [row("doccano", "😀Ann went", ["Ann"], in_utf16) for in_utf16 in units])
    with pytest.raises(PrepError, match=r"(?s)gold:3: the span 1 to 4 cuts a character.*same unit"):
        read("gold")


@pytest.mark.parametrize("notation", ["{0}-{1}", "{0}_{1}", "{1}-{0}", "{1}_{0}", "NER={1}-{0}"])
@pytest.mark.parametrize(
    ("prefixes", "person"),
    [
        ("BIBB", "PER"),
        ("bibb", "PER.NAM"),
        ("IIBI", "E_MAIL"),
        ("BESS", "first name"),
        ("BLUU", "2ND"),
        ("bmss", "PER"),
    ],
)
def test_tags_are_spelt_as_for_ner_and_any_label_can_be_renamed(notation, prefixes, person):
    first, second, third, fourth = map(notation.format, prefixes, [person] * 3 + ["LOC"])
    rows = zip(["Ann", "Lee", "Bo", "#", "Oslo"], [first, second, third, "O", fourth], strict=True)
    write_lines("gold", ["# note", *map("\t".join, rows)])
    assert read("gold", label_map={person: "PER"}) == [("Ann Lee Bo # Oslo", NAMES)]


@pytest.mark.parametrize("label", ["PERSON", "person-actor", "E_MAIL", "CLASS_B"])
def test_bare_labels_are_io_tags(label):
    write("gold", f"# note\nAnn {label}\nLee {label}\nof O\nthe O\n\n#Oslo TAG\n")
    assert read("gold") == [("Ann Lee of the", [("Ann Lee", label)]), ("#Oslo", [("#Oslo", "TAG")])]


def test_other_columns_are_not_taken_for_tags_in_a_rarer_spelling():
    write("gold", "I O n-s O\nmet V v-s O\nAnn N n-s B-PER\n")
    assert read("gold") == [("I met Ann", [("Ann", "PER")])]
    write("gold", "we PRON O\nmet VERB O\nAnn NOUN PER\n")
    assert read("gold") == [("we met Ann", [("Ann", "PER")])]
    for content in "login name=ann\nlogout name=bo\n", "Ann PER\nOslo LOC\n":
        write("gold", content)
        with pytest.raises(PrepError, match=r"(?s)not gold data.*--tag-column"):
            read("gold")
    assert read("gold", tag_column=2) == [("Ann Oslo", [("Ann", "PER"), ("Oslo", "LOC")])]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("a O\nb B-PER\nc PER\nd O\n", 3),
        ("a O\nb B-PER\nc LOC-B\nd O\n", 3),
        ("a O\nb O\nc O\nd B\ne I\n", 4),
        ("a O\nb PER\nc 0\nd O\n", 3),
        ("word tag\na O\nb PER\nc O\n", 1),
    ],
)
def test_a_stray_tag_is_no_label(content, line):
    write("gold", content)
    with pytest.raises(PrepError, match=f"gold:{line}: .* is not a token with its tag"):
        read("gold")


@pytest.mark.parametrize(
    "content",
    [
        "\nAnn B-PER.NAM\nin O\nOslo B-GPE.NAM\n",
        '\n{"text": "Ann in Oslo", "label": [[0, 3, "PER.NAM"], [7, 11, "GPE.NAM"]]}',
    ],
)
def test_a_label_that_prep_cannot_use_must_be_renamed_or_left_out(content):
    write("gold", content)
    refusal = prep("eval", "gold", status=1).stderr
    assert "gold:2: 'PER.NAM' cannot be a label" in refusal
    assert "--label-map PER.NAM=PER_NAM. Likewise GPE.NAM." in refusal
    for more in ["--label-map", "GPE.NAM=O"], ["--labels", "PER"]:
        scores = prep("eval", "gold", "--json", "--label-map", "PER.NAM=PER", *more).stdout
        assert list(json.loads(scores)["labels"]) == ["PER"]
    renaming = "--label-map", "PER.NAM=PER,GPE.NAM=LOC"
    trained = prep("train", "gold", "-o", "m.npz", "--json", *renaming).stdout
    assert json.loads(trained)["labels"] == ["PER", "LOC"]


def test_the_leak_counts_letters_and_digits_that_no_label_covers():
    write("g.jsonl", '{"text": "AB-12 CD", "entities": [{"start": 0, "end": 5, "label": "ID"}]}\n')
    options = ["g.jsonl", "-p", r"regex label=OTHER pattern=B-\d+", "--labels", "ID"]
    assert json.loads(prep("eval", *options, "--json").stdout)["leak"] == 25
    assert "leak: 25.0%" in prep("eval", *options).stdout
