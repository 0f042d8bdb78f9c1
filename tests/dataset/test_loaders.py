"""Batches in torch's DataLoader and torchdata's StatefulDataLoader."""

import multiprocessing
import pickle
import traceback
from itertools import islice

import numpy as np
import pytest
from harness import sentences, write_lines

from prep_cli import Corpus, UsageError
from prep_cli.dataset import batches as module

torch = pytest.importorskip("torch")

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:.*(fork|worker processes|set_vital)"),
]

STEPS = 15


@pytest.fixture
def new_batches():
    """A function that returns three epochs of five steps."""
    write_lines("c.txt", sentences(20))
    corpus = Corpus("c.txt", ["vocab state=v.json"])
    corpus.fit()
    return lambda **options: corpus.batches(batch_size=4, epochs=3, **options)


def plain(batches, workers=0, context=None, **options):
    return torch.utils.data.DataLoader(
        batches, None, num_workers=workers, multiprocessing_context=context, **options
    )


def stateful(batches, workers=0, context=None, **options):
    loaders = pytest.importorskip("torchdata.stateful_dataloader")
    return loaders.StatefulDataLoader(
        batches, None, num_workers=workers, multiprocessing_context=context, **options
    )


def assert_refused(loader, message):
    with pytest.raises(UsageError, match=message) as caught:
        list(loader)
    # Left to the cycle collector, each of the loader's workers takes five seconds to end.
    traceback.clear_frames(caught.tb)


def steps(batches):
    return [batch.step for batch in batches]


def members(batches):
    return [batch.lines.tolist() for batch in batches]


@pytest.mark.parametrize(
    ("workers", "context", "options"),
    [
        (0, None, {}),
        (1, "fork", {}),
        (2, "fork", {}),
        (2, "fork", {"persistent_workers": True}),
        (2, "fork", {"snapshot_every_n_steps": 3}),
        (1, "spawn", {}),
    ],
)
def test_a_stateful_loader_resumes_again_and_again(new_batches, workers, context, options):
    seen, state = [], {}
    for count in 4, 3, None:
        loader = stateful(new_batches(), workers, context, **options)
        loader.load_state_dict(state)
        seen += islice(loader, count)
        state = pickle.loads(pickle.dumps(loader.state_dict()))
    assert steps(seen) == list(range(STEPS))
    assert members(seen) == members(new_batches())
    if context != "spawn":
        assert steps(loader) == list(range(STEPS))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loader_goes_back_with_the_same_batches(new_batches, workers):
    batches = new_batches()
    loader = stateful(batches, workers)
    running = iter(loader)
    list(islice(running, 4))
    state = loader.state_dict()
    list(islice(running, 4))
    for _ in range(2):
        loader.load_state_dict(state)
        assert steps(loader) == list(range(4, STEPS))
    with pytest.raises(UsageError, match="after=batch"):
        batches.state_dict()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stateful_loader_refuses_other_batches_and_a_second_resume(new_batches, workers):
    batches = new_batches()
    loader = stateful(batches, workers)
    *_, last = islice(loader, 4)
    state, batches_state = loader.state_dict(), batches.state_dict(after=last)
    resumed = new_batches()
    resumed.load_state_dict(batches_state)
    for other, message in [
        (new_batches(seed=1), "seed=0, and this is 1"),
        (resumed, r"(?s)counts from step 0, and the batches start at 4.*only the loader's"),
    ]:
        loader = stateful(other, workers)
        loader.load_state_dict(state)
        assert_refused(loader, message)


def test_a_stateful_loader_over_batches_that_were_resumed(new_batches):
    batches_state = new_batches().state_dict(after={"step": 2})
    seen, state = [], {}
    for count in 4, None:
        batches = new_batches()
        batches.load_state_dict(batches_state)
        loader = stateful(batches, 2)
        loader.load_state_dict(state)
        seen += islice(loader, count)
        state = loader.state_dict()
    assert steps(seen) == list(range(3, STEPS))


def test_a_stateful_loaders_state_from_an_older_prep(new_batches):
    loader = stateful(batches := new_batches())
    *_, last = islice(loader, 4)
    state = loader.state_dict() | {"dataset_state": batches.state_dict(after=last)}
    loader = stateful(new_batches())
    loader.load_state_dict(state)
    assert steps(loader) == list(range(4, STEPS))


class Wrapper:
    def __init__(self, batches):
        self.batches = batches

    def state_dict(this):  # noqa: N805 - the name must not matter.
        return this.batches.state_dict()

    def load_state_dict(self, state):
        self.batches.load_state_dict(state)


class Indexed(Wrapper):
    def __len__(self):
        return len(self.batches)

    def __getitem__(self, position):
        return self.batches[position]


class Iterated(Wrapper, torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(self.batches)


@pytest.mark.parametrize("wrap", [Indexed, Iterated])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_stateful_loader_resumes_a_data_set_around_the_batches(new_batches, wrap, workers):
    seen, state = [], {}
    for count in 4, 3, None:
        loader = stateful(wrap(new_batches()), workers)
        loader.load_state_dict(state)
        seen += islice(loader, count)
        state = loader.state_dict()
    assert steps(seen) == list(range(STEPS))


@pytest.mark.parametrize(
    ("make", "workers", "context"),
    [(plain, 1, "fork"), (plain, 2, "fork"), (plain, 1, "spawn"), (stateful, 2, "fork")],
)
def test_persistent_workers_follow_a_loaded_state(new_batches, make, workers, context):
    batches = new_batches()
    loader = make(batches, workers, context, persistent_workers=True)
    seen = list(islice(loader, 9))
    for last in 3, 8, 0:
        state = batches.state_dict(after=seen[last])
        batches.load_state_dict(state)
        assert steps(loader) == list(range(last + 1, STEPS))
        with pytest.raises(UsageError, match="after=batch"):
            batches.state_dict()
        # Only a finished pass leaves no worker reading ahead, which counts as handing out.
        batches.load_state_dict(state)
        assert batches.state_dict()["step"] == last + 1


def test_a_forked_process_resumes_on_its_own(new_batches):
    batches = new_batches()
    loader = plain(batches, 1, "fork", persistent_workers=True)
    list(loader)

    def resume():
        batches.load_state_dict(batches.state_dict(after={"step": 6}))
        assert steps(plain(batches, 1, "fork")) == list(range(7, STEPS))

    child = multiprocessing.get_context("fork").Process(target=resume)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert steps(loader) == list(range(STEPS))


def test_gpu_batches_are_refused_in_a_forked_worker(new_batches, monkeypatch):
    monkeypatch.setattr(module, "open_gpu", lambda: np)
    batches = new_batches(device="gpu")
    assert len(list(plain(batches))) == STEPS
    for dataset in batches, Iterated(batches):
        assert_refused(plain(dataset, 1, "fork"), r"(?s)forked process.*num_workers=0")
