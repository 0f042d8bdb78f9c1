import json
import pickle
import random
from itertools import islice

import numpy as np
import pytest
from harness import write_lines

from prep_cli import AlignedCorpus, Corpus, UsageError
from prep_cli.dataset import batches as module
from preprocessors.builtins.rules import Rules
from preprocessors.device import to_host

pytestmark = pytest.mark.usefixtures("folder", "small_blocks")

PIPELINE = ["vocab state=v.json"]
LIMITS = [{"batch_size": 7}, {"max_tokens": 120}]


def write_words(path, count, seed=0):
    rng = random.Random(seed)
    write_lines(
        path, [" ".join(rng.choices("abcdefgh", k=rng.randrange(25))) for _ in range(count)]
    )


@pytest.fixture
def corpus():
    write_words("c.txt", 500)
    corpus = Corpus("c.txt", PIPELINE)
    corpus.fit()
    return corpus


def members(batches):
    return [batch.lines.tolist() for batch in batches]


def flat(batches):
    return sorted(line for lines in members(batches) for line in lines)


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("window", [3, 32])
def test_an_epoch_has_every_line_once_with_its_own_ids(corpus, limit, window):
    batches, ids = corpus.batches(**limit, epochs=2, window=window), [r.ids for r in corpus]
    every = list(batches)
    assert len(batches) == len(every) == every[-1].step + 1
    first, second = ([batch for batch in every if batch.epoch == epoch] for epoch in (0, 1))
    assert flat(first) == flat(second) == list(range(1, 501))
    assert (
        len({*map(frozenset, members(first))} & {*map(frozenset, members(second))}) < len(first) / 4
    )
    for batch in every:
        assert (batch.ids.dtype, batch.ids.shape[1]) == (np.int32, batch.lengths.max())
        assert batch.ids.size <= 120 if "max_tokens" in limit else len(batch.ids) <= 7
        for row, length, line in zip(
            batch.ids.tolist(), batch.lengths, batch["lines"], strict=True
        ):
            assert row == ids[line - 1] + [0] * (len(row) - length)
    assert sum(b.lengths.sum() for b in every) > 0.85 * sum(b.ids.size for b in every)
    if "batch_size" in limit:
        assert len(first) == 72


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("shards", [2, 5])
@pytest.mark.parametrize("drop_last", [False, True])
def test_shards_are_disjoint_and_take_equal_steps(corpus, limit, shards, drop_last):
    options = limit | {"window": 4, "drop_last": drop_last}
    by_shard = [corpus.batches(**options, shard=(n, shards)) for n in range(shards)]
    assert len({*map(len, by_shard), *(len(list(shard)) for shard in by_shard)}) == 1
    lines = sorted(line for shard in by_shard for line in flat(shard))
    assert all(len(batch.lines) for shard in by_shard for batch in shard)
    if drop_last:
        assert len(set(lines)) == len(lines) > 400
        assert "max_tokens" in limit or len(lines) == 500 // (7 * shards) * 7 * shards
    else:
        assert lines == list(range(1, 501))


@pytest.mark.parametrize("limit", LIMITS)
def test_resuming_any_number_of_times_gives_the_uninterrupted_sequence(corpus, limit):
    options = limit | {"epochs": None, "max_steps": 130, "seed": 5, "window": 3, "shard": (1, 2)}
    rng, state, seen = random.Random(0), None, []
    while len(seen) < 130:
        batches = Corpus("c.txt").batches(**options) if state else corpus.batches(**options)
        if state:
            batches.load_state_dict(json.loads(state))
        assert len(batches) == 130 - len(seen)
        seen += members(islice(batches, rng.randrange(25)))
        state = json.dumps(batches.state_dict())
        assert len(state) < 1000
    assert seen == members(corpus.batches(**options))


def test_a_state_of_something_else_is_refused(corpus):
    state = corpus.batches(batch_size=7).state_dict()
    for other in {"seed": 1}, {"batch_size": 8}, {"split": "train"}, {"shard": (0, 2)}:
        with pytest.raises(UsageError, match="the state has"):
            corpus.batches(**{"batch_size": 7} | other).load_state_dict(state, strict=False)
    longer = corpus.batches(batch_size=7, epochs=3)
    with pytest.raises(UsageError, match="epochs=1, and this is 3"):
        longer.load_state_dict(state)
    longer.load_state_dict(state, strict=False)
    Corpus("c.txt", PIPELINE, format="pickle").batches(batch_size=7).load_state_dict(state)
    write_words("c.txt", 500, seed=1)
    with pytest.raises(UsageError, match="another corpus"):
        corpus.batches(batch_size=7).load_state_dict(state)


def test_a_state_outlives_an_upgrade_that_finds_the_same(corpus, monkeypatch):
    def new_batches():
        return Corpus("c.txt", ["rules", *PIPELINE]).batches(batch_size=7)

    batches = new_batches()
    state, rest = batches.state_dict(after=batches[3]), members(batches)[4:]
    with monkeypatch.context() as upgraded:
        upgraded.setattr(Rules, "version", Rules.version + 2)
        assert Corpus("c.txt", ["rules", *PIPELINE]).run().rebuilt
        batches = new_batches()
        batches.load_state_dict(state)
        assert members(batches) == rest
        newer = batches.state_dict()
    with pytest.raises(UsageError, match=r"(?s)another corpus or pipeline.*version of prep"):
        new_batches().load_state_dict(newer)


def test_forms_filters_targets_and_weights(corpus):
    ids, targets = [record.ids for record in corpus], np.arange(1000).reshape(500, 2)
    options = {"batch_size": 9, "shuffle": False, "bucket": False, "max_length": 20, "truncate": 5}
    batches = list(
        corpus.batches(**options, skip_empty=True, ragged=True, targets=targets, weights=range(500))
    )
    assert sum(members(batches), []) == [n for n, row in enumerate(ids, 1) if 0 < len(row) <= 20]  # noqa: RUF017
    for batch in batches:
        rows = [row.tolist() for row in np.split(batch.ids, batch.offsets[1:-1])]
        assert rows == [ids[line - 1][:5] for line in batch.lines]
        assert (batch.targets[:, 0] == 2 * batch.weights).all()
        assert (batch.weights == batch.lines - 1).all()
    valid = {"split": "valid", "valid_fraction": 0.2, "max_length": 9}
    assert flat(corpus.batches(max_tokens=50, **valid)) == [r.line for r in corpus.stream(**valid)]


def test_on_a_gpu(corpus, xp, monkeypatch):
    monkeypatch.setattr(module, "open_gpu", lambda: xp)
    there, here = (corpus.batches(batch_size=7, device=device)[3] for device in ("gpu", "cpu"))
    assert type(there.ids) is type(xp.asarray(here.ids))
    assert (to_host(there.ids) == here.ids).all()


def test_aligned_corpora():
    write_words("a", 300, 1)
    write_words("b", 300, 2)
    both = AlignedCorpus(["a", "b"], PIPELINE)
    both.fit()
    pairs, batches = list(both), list(both.batches(max_tokens=100, max_length=20, window=3))
    assert flat(batches) == [a.line for a, b in pairs if max(len(a.ids), len(b.ids)) <= 20]
    for batch in batches:
        for number, side in enumerate(batch.sides):
            assert side.ids.size <= 100
            rows = [row[:n].tolist() for row, n in zip(side.ids, side.lengths, strict=True)]
            assert rows == [pairs[line - 1][number].ids for line in batch.lines]


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (2, "spawn")])
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_a_data_loaders_workers_double_nothing(corpus, workers, context):
    torch = pytest.importorskip("torch")
    batches = corpus.batches(max_tokens=120, epochs=2, window=4)
    expected = members(batches)
    loader = torch.utils.data.DataLoader(
        batches, batch_size=None, num_workers=workers, multiprocessing_context=context
    )
    loaded = list(loader)
    assert (members(loaded), len(loader)) == (expected, len(expected))
    assert isinstance(loaded[0].ids, torch.Tensor)
    if workers:
        unread = corpus.batches(max_tokens=120)
        next(
            iter(
                torch.utils.data.DataLoader(
                    unread, None, num_workers=1, multiprocessing_context=context
                )
            )
        )
        with pytest.raises(UsageError, match="after=batch"):
            unread.state_dict()
    batches.load_state_dict(batches.state_dict(after=loaded[9]))
    assert members(pickle.loads(pickle.dumps(batches))) == expected[10:]


def test_edges(corpus, caplog):
    with pytest.raises(TypeError, match="give max_steps"):
        len(corpus.batches(batch_size=7, epochs=None))
    assert len(list(islice(corpus.batches(batch_size=300, epochs=None), 9))) == 9
    for wrong, message in [
        ({}, "one limit"),
        ({"batch_size": 0}, "1 or more"),
        ({"batch_size": 1, "targets": [1]}, "1 targets for 500 lines"),
        ({"batch_size": 1, "shard": (0, 3)}, "drop_last=True"),
    ]:
        with pytest.raises(UsageError, match=message):
            list(corpus.batches(**wrong))
    assert flat(corpus.batches(max_tokens=10)) == list(range(1, 501))
    assert "over max_tokens=10" in caplog.text
    with pytest.raises(UsageError, match="no encoder"):
        Corpus("c.txt", ["rules"]).batches(batch_size=1)
    write_lines("c.txt", [])
    assert (
        list(corpus.batches(batch_size=1, epochs=None)) == list(corpus.batches(max_tokens=9)) == []
    )


def test_a_look_ahead_is_no_progress_and_a_second_pass_is_pointed_out(corpus, caplog):
    batches = corpus.batches(batch_size=50)
    assert [batch.step for batch in islice(batches, 2)] + [batches[-1].step, batches[0].step] == [
        0,
        1,
        9,
        0,
    ]
    assert (batches.state_dict()["step"], caplog.text) == (2, "")
    list(batches)
    assert "give epochs=" in caplog.text


def test_batches_of_one_line_are_spread_across_windows(corpus):
    write_lines("c.txt", ["a b c d e f g h"] * 500)
    by_shard = [corpus.batches(max_tokens=9, shard=(n, 2), window=2, epochs=3) for n in (0, 1)]
    assert sorted(flat(by_shard[0]) + flat(by_shard[1])) == sorted([*range(1, 501)] * 3)
    with pytest.raises(UsageError, match="do not fill one step"):
        corpus.batches(batch_size=501, drop_last=True, epochs=None)
