"""`language` and `pairs`, with the real identifier."""

import gzip
import json
from pathlib import Path

import pytest
from harness import prep, records, run, texts, write, write_lines

from preprocessors.builtins.filters import language
from preprocessors.builtins.filters.pair_features import measure_pair, score_pair

pytestmark = pytest.mark.usefixtures("folder")

SENTENCES = {
    "en": "The ferry leaves the harbour every morning, and 25 people were waiting for it.",
    "de": "Die Fähre verlässt den Hafen jeden Morgen, und 25 Leute warteten auf sie.",
    "ru": "Паром выходит из гавани каждое утро, и его ждали 25 человек.",
    "zh": "渡轮每天早上离开港口，有25个人在等它。",
    "ja": "フェリーは毎朝港を出発し、25人がそれを待っていた。",
}
PAIRS = "pairs languages=en,de"
CRAWL = [
    (SENTENCES["en"], SENTENCES["de"]),
    ("We paid 40 euros for the tickets.", "Im Jahr 1987 war das Wetter schlecht."),
    ("Thank you for your help with the garden.", "Thank you for your help with the garden!"),
    ("The cat sleeps on the sofa all day.", "Le chat dort sur le canapé toute la journée."),
    ("The cat sleeps on the sofa all day.", ""),
    ("The cat sleeps on the sofa all day.", "Die Katze schläft den ganzen Tag auf dem Sofa."),
]


@pytest.mark.parametrize("codes", ["en", "de,ru", "ZH-cn", "ja"])
def test_language_keeps_those_that_are_named(codes):
    write_lines("c.txt", [*SENTENCES.values(), "", "12 345"])
    expected = [SENTENCES[code[:2].lower()] for code in codes.split(",")]
    assert texts("c.txt", "-p", f"language is={codes}") == expected


def test_other_languages_and_scores_process_no_line():
    write_lines("c.txt", SENTENCES.values())
    assert run("c.txt", "-p", "language is=en")["kept"] == 1
    summary = run("c.txt", "-p", "language is=de,ja min_score=0.5")
    assert (summary["kept"], summary["processed"]) == (2, 0)


def test_a_long_record_scores_its_share_in_the_language():
    text = "\n".join([SENTENCES["de"]] * 100 + [SENTENCES["en"]] * 300)
    assert language.identify(text)["en"] == pytest.approx(0.75, abs=0.08)


def test_the_listed_codes_are_the_models():
    assert sorted(language.identify("any text")) == sorted(language.CODES)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("language", "needs is="),
        ("language is=jp", "Did you mean 'ja'?"),
        ("language is=en min_score=30", "from 0 to 1"),
        ("pairs languages=en", "each of the two sides"),
        (PAIRS, "--aligned"),
    ],
)
def test_wrong_options_are_explained(spec, words):
    write("c.txt", "text\n")
    assert words in prep("run", "c.txt", "-p", spec, status=2).stderr


@pytest.fixture(params=["files", "fields"])
def sides(request, folder):
    """A function that writes pairs, and returns the arguments that name them."""

    def write_pairs(pairs):
        if request.param == "fields":
            write_lines("c.tsv", map("\t".join, pairs))
            return "c.tsv", "--field", "1", "--field", "2", "--aligned"
        for name, side in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            write_lines(name, side)
        return "en", "de", "--aligned"

    return write_pairs


def test_pairs_keeps_only_translations(sides):
    kept = texts(*sides(CRAWL), "-p", PAIRS, "--dropped", "why")
    assert kept == ["\t".join(CRAWL[0]), "\t".join(CRAWL[5])]
    reasons = map(json.loads, Path("why").read_text().splitlines())
    assert [(r["line"], r["filter"]) for r in reasons] == [(n, "pairs") for n in (2, 3, 4, 5)]


@pytest.mark.usefixtures("small_blocks")
def test_a_pair_is_scored_again_when_either_side_changes(sides):
    def kept_lines():
        return sorted({record["line"] for record in records(*sides(pairs), "-p", PAIRS)})

    pairs = [(f"{en} ({n})", f"{de} ({n})") for n in range(60) for en, de in CRAWL[:1]]
    assert kept_lines() == list(range(1, 61))
    pairs[20] = "Buy now", pairs[20][1]
    pairs[50] = pairs[50][0], "Jetzt kaufen"
    assert kept_lines() == [line for line in range(1, 61) if line not in (21, 51)]


@pytest.mark.parametrize("code", ["de", "ru", "zh", "ja"])
def test_no_script_is_punished(code):
    languages = [language.parse_language(each, "") for each in ("en", code)]
    assert score_pair(measure_pair([SENTENCES["en"], SENTENCES[code]], languages)) > 0.7


@pytest.mark.parametrize(("name", "code"), [("zho-CN", "zh"), ("jpn", "ja"), ("hin", "hi")])
def test_real_translations_in_unseen_languages_are_kept(name, code, shared_data):
    for side in "eng", name:
        packed = (shared_data / f"world/ntrex.{side}.txt.gz").read_bytes()
        Path(side).write_bytes(gzip.decompress(packed))
    assert len(texts("eng", name, "--aligned", "-p", f"pairs languages=en,{code}")) > 850
