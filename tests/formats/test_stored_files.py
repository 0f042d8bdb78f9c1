"""What prep has written stays readable. The folder `1` holds version 1 of every format.

Its files are never written again. They were made as follows,
with `FIRST_BLOCK_BYTES` at 96, so that these few lines fill two blocks:

    prep fit
    prep run && prep run --format pickle
    prep stream corpus.en --to jsonl -o records.en.jsonl     # and the same for corpus.de
    prep train gold.conll -o model.npz
    prep stream corpus.en --no-cache -p 'tagger model=model.npz' -o tagged.txt

`batches.json` has the state after one of `batches(batch_size=2)`, and the lines of the others.
"""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from harness import prep

from prep_cli import Corpus, evaluate
from prep_cli.cache import manifest
from prep_cli.cache.side_file import SideFile
from prep_cli.output.jsonl import to_jsonl
from preprocessors.builtins.gazetteer import Gazetteer
from preprocessors.builtins.rewriters import Truecase
from preprocessors.builtins.vocabulary import Vocabulary

both_sides = pytest.mark.parametrize("side", ["en", "de"])


@pytest.fixture(autouse=True)
def stored(folder):
    shutil.copytree(Path(__file__).with_name("1"), folder, dirs_exist_ok=True)


def parsed(jsonl):
    return [json.loads(line) for line in jsonl.splitlines()]


def expected(side):
    return parsed(Path(f"records.{side}.jsonl").read_bytes())


@both_sides
def test_a_side_file_opens_whole(side, format):
    """This must hold even once a built-in has changed, and the file is stale."""
    side_file = SideFile(f"corpus.{side}_preprocessed.{format}")
    assert parsed(b"".join(side_file.blocks(to_jsonl, 1))) == expected(side)
    assert len(side_file.manifest.blocks) > 1


@both_sides
def test_a_side_file_is_served_and_restores(side, format):
    masked = prep("stream", f"corpus.{side}", "--cached", "--format", format).stdout
    assert masked.split("\n")[:-1] == [record["text"] for record in expected(side)]
    restored = prep("restore", f"corpus.{side}", "--format", format, "--strict", stdin=masked)
    assert restored.stdout_bytes == Path(f"corpus.{side}").read_bytes()


def test_a_side_files_results_are_reused(format, monkeypatch):
    monkeypatch.setattr(Gazetteer, "version", 1)  # As for a stage that has not changed since.
    for source in "corpus.en", "corpus.de":
        with open(source, "a") as file:
            file.write("One more line.\n")
    summaries = parsed(prep("run", "--json", "--format", format).stdout)
    assert [summary["processed"] for summary in summaries] == [1, 1]


@both_sides
def test_the_pickle_is_a_plain_one(side):
    triples = pickle.loads(Path(f"corpus.{side}_preprocessed.pickle").read_bytes())
    assert triples == [(r["text"], r["entities"], r["original"]) for r in expected(side)]


def test_state_files_give_the_same_text_and_ids():
    output = prep("stream", "corpus.en", "--no-cache", "--to", "jsonl").stdout_bytes
    assert parsed(output) == expected("en")


def test_a_model_gives_the_same_entities():
    tagged = prep(
        "stream", "corpus.en", "--no-cache", "--no-config", "-p", "tagger model=model.npz"
    ).stdout_bytes
    assert b"<PER_1>" in tagged
    assert tagged == Path("tagged.txt").read_bytes()


def test_batches_resume():
    saved = json.loads(Path("batches.json").read_bytes())
    batches = Corpus("corpus.en").batches(batch_size=2)
    batches.load_state_dict(saved["state"])
    assert [batch.lines.tolist() for batch in batches] == saved["lines"]


@both_sides
def test_a_side_file_of_older_built_ins_is_served_until_it_is_rebuilt(side, format, monkeypatch):
    for built_in in Gazetteer, Truecase, Vocabulary:
        monkeypatch.setattr(built_in, "version", built_in.version + 1)
    served = prep("stream", f"corpus.{side}", "--cached", "--format", format, "--to", "jsonl")
    assert parsed(served.stdout_bytes) == expected(side)
    assert "an older version of gazetteer made it" in served.stderr

    masked = "".join(f"{record['text']}\n" for record in expected(side))
    restored = prep("restore", f"corpus.{side}", "--format", format, "--strict", stdin=masked)
    assert "Tromsø" in restored.stdout
    assert "an older version of gazetteer made it" in restored.stderr

    assert "7 processed" in prep("stream", f"corpus.{side}", "--format", format).stderr
    assert prep("stream", f"corpus.{side}", "--cached", "--format", format).stderr == ""


def test_packing_needs_an_end_id_that_version_1_did_not_record(monkeypatch):
    monkeypatch.setattr(manifest, "_REPEAT_CHANGES", 0)  # As for a file without entities.
    monkeypatch.setattr(Gazetteer, "version", 1)
    error = prep("export", "corpus.en", "-o", "ids.bin", status=2).stderr
    assert "--end-id" in error
    assert "prep run --force" in error
    prep("run", "--force")
    assert "with the end id 3" in prep("export", "corpus.en", "-o", "ids.bin").stderr


def test_a_checkpoint_from_before_the_network_resumes():
    """Commit 0427368 wrote it, in step 6 of `prep train gold.conll -o m.npz --max-steps 9`."""
    stored = Path(__file__).with_name("2-checkpoint")
    shutil.copy(stored / "checkpoint", ".m.npz.checkpoint")
    result = prep("train", stored / "gold.conll", "--no-config", "-o", "m.npz", "--max-steps", 9)
    assert "resuming after step 5" in result.stderr
    assert evaluate(stored / "gold.conll", "tagger model=m.npz").f1 > 90
