import subprocess
import sys

import numpy as np
import pytest

from preprocessors.builtins.spacy_ner import CONTEXT, PART, Spacy, needed_components
from preprocessors.errors import PrepError, UsageError

spacy = pytest.importorskip("spacy")

LINE = "Zoë  Varga wohnt in Köln."
ENTITIES = [(0, 10, "PER"), (20, 24, "LOC")]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A German pipeline that has learnt LINE, with a recognizer that listens to its tok2vec."""
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("de")
    nlp.add_pipe("tok2vec")
    nlp.add_pipe("tagger").add_label("NN")
    listener = {"@architectures": "spacy.Tok2VecListener.v1", "width": 96}
    nlp.add_pipe("ner", config={"model": {"tok2vec": listener}})
    examples = [spacy.training.Example.from_dict(nlp.make_doc(LINE), {"entities": ENTITIES})]
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(30):
        nlp.update(examples, sgd=optimizer, exclude=["tagger"])
    nlp.to_disk(folder := tmp_path_factory.mktemp("trained"))
    return folder


def with_ruler(folder, pattern):
    nlp = spacy.blank("en")
    nlp.add_pipe("attribute_ruler").add([[{"LOWER": "köln"}]], {"POS": "PROPN"})
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "LOC", "pattern": pattern}])
    nlp.add_pipe("sentencizer")
    nlp.to_disk(folder)
    return folder


def loaded(model, **options):
    extractor = Spacy(model=str(model), **options)
    extractor.load()
    return extractor


def found(extractor, *lines):
    return [
        [(s.start, s.end, s.label) for s in spans] for spans in extractor.extract_batch(lines, np)
    ]


def test_a_trained_pipeline_finds_what_it_learnt(trained):
    assert found(loaded(trained, batch_size=1), LINE, "", LINE) == [ENTITIES, [], ENTITIES]


def test_labels_select(trained):
    assert found(loaded(trained, labels=["LOC"]), LINE) == [ENTITIES[1:]]
    with pytest.raises(UsageError, match=r"Did you mean 'PER'\? Its labels are LOC, PER"):
        loaded(trained, labels=["PERSON"])


def test_only_the_components_that_entities_need_run(trained, monkeypatch):
    assert needed_components(spacy.load(trained)) == ["tok2vec", "ner"]
    pipeline = spacy.load(trained)
    monkeypatch.setattr(spacy, "load", lambda name: pipeline)
    loaded(trained)
    assert pipeline.disabled == ["tagger"]


def test_a_tok2vec_that_no_recognizer_listens_to_is_left_out():
    nlp = spacy.blank("en")
    for factory in ("tok2vec", "parser", "ner"):
        nlp.add_pipe(factory)
    assert needed_components(nlp) == ["ner"]


def test_a_ruler_keeps_what_its_patterns_may_read(tmp_path):
    folder = with_ruler(tmp_path, [{"POS": "PROPN"}])
    assert found(loaded(folder), LINE) == [ENTITIES[1:]]
    assert needed_components(spacy.load(folder)) == ["attribute_ruler", "entity_ruler"]


def test_a_name_is_found_once_wherever_it_lies_in_a_long_line(tmp_path):
    starts = [PART - CONTEXT, PART - 4, PART, PART + CONTEXT - 4, 1_000_000]
    lines = [" " * start + "New York" + " " * CONTEXT for start in starts]
    expected = [[(start, start + 8, "LOC")] for start in starts]
    assert found(loaded(with_ruler(tmp_path, "New York")), *lines) == expected


def test_a_folder_is_known_by_its_files(trained):
    extractor = Spacy(model=str(trained))
    assert {trained / "ner" / "model", trained / "tokenizer"} <= set(extractor.files())
    assert extractor.revision() == f"spacy {spacy.__version__}"


def install(site, version, checksum):
    """Lay out a pipeline as `spacy package` and pip do."""
    package, info = site / "xx_cities", site / "xx_cities-1.dist-info"
    package.mkdir(exist_ok=True)
    info.mkdir(exist_ok=True)
    (package / "__init__.py").write_text(
        "import spacy\ndef load(**options): return spacy.load(__path__[0] + '/data')"
    )
    with_ruler(package / "data", "Köln")
    (info / "METADATA").write_text(f"Name: xx_cities\nVersion: {version}\n")
    (package / "meta.json").write_text(f'{{"version": "{version}"}}')
    (info / "RECORD").write_text(f"xx_cities/data/tokenizer,sha256={checksum},9\n")


def test_an_installed_pipeline_is_known_by_its_version_and_checksums(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    revisions = []
    for version, checksum in [("1.0", "a"), ("1.0", "a"), ("1.1", "a"), ("1.1", "b")]:
        install(tmp_path, version, checksum)
        revisions.append(Spacy(model="xx_cities").revision())
    assert revisions[0] == revisions[1]
    assert len(set(revisions)) == 3
    assert found(loaded("xx_cities"), LINE) == [ENTITIES[1:]]


def test_a_cache_hit_does_not_import_spacy(trained):
    code = f"""
import sys
from preprocessors.builtins.spacy_ner import Spacy
extractor = Spacy(model={str(trained)!r})
extractor.revision(), extractor.files()
print(sys.modules.keys() & {{"spacy", "numpy"}})"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_missing_pipeline_or_extra_names_the_command(monkeypatch):
    assert Spacy(model="xx_absent_sm").revision() is None
    with pytest.raises(PrepError, match="python -m spacy download xx_absent_sm"):
        loaded("xx_absent_sm")
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(PrepError, match=r"pip install '\.\[spacy\]'"):
        loaded("xx_absent_sm")


@pytest.mark.parametrize("model", ["./nope", "nope", "models/xx_ner_sm", "~/nope", ""])
def test_a_mistyped_folder_is_not_offered_for_download(model):
    with pytest.raises(PrepError, match=r"(?s)nor a folder with one.*Check the spelling"):
        loaded(model)


def test_a_folder_above_a_pipeline_points_to_it(tmp_path):
    best = with_ruler(tmp_path / "model-best", "Köln")
    with pytest.raises(PrepError, match=r"has no config\.cfg") as caught:
        loaded(tmp_path)
    assert caught.value.advice == f"Did you mean model={best}?"


def with_span_ruler(folder, label="LOC", **config):
    nlp = spacy.blank("en")
    nlp.add_pipe("span_ruler", config=config).add_patterns([{"label": label, "pattern": "Köln"}])
    nlp.to_disk(folder)
    return folder


def test_a_span_ruler_counts_only_if_it_sets_entities(tmp_path):
    with pytest.raises(PrepError, match=r"(?s)no component that finds.*annotate_ents = true"):
        loaded(with_span_ruler(tmp_path))
    assert found(loaded(with_span_ruler(tmp_path, annotate_ents=True)), LINE) == [ENTITIES[1:]]


@pytest.mark.parametrize(
    "factory", ["entity_ruler", "merge_entities", "doc_cleaner", "token_splitter", "span_finder"]
)
def test_a_pipeline_that_can_find_nothing_is_refused(tmp_path, factory):
    nlp = spacy.blank("en")
    nlp.add_pipe(factory)
    nlp.to_disk(tmp_path)
    with pytest.raises(PrepError, match="no component that finds entities"):
        loaded(tmp_path)


def test_unusable_labels_and_none_at_all_are_refused(tmp_path):
    with pytest.raises(PrepError, match=r"cannot use the model's label 'LOC\.CITY'"):
        loaded(with_span_ruler(tmp_path, "LOC.CITY", annotate_ents=True))
    with pytest.raises(UsageError, match="spacy needs at least one label"):
        Spacy(labels=[])


def test_decomposed_accents_are_read_as_composed(tmp_path):
    lines = ["Zoe\u0308 in Ko\u0308ln.", "Zoë in Köln.", "Köln❤️"]
    expected = [[(8, 13, "LOC")], [(7, 11, "LOC")], [(0, 4, "LOC")]]
    assert found(loaded(with_ruler(tmp_path, "Köln")), *lines) == expected


def test_a_pipeline_without_entities_or_damaged_is_refused(tmp_path):
    spacy.blank("en").to_disk(tmp_path)
    with pytest.raises(PrepError, match="no component that finds entities"):
        loaded(tmp_path)
    (tmp_path / "meta.json").unlink()
    with pytest.raises(PrepError, match="cannot load the spaCy pipeline"):
        loaded(tmp_path)
