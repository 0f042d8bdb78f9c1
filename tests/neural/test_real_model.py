"""The default model against transformers. Downloads it, so runs only beside the reference."""

import gzip
from unicodedata import category, is_normalized, normalize

import numpy as np
import pytest
from neural.models import entities, loaded

from preprocessors.builtins.ner import LAYOUT
from preprocessors.builtins.ner.tokenizer import WordPieceTokenizer
from preprocessors.helpers import hub
from preprocessors.helpers.scripts import count_unknown

pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

MODEL = "dslim/bert-base-NER"


@pytest.fixture(scope="module")
def ner():
    return loaded(MODEL)


def test_words_get_the_labels_that_transformers_gives(shared_data):
    rows = (shared_data / "ner" / "uner_en_pud_test.iob2").read_text("utf-8").split("\n")
    lines = [row.removeprefix("# text = ") for row in rows if row.startswith("# text = ")]
    lines = sorted(lines[:200], key=len)
    folder = str(hub.fetch(MODEL, LAYOUT).folder)
    pipeline = transformers.pipeline("ner", folder, aggregation_strategy="first", device="cpu")
    expected = [
        [(entity["start"], entity["end"], entity["entity_group"]) for entity in found]
        for found in pipeline(lines, batch_size=8)
    ]
    found = loaded(MODEL, truecase=False).extract_batch(lines, np)
    assert sum(map(len, expected)) > 200
    assert [[(span.start, span.end, span.label) for span in spans] for spans in found] == expected


@pytest.mark.parametrize(
    "line", ["john smith", "thanks, I spoke to john smith", "Hi Bob, ask john smith"]
)
def test_a_name_without_capitals_is_found(ner, line):
    assert ("john smith", "PER") in entities(ner, line)


def test_a_name_beyond_the_models_window_is_found(ner):
    line = "and so on " * 900 + "said Maria Varga in Berlin"
    assert entities(ner, line) == [("Maria Varga", "PER"), ("Berlin", "LOC")]


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("Thanks Maria❤️ see you in Berlin😀", ["Maria", "Berlin"]),
        ("Sarah™ met ©John Smith in Paris²", ["Sarah", "John Smith", "Paris"]),
        ("We met Zoë Müller and José García yesterday.", ["Zoë Müller", "José García"]),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_symbols_and_decomposed_accents_hide_no_name(ner, line, names, form):
    found = [text for text, _ in entities(ner, normalize(form, line))]
    assert found == [normalize(form, name) for name in names]


def test_the_letters_in_the_vocabulary_do_not_cover_their_scripts(ner):
    lines = ["Мария в Берлине", "他在北京", "マリアさん", "서울", "برلين", "दिल्ली", "Zoë"]
    assert count_unknown(lines, ner._recognizer.scripts).total() == 6


def is_ordinary(line):
    """Return whether a line has composed accents, and no symbols beyond ASCII."""
    groups = {category(character) for character in line if not character.isascii()}
    symbols = groups & {"Sc", "Sk", "Sm", "So", "No", "Me", "Cn"} or set(line) & set("\ufe0e\ufe0f")
    return is_normalized("NFC", line) and not symbols


@pytest.mark.parametrize("corpus", ["multilingual", "en_social_tweets"])
def test_pieces_are_those_of_transformers(corpus, shared_data):
    with gzip.open(shared_data / "corpora" / f"{corpus}.txt.gz") as file:
        sample = filter(is_ordinary, file.read().decode().split("\n")[::20])
    lines = ["", "  a\u00a0b\t ", "£5m, 2½ or 3×4 € at -20°C ❤️ 😀😀", *sample, ""]
    folder = hub.fetch(MODEL, LAYOUT).folder
    reference = transformers.AutoTokenizer.from_pretrained(folder)
    expected = reference(lines, add_special_tokens=False, return_offsets_mapping=True)
    pieces = WordPieceTokenizer(folder, len(reference)).split(lines)
    assert np.diff(pieces.bounds).tolist() == list(map(len, expected.input_ids))
    assert pieces.ids.tolist() == [piece for ids in expected.input_ids for piece in ids]
    offsets = np.array([pair for pairs in expected.offset_mapping for pair in pairs])
    np.testing.assert_array_equal(np.column_stack((pieces.start, pieces.end)), offsets)
