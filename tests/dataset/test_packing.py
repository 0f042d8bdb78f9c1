"""Ids end to end: `.bin` and `.idx`, `--pack`, packed batches, and tokenizers for a model."""

import json
import pickle
import struct
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from harness import prep, sentences, write, write_lines, write_tokenizer
from tokenizers import Tokenizer

from prep_cli import Corpus, UsageError

pytestmark = pytest.mark.usefixtures("small_blocks", "documents")

VOCAB = ["rules", "vocab state=v.json"]
END, PAD = 3, 0


@pytest.fixture
def documents(folder, small_blocks):
    Path("docs").mkdir()
    for shard in range(3):
        texts = ("\n\n".join(sentences(n % 7, shard * 99 + n)) for n in range(30))
        write_lines(f"docs/{shard}.jsonl", (json.dumps({"text": text}) for text in texts))
    corpus().fit()


def corpus(pipeline=VOCAB):
    return Corpus("docs", pipeline, fields=["text"])


def export(*options, pipeline=VOCAB, status=0):
    specs = chain.from_iterable(("-p", spec) for spec in pipeline)
    return prep("export", "docs", "--field", "text", *specs, *options, status=status).stderr


def read_indexed(stem):
    """Read the pair of files as Megatron's IndexedDataset does."""
    index = Path(f"{stem}.idx").read_bytes()
    magic, version, code, count, bounds = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, len(index)) == (b"MMIDIDX\0\0", 1, 34 + 12 * count + 8 * bounds)
    sizes = np.frombuffer(index, "<i4", count, 34)
    pointers = np.frombuffer(index, "<i8", count, 34 + 4 * count)
    assert np.frombuffer(index, "<i8", bounds, 34 + 12 * count).tolist() == [*range(count + 1)]
    ids = np.memmap(f"{stem}.bin", {8: "<u2", 4: "<i4"}[code], "r")
    assert len(ids) == sizes.sum()
    starts = pointers // ids.itemsize
    return ids.dtype, [ids[a : a + size].tolist() for a, size in zip(starts, sizes, strict=True)]


def test_a_bin_has_each_record_and_its_end():
    export("-o", "t.bin")
    assert read_indexed("t") == ("uint16", [[*record.ids, END] for record in corpus()])
    export("-o", "t.bin", "--truncate", "2")
    assert read_indexed("t")[1] == [[*record.ids[:2], END] for record in corpus()]


def test_a_record_that_the_encoder_has_ended_is_not_ended_twice():
    pipeline = ["rules", "vocab state=v.json add_end=true"]
    export("-o", "t.bin", pipeline=pipeline)
    assert read_indexed("t")[1] == [record.ids for record in corpus(pipeline)]


def test_large_ids_and_an_encoder_with_no_end():
    write(
        "e.py", "from prep_cli import Encoder\nclass E(Encoder):\n def encode(s, t): return [65536]"
    )
    assert "--end-id" in export("-o", "t.bin", pipeline=["e.py:E"], status=2)
    assert not list(Path().glob("*t.*"))
    export("-o", "t.bin", "--end-id", "0", pipeline=["e.py:E"])
    assert read_indexed("t") == ("int32", [[65536, 0]] * 90)
    write("e.py", Path("e.py").read_text() + "\nE.id_count = 9\n")
    assert "the id 65536" in export("-o", "t.bin", "--end-id", "0", pipeline=["e.py:E"], status=1)
    assert read_indexed("t") == ("int32", [[65536, 0]] * 90)


@pytest.mark.parametrize("width", [1, 64, 10_000])
def test_packed_rows_are_the_same_stream(width):
    export("-o", "t.npy", "--pack", width)
    rows, stream = np.load("t.npy"), [n for record in corpus() for n in (*record.ids, END)]
    assert rows.shape == (-(-len(stream) // width), width)
    assert rows.ravel().tolist() == stream + [PAD] * (-len(stream) % width)
    batches = corpus().batches(pack=width, batch_size=50, shuffle=False, window=2)
    assert np.array_equal(np.concatenate([batch.ids for batch in batches]), rows)


def test_positions_restart_at_each_record_and_row():
    for batch in corpus().batches(pack=16, max_tokens=70):
        assert batch.ids.shape == batch.positions.shape == (len(batch.lengths), 16)
        assert len(batch.ids) <= 4
        for ids, positions, length in zip(batch.ids, batch.positions, batch.lengths, strict=True):
            expected = [0]
            for before in ids[: length - 1]:
                expected.append(0 if before == END else expected[-1] + 1)
            assert positions[:length].tolist() == expected


@pytest.mark.parametrize("options", [{}, {"shard": (39, 40)}, {"truncate": 3}], ids=str)
def test_record_lengths_cut_a_packed_batch_into_its_records(options):
    ids = [[*record.ids[: options.get("truncate")], END] for record in corpus()]
    found = {}
    for batch in corpus().batches(pack=16, batch_size=3, window=2, **options):
        lengths = batch.record_lengths
        assert (lengths.dtype, lengths.shape) == (np.int32, batch.lines.shape)
        assert lengths.sum() == batch.lengths.sum()
        pieces = np.split(batch.ids.ravel(), np.cumsum(lengths))[:-1]
        for source, line, piece in zip(batch.sources, batch.lines, pieces, strict=True):
            found.setdefault(30 * source + line - 1, []).extend(piece.tolist())
    assert "shard" in options or found == dict(enumerate(ids))


@pytest.mark.parametrize("shards", [1, 3, 40])
def test_shuffled_packing_loses_no_id_on_any_rank(shards):
    options = {"pack": 32, "batch_size": 2, "window": 2, "epochs": 2}
    whole = corpus()
    ranks = [list(whole.batches(**options, shard=(rank, shards))) for rank in range(shards)]
    streams, origins = [[], []], set()
    for batch in chain.from_iterable(zip(*ranks, strict=True)):
        streams[batch.epoch] += batch.ids[np.arange(32) < batch.lengths[:, None]].tolist()
        origins |= set(zip(batch.sources.tolist(), batch.lines.tolist(), strict=True))
    assert streams[0] != streams[1]
    assert origins == {(shard, line) for shard in range(3) for line in range(1, 31)}
    for stream in streams:
        parts = np.split(stream, np.flatnonzero(np.equal(stream, END)) + 1)[:-1]
        assert Counter(map(tuple, parts)) == Counter((*record.ids, END) for record in whole)


@pytest.mark.parametrize("options", [{"pack": 32}, {"pack": 32, "drop_last": True}, {}], ids=str)
def test_batches_over_shards_resume_exactly(options):
    options = {"batch_size": 4, "window": 2, "epochs": 2, "seed": 5, **options}
    batches, states, expected = corpus().batches(**options), [], []
    for batch in batches:
        states.append(json.dumps(batches.state_dict()))
        expected.append(batch.ids.tolist())
    assert len(expected) == len(batches)
    for done in range(0, len(states), 9):
        resumed = pickle.loads(pickle.dumps(corpus().batches(**options)))
        resumed.load_state_dict(json.loads(states[done]))
        assert [batch.ids.tolist() for batch in resumed] == expected[done + 1 :]
    with pytest.raises(UsageError, match="pack="):
        corpus().batches(**options | {"pack": 33}).load_state_dict(json.loads(states[0]))
    Path("docs/1.jsonl").unlink()
    with pytest.raises(UsageError, match="another corpus"):
        corpus().batches(**options).load_state_dict(json.loads(states[0]))


def test_much_padding_gets_a_warning():
    assert "padding" not in export("-o", "t.npy")
    write("docs/long.jsonl", json.dumps({"text": "a " * 2000}))
    assert "see --pack" in export("-o", "t.npy")
    assert "padding" not in export("-o", "t.npy", "--ragged")


@pytest.fixture
def tokenizer(folder):
    write_tokenizer("t.json", sentences(50))
    stock = Tokenizer.from_file("t.json")
    stock.add_special_tokens(["<|endoftext|>"])
    stock.save("t.json")
    return stock


def test_placeholders_as_text_add_no_id(tokenizer):
    documents = corpus(["rules", "tokenizer model=t.json placeholders=text"])
    assert all(record.ids == tokenizer.encode(record.text).ids for record in documents)
    encoder, end = documents.encoder(), tokenizer.token_to_id("<|endoftext|>")
    assert (encoder.id_count, encoder.end_id, encoder.pad_id) == (
        tokenizer.get_vocab_size(),
        end,
        end,
    )
    assert encoder.decode(documents[3].ids) == documents[3].text


@pytest.mark.parametrize("template", ["<{label}_{n}>", "<{label}>"])
@pytest.mark.usefixtures("tokenizer")
def test_transformers_loads_the_saved_tokenizer(template):
    transformers = pytest.importorskip("transformers")
    documents = Corpus(
        "docs", ["rules", "tokenizer model=t.json"], fields="text", placeholder=template
    )
    encoder = documents.encoder()
    encoder.save("saved/tokenizer")
    loaded = transformers.AutoTokenizer.from_pretrained("saved/tokenizer")
    assert all(loaded(record.text).input_ids == record.ids for record in documents)
    assert len(loaded) == encoder.id_count
    assert (loaded.pad_token_id, loaded.eos_token_id) == (encoder.pad_id, encoder.end_id)
