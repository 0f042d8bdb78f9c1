from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from neural.models import TINY, VOCABULARY, entities, loaded, lookup_weights, save_model
from threadpoolctl import threadpool_info, threadpool_limits

from prep_cli import Pipeline
from preprocessors.builtins import ner as extractor
from preprocessors.builtins.ner import Ner, recognizer
from preprocessors.builtins.ner.network import Network
from preprocessors.builtins.ner.recognizer import count_fitting, cut_windows
from preprocessors.errors import PrepError, UsageError

TAGS = {"Maria": "B-PER", "Var": "I-PER", "##ga": "B-ORG", "Berlin": "B-LOC", "jose": "B-PER"}
LINES = [
    " ".join(["said", "Maria", "Varga", "in", "Berlin", "Zoë"][n % 5 :] * n) for n in range(12)
]


@pytest.fixture
def lookup(tmp_path):
    """A model that tags by TAGS."""
    return save_model(tmp_path / "lookup", tensors=lookup_weights(TAGS))


@pytest.fixture
def seeded(tmp_path):
    """A model whose tags depend on the context."""
    return save_model(tmp_path / "seeded")


@pytest.fixture
def batches(monkeypatch):
    """The lengths of the sequences in each batch that the network has computed."""
    seen, logits = [], Network.logits

    def spy(self, ids, lengths):
        result = logits(self, ids, lengths)
        seen.append(lengths.tolist())
        return result

    monkeypatch.setattr(Network, "logits", spy)
    return seen


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("said Maria Varga in Berlin.", [("Maria Varga", "PER"), ("Berlin", "LOC")]),
        ("Maria Maria", [("Maria", "PER"), ("Maria", "PER")]),
        ("Berlin Varga", [("Berlin", "LOC"), ("Varga", "PER")]),
        ("Berliners", [("Berliners", "LOC")]),
        ("😀 中文\x00 Zoë\u2028 Mar\u200bia \t Varga", [("Mar\u200bia \t Varga", "PER")]),
        ("[SEP] Berlin [CLS]", [("Berlin", "LOC")]),
        ("", []),
        (" \t\u200b", []),
    ],
)
def test_spans_are_whole_words_of_the_original_line(lookup, xp, line, expected):
    assert entities(loaded(lookup, xp), line) == expected


@pytest.mark.parametrize("symbol", [*"😀™©→€²°´ℹ\U0001fae8", "❤️", "👩🏽‍💻", "🇩🇪", "1️⃣", "‼️"])
def test_a_symbol_neither_hides_a_name_nor_joins_it(lookup, symbol):
    line = f"{symbol}Maria{symbol}Berlin{symbol} so"
    assert entities(loaded(lookup), line) == [("Maria", "PER"), ("Berlin", "LOC")]


def test_a_tagged_symbol_is_trimmed_from_the_ends_of_an_entity(tmp_path):
    ner = loaded(save_model(tmp_path, tensors=lookup_weights(TAGS | {"[UNK]": "I-PER"})))
    line = "😀 so ©Varga on Maria❤️Varga™ in ™"
    assert entities(ner, line) == [("Varga", "PER"), ("Maria❤️Varga", "PER")]
    assert ner.extract("😀") == ()


def test_decomposed_accents_are_read_as_composed(tmp_path):
    ner = loaded(save_model(tmp_path, tensors=lookup_weights(TAGS | {"Z": "B-PER"})))
    zoe = "Zoe\u0308"
    expected = [(zoe, "PER"), ("Berlin", "LOC"), (zoe, "PER")]
    assert entities(ner, f"e\u0308 {zoe},Berlin😀{zoe}😀") == expected


def test_a_name_is_found_through_the_escapes_of_json(lookup):
    texts = ["Berlin", r'{"a": "said\nMari\u0061 Varga\n"}', "Maria"]
    masked = [record.text for record in Pipeline(f"ner model={lookup}").mask_many(texts)]
    assert masked == ["<LOC_1>", r'{"a": "said\n<PER_1>\n"}', "<PER_1>"]


def test_an_entity_ends_with_its_line(lookup):
    found = loaded(lookup).extract_batch(["so Maria", "", "Varga"], np)
    assert [[(s.start, s.end) for s in spans] for spans in found] == [[(3, 8)], [], [(0, 5)]]


def test_an_uncased_model_keeps_the_accents_in_the_span(lookup):
    (lookup / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert entities(loaded(lookup), "İ JOSE\u0301 said") == [("JOSE\u0301", "PER")]


@pytest.mark.parametrize(
    ("renamed", "expected"),
    [
        (("B-PER", "E-PER"), ["Maria Varga", "Varga", "Maria", "Maria"]),
        (("U-PER", "I-PER"), ["Maria", "Varga Varga", "Maria", "Maria"]),
        (("PER", "PER"), ["Maria Varga Varga Maria Maria"]),
    ],
)
def test_other_tag_schemes(tmp_path, renamed, expected):
    architecture = TINY._replace(tags=("O", *renamed, *TINY.tags[3:]))
    ner = loaded(save_model(tmp_path, architecture, lookup_weights(TAGS)))
    assert entities(ner, "Maria Varga Varga Maria Maria") == [(text, "PER") for text in expected]


@pytest.mark.parametrize(
    "notation", ["B_{} I_{}", "b-{} i-{}", "{}-B {}-I", "{}_B {}_I", "B-{} M-{}"]
)
@pytest.mark.parametrize("last", [(), ("X",)])
def test_other_notations_of_tags(tmp_path, notation, last):
    labels = ["PER", "ORG", "LOC", "MISC"]
    tags = ["O", *(side.format(label) for label in labels for side in notation.split())]
    architecture = TINY._replace(tags=(*tags[: len(tags) - len(last)], *last))
    ner = loaded(save_model(tmp_path, architecture, lookup_weights(TAGS)))
    assert entities(ner, "Maria Varga Maria") == [("Maria Varga", "PER"), ("Maria", "PER")]


def test_a_plain_label_may_look_like_a_tag(tmp_path):
    architecture = TINY._replace(tags=("O", "E_MAIL", "CLASS_B", *"CDFGHJ"))
    ner = loaded(save_model(tmp_path, architecture, lookup_weights(TAGS)))
    assert entities(ner, "Maria Varga") == [("Maria", "E_MAIL"), ("Varga", "CLASS_B")]


@pytest.mark.parametrize("label", ["NAME.FULL", "first name", "2ND", "N" * 65])
def test_a_label_that_prep_cannot_use_is_refused_unless_left_out(tmp_path, label):
    folder = save_model(tmp_path, TINY._replace(tags=(*TINY.tags[:-1], f"B-{label}")))
    with pytest.raises(PrepError, match=rf"(?s)label '{label}'.*labels=LOC,MISC,ORG,PER\.$"):
        loaded(folder)
    with pytest.raises(PrepError, match="cannot use the model's label"):
        loaded(folder, labels=[label])
    loaded(folder, labels=["PER"])


def test_tags_without_a_label_are_refused(tmp_path):
    with pytest.raises(PrepError, match=r"(?s)B and I have no label.*id2label"):
        loaded(save_model(tmp_path, TINY._replace(tags=("O", "B", "I"))))


def test_an_empty_list_of_labels_is_refused():
    with pytest.raises(UsageError, match=r"(?s)ner needs at least one label.*Leave labels out"):
        Ner(labels=[])


def test_labels_select(lookup):
    assert entities(loaded(lookup, labels=["LOC"]), "Maria in Berlin") == [("Berlin", "LOC")]


@pytest.mark.parametrize(("min_score", "count"), [(0.73, 2), (0.75, 1), (0.99, 0)])
def test_min_score_applies_to_the_mean_of_the_words(tmp_path, min_score, count):
    tensors = lookup_weights(TAGS)
    tensors["classifier.bias"][TINY.tags.index("I-PER")] = -3.66  # Varga has 0.5, the others 0.98.
    ner = loaded(save_model(tmp_path, tensors=tensors), min_score=min_score)
    assert len(ner.extract("Maria Varga in Berlin")) == count
    assert ner.extract("") == ()


def test_a_name_is_found_once_wherever_it_lies_in_a_long_line(lookup):
    lines = ["so " * n + "Maria Varga" + " on" * (150 - n) for n in range(151)]
    found = loaded(lookup).extract_batch(lines, np)
    expected = [[(3 * n, 3 * n + 11)] for n in range(151)]
    assert [[(span.start, span.end) for span in spans] for spans in found] == expected


@pytest.mark.parametrize("length", [47, 48, 81, 82, 500])
def test_windows_own_each_piece_once_and_give_it_context(length):
    start, end, own_start, own_end = cut_windows(np.array([5, 5 + length]), 46).T
    assert own_start.tolist() == [5, *own_end[:-1]]
    assert own_end[-1] == end[-1] == 5 + length
    assert set(end - start) == {46}
    assert min(*(own_start - start)[1:], *(end - own_end)[:-1]) >= 46 // 8


def test_batches_are_even():
    windows = cut_windows(np.arange(0, 89, 8), 46)  # 11 windows of 10 tokens.
    assert [count_fitting(windows, budget) for budget in (1, 59, 100, 110)] == [1, 5, 6, 11]


def test_batches_go_by_length_and_keep_to_the_budget(seeded, batches):
    loaded(seeded, batch_tokens=60, window=30).extract_batch(LINES[::-1], np)
    lengths = [length for batch in batches for length in batch]
    assert lengths == sorted(lengths)
    assert max(lengths) == 30
    assert max(map(sum, batches)) <= 60


def test_batch_equals_one_by_one(seeded, xp, monkeypatch):
    expected = list(map(loaded(seeded).extract, LINES))
    assert all(expected[1:])
    monkeypatch.setattr(recognizer, "LINES_PER_ROUND", 5)
    assert loaded(seeded, xp, batch_tokens=100).extract_batch(LINES, xp) == expected


def test_a_repeated_line_is_computed_once(lookup, batches):
    ner = loaded(lookup, truecase=False)
    first = ner.extract_batch(["Berlin", "so on", "Berlin"], np)
    assert ner.extract_batch(["so on", "Berlin", "and so on"], np)[:2] == first[1:]
    assert batches == [[3, 4], [5]]


def test_the_memo_is_bounded(lookup, batches, monkeypatch):
    monkeypatch.setattr(extractor, "MEMO_BYTES", 1000)
    ner = loaded(lookup)
    first = ner.extract_batch(["Berlin", *LINES], np)[0]
    assert ner.extract("Berlin") == first
    assert batches[-1] == [3]


def test_threads_share_one_instance(seeded, monkeypatch):
    monkeypatch.setattr(extractor, "MEMO_BYTES", 2000)
    expected, ner = loaded(seeded).extract_batch(LINES, np), loaded(seeded)
    starts = list(range(len(LINES))) * 10
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: ner.extract_batch(LINES[n : n + 3], np), starts))
    assert found == [expected[n : n + 3] for n in starts]


def test_blas_has_one_thread_until_the_last_caller_leaves(seeded, monkeypatch):
    def blas_threads():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    def logits_with_another_caller(self, ids, lengths):
        monkeypatch.undo()
        ner.extract("another")
        during.append(blas_threads())
        return self.logits(ids, lengths)

    if not blas_threads():
        pytest.skip("this BLAS has no thread setting")
    ner, during = loaded(seeded), []
    monkeypatch.setattr(Network, "logits", logits_with_another_caller)
    with threadpool_limits(2, "blas"):
        ner.extract("Maria")
        assert (during, blas_threads()) == ([{1}], {2})


def test_a_batch_costs_one_upload_and_one_download(seeded, double, batches):
    ner = loaded(seeded, double, batch_tokens=100)
    double.counts.clear()
    batches.clear()
    ner.extract_batch(LINES[:8], double)
    assert len(batches) > 1
    assert [double.counts[key] for key in ("uploads", "downloads", "syncs")] == [len(batches)] * 3


@pytest.mark.parametrize("broken", ["attend", "add_norm", "add_gelu"])
def test_a_kernel_that_does_not_compile_fails_the_load(seeded, double, broken):
    def fail(*args):
        raise RuntimeError("cannot open cuda_fp16.h\nand a page of details")

    kernel = double.RawKernel
    double.RawKernel = lambda code, name: fail if name == broken else kernel(code, name)
    with pytest.raises(PrepError, match=r"GPU \(cannot open cuda_fp16.h\)\n  Pass --device cpu"):
        loaded(seeded, double)


def test_running_out_of_gpu_memory_halves_the_batch(seeded, double, batches):
    ner = loaded(seeded, double)
    double.largest_allocation = 60 * 3 * TINY.width * 4  # Queries, keys and values of 60 tokens.
    found = ner.extract_batch(LINES[:8], double)
    assert max(map(sum, batches)) <= 60
    assert found == loaded(seeded).extract_batch(LINES[:8], np)


def test_too_little_gpu_memory_is_reported(seeded, double):
    ner = loaded(seeded, double)
    double.largest_allocation = 100
    with pytest.raises(PrepError, match=r"(?s)out of memory on one line.*--device cpu"):
        ner.extract_batch(LINES, double)
    with pytest.raises(PrepError, match=r"(?s)do not fit in memory.*--device cpu"):
        loaded(seeded, double)


def test_float16_runs_on_a_gpu_only(lookup, xp):
    if xp is np:
        with pytest.raises(UsageError, match="float16 needs a GPU"):
            loaded(lookup, xp, dtype="float16")
    else:
        assert entities(loaded(lookup, xp, dtype="float16"), "in Berlin") == [("Berlin", "LOC")]


def test_scores_that_are_not_numbers_are_refused(tmp_path):
    tensors = lookup_weights(TAGS)
    tensors["bert.embeddings.word_embeddings.weight"][VOCABULARY.index("Berlin")] = np.nan
    with pytest.raises(PrepError, match="not finite"):
        loaded(save_model(tmp_path, tensors=tensors)).extract("in Berlin")


def test_an_unknown_label_is_refused(lookup):
    with pytest.raises(
        UsageError, match=r"Did you mean 'LOC'\? Its labels are LOC, MISC, ORG, PER"
    ):
        loaded(lookup, labels=["loc"])


@pytest.mark.parametrize(("name", "value"), [("min_score", 50), ("window", 2), ("batch_tokens", 0)])
def test_an_option_out_of_range_is_refused(name, value):
    with pytest.raises(UsageError, match=f"{name} is {value}"):
        Ner(**{name: value})
