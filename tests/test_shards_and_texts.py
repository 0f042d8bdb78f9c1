"""`Corpus` over several sources, and `Pipeline`."""

import json
import os
import pickle
import random
from pathlib import Path

import pytest
from harness import (
    TICKETS,
    prep,
    records,
    sentences,
    worker_ids,
    write,
    write_extractor,
    write_lines,
)

from prep_cli import Corpus, Pipeline, PrepError

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def lines(folder):
    os.mkdir("in")
    shards = [sentences(5, 0), [], sentences(3, 1), *([f"line {n}"] for n in range(5))]
    for number, shard in enumerate(shards):
        write_lines(f"in/{number}.txt", shard)
    write("in/README.md", "not a shard")
    return [line for shard in shards for line in shard]


@pytest.mark.parametrize("source", ["in", "in/*", [f"in/{n}.txt" for n in range(8)]], ids=str)
def test_shards_are_one_sequence(source, lines):
    corpus = pickle.loads(pickle.dumps(Corpus(source)))
    assert [record.original for record in corpus] == lines
    assert [corpus[n].original for n in range(-13, len(corpus))] == lines * 2
    assert [record.original for record in corpus[4:7]] == lines[4:7]
    assert (Path(corpus[5].source).name, corpus[5].line) == ("2.txt", 1)
    assert sorted(record.original for record in corpus.stream(shuffle=True)) == sorted(lines)
    masked = [record.text for record in corpus.stream(shuffle=True, limit=9)]
    originals = [record.original for record in corpus.stream(shuffle=True, limit=9)]
    assert list(corpus.restore(masked, shuffle=True, limit=9)) == originals
    with pytest.raises(IndexError):
        corpus[13]


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_folder_is_listed_at_each_use(in_memory, lines):
    corpus = Corpus("in", in_memory=in_memory)
    assert (corpus.run().processed, len(list(corpus)), corpus[5].original) == (13, 13, lines[5])
    write_lines("in/2.txt", ["edited"])
    assert [corpus[5].original, corpus[6].original] == ["edited", "line 0"]
    os.unlink("in/0.txt")
    write_lines("in/9.txt", ["new 5"])
    summary = corpus.run()
    assert (summary.lines, summary.processed, summary.entities, summary.rebuilt) == (7, 1, 6, True)
    assert [record.original for record in corpus] == ["edited", *lines[8:], "new 5"]


@pytest.mark.usefixtures("lines")
def test_a_plugin_is_loaded_once_for_all_shards():
    write("tickets.py", TICKETS)
    assert len(list(Corpus("in", "tickets.py:Tickets", jobs=1))) == 13
    assert len(worker_ids()) == 1


def test_batches_span_shards_and_targets_count_through_them(lines):
    corpus = Corpus("in", ["rules", "vocab state=v.json"])
    corpus.fit()
    (batch,) = corpus.batches(batch_size=99, targets=range(13))
    for ids, length, source, line, target in zip(
        batch.ids, batch.lengths, batch.sources, batch.lines, batch.targets, strict=True
    ):
        record = corpus[target]
        assert (record.ids, record.line) == (ids[:length].tolist(), line)
        assert record.source.endswith(f"{source}.txt")
    assert sorted(batch.targets) == list(range(len(lines)))


def test_python_writes_what_the_command_writes():
    write("in/t.csv", 'a;b\n"1\n2";3\n')
    corpus = Corpus("in", fields=["b", "a"], cache_dir="cache")
    corpus.run(output_dir="ours")
    corpus.run(output="ours.jsonl")
    assert os.listdir("in") == ["t.csv"]
    prep("run", "in", "--field", "b", "--field", "a", "--output-dir", "theirs")
    assert Path("ours/t.csv").read_bytes() == Path("theirs/t.csv").read_bytes()
    (record,) = corpus
    assert record.fields == json.loads(Path("ours.jsonl").read_text())
    assert list(corpus.restore([f"{record.text}\n"])) == ["3\n1\n2\n"]


@pytest.mark.usefixtures("small_blocks")
def test_a_pipeline_gives_the_records_of_a_field():
    write("tickets.py", TICKETS)
    texts = ["\r\n".join(sentences(n % 4, n)) for n in range(60)]
    write_lines("d.jsonl", (json.dumps({"text": text}) for text in texts))
    specs = ["rules", "tickets.py:Tickets", "normalize"]
    expected = records("d.jsonl", "--field", "text", *(f"-p{spec}" for spec in specs))
    pipeline = Pipeline(specs)
    ours = pipeline.mask_many(iter(texts))
    assert ours == [(r["text"], r["entities"], r["original"]) for r in expected]
    assert [record.line for record in ours] == list(range(1, 61))
    assert pickle.loads(pickle.dumps(pipeline)).mask(texts[7]) == ours[7]
    assert ours[7].restore(ours[7].text) == texts[7]
    assert pipeline.mask_many([]) == []


def test_a_pipelines_errors_name_the_text():
    write_extractor("p.py", "return [] * (1 // len(text))")
    with pytest.raises(PrepError, match=r"text 2: p\.py:Plugin failed: ZeroDivisionError"):
        Pipeline("p.py:Plugin").mask_many(["a\nb", "c\n\nd"])
    with pytest.raises(TypeError, match="text 2 is None"):
        Pipeline().mask_many(["a", None])
    with pytest.raises(PrepError, match="Did you mean 'rules'"):
        Pipeline("rulez")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_datasets_maps_a_pipeline_in_two_processes_and_is_never_stale():
    datasets = pytest.importorskip("datasets")
    write("tickets.py", TICKETS)
    datasets.Dataset.from_dict({"text": ["Ana on OPS-1", "Bo\nand Ana"] * 4}).save_to_disk("data")

    def mapped(name):
        write("names.txt", name)
        pipeline = Pipeline(["gazetteer file=names.txt label=PER", "tickets.py:Tickets"])
        assert pipeline.mask(name).text == "<PER_1>"  # It is loaded before the fork.

        def mask(batch):
            return {"text": [record.text for record in pipeline.mask_many(batch["text"])]}

        output = datasets.load_from_disk("data").map(mask, batched=True, num_proc=2)
        assert pipeline.mask("OPS-2").text == "<TICKET_1>"
        return output["text"][-2:], output.cache_files

    first = mapped("Ana")
    assert first[0] == ["<PER_1> on <TICKET_1>", "Bo\nand <PER_1>"]
    assert mapped("Ana") == first
    assert mapped("Bo")[0] == ["Ana on <TICKET_1>", "<PER_1>\nand Ana"]


@pytest.mark.parametrize("specs", [["rules"], ["pii"], ["pii", "rules"]])
def test_one_text_gives_the_same_record_by_any_route(specs, monkeypatch):
    words = ["so", "é", "", "7", "user=ana", "Ana", "a@example.org", "<USER_1>", "\t", "pwd:\n"]
    rng = random.Random(0)
    texts = [" ".join(rng.choices(words, k=rng.randrange(4))) for _ in range(200)]
    quickly = list(map(Pipeline(specs).mask, texts))
    monkeypatch.setenv("PREP_ENGINE", "numpy")
    slowly = list(map(Pipeline(specs).mask, texts))
    assert [(record, vars(record).get("line")) for record in quickly] == [(r, 1) for r in slowly]
