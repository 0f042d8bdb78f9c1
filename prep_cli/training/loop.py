"""The training loop: batches, evaluation at intervals, the best model, checkpoints."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import xxhash

from prep_cli.dataset.plan import Buckets
from prep_cli.dataset.reading import Order
from prep_cli.stages.settings import check_number
from prep_cli.system.atomic import AtomicFile
from prep_cli.training.checkpoint import Checkpoint, Progress
from prep_cli.training.dataset import Teacher, TrainingData
from prep_cli.training.example import Example
from prep_cli.training.scoring import Scores, score
from preprocessors.block import Block, Integers, SpanColumns
from preprocessors.builtins.tagger.features import Tokens
from preprocessors.builtins.tagger.model import VERSION, Model, dump_model
from preprocessors.builtins.tagger.trainer import Trainer
from preprocessors.device import gpu_name, open_gpu, to_host
from preprocessors.errors import UsageError
from preprocessors.labels import check_known

EPOCHS, STEPS = 10, 300
"""By default, training lasts for at least both."""

CHECKPOINT_SECONDS = 10.0
_SAVING_SHARE = 0.05
"""A large model is saved less often, so that saving takes no more of the time than this."""


@dataclass(frozen=True)
class Schedule:
    """The settings of a training run: its length, batch size, label weights and seed."""

    epochs: int | None = None
    max_steps: int | None = None
    batch_size: int = 32
    eval_every: int | None = None
    """In steps. By default, an epoch's."""
    label_weights: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self) -> None:
        for name in "epochs", "max_steps", "batch_size", "eval_every":
            check_number(name, getattr(self, name))
        check_number("seed", self.seed, 0)
        for label, weight in self.label_weights.items():
            if not (isinstance(weight, int | float) and 0.001 <= weight <= 1000):
                raise UsageError(f"the weight {label}={weight} is not valid", "Give 0.001 to 1000.")

    def steps(self, per_epoch: int) -> int:
        if self.epochs is None:
            return self.max_steps or per_epoch * max(EPOCHS, -(-STEPS // per_epoch))
        return min(per_epoch * self.epochs, self.max_steps or per_epoch * self.epochs)


@dataclass(frozen=True)
class Step:
    """A step that has been taken: `step` of `steps`, from 1. `loss` is for each token."""

    step: int
    steps: int
    epoch: int
    loss: float


@dataclass(frozen=True)
class Trained:
    """The summary of a finished training run."""

    model: str
    labels: tuple[str, ...]
    steps: int
    last_loss: float
    average_loss: float
    seconds: float
    sentences_per_second: float
    device: str
    best_step: int
    """The step whose model was kept."""
    scores: Scores | None
    """That model's, on the validation sentences. Its `lines_per_second` is for one core."""
    scored_on_gold: bool
    """False if `scores` is agreement with the teacher."""
    teacher: Teacher | None


@dataclass(frozen=True)
class Hooks:
    """The callbacks through which a training run reports."""

    on_step: Callable[[Step], object] | None = None
    on_eval: Callable[[Step, Scores], object] | None = None
    note: Callable[[str], object] = lambda _: None


class Training:
    """One training run, from the start or a checkpoint to the model file."""

    def __init__(self, data: TrainingData, schedule: Schedule, output: str, device: str) -> None:
        self._began = time.perf_counter()
        self._data, self._schedule, self._output = data, schedule, output
        self._xp = open_gpu() if device == "gpu" else np
        spans = SpanColumns.of(example.spans for example in data.train)
        check_known("--label-weight", list(schedule.label_weights), spans.labels)
        self._trainer = Trainer(_tokens(data.train), spans, schedule.label_weights, self._xp)
        self._order = Order(shuffle=True, seed=schedule.seed, epochs=None)
        self._buckets = Buckets(batch_size=schedule.batch_size)
        self._sizes = self._buckets.sizes(self._trainer.lengths, self._order)
        self._per_epoch = len(self._sizes)
        sentences = [[example[:2] for example in part] for part in (data.train, data.valid)]
        identity: dict[str, object] = {
            "data": xxhash.xxh3_128_hexdigest(ascii(sentences).encode()),
            "model format": VERSION,
            "label weights": dict(schedule.label_weights),
        }
        for name in "batch_size", "eval_every", "seed":
            identity[name] = int(getattr(schedule, name) or 0)
        self._checkpoint = Checkpoint(output, identity)

    def run(self, hooks: Hooks, *, force: bool) -> Trained:
        with AtomicFile(self._output, as_private_as=[self._output]) as file:
            progress = Progress() if force else self._resume(hooks.note)
            self._began -= progress.seconds
            if unfit := self._trainer.unfit_spans:
                hooks.note(f"entities that overlap or end inside a word are changed: {unfit:,}")
            self._learn(progress, hooks)
            model = self._trainer.model()
            if progress.arrays:
                weights, transitions = progress.arrays["weights"], progress.arrays["moves"]
                model = replace(model, weights=weights, transitions=transitions).on(self._xp)
            scores = self._validate(model) if self._data.valid else None
            teacher = self._data.teacher
            about = {
                "labels": f"model-labelled by {teacher.name}" if teacher else "gold",
                "sentences": len(self._data.train),
                "steps": progress.best_step or progress.step,
            }
            file.write(dump_model(replace(model, about=about)))
            file.commit()
        self._checkpoint.remove()
        seconds = time.perf_counter() - self._began
        return Trained(
            model=self._output,
            labels=model.labels,
            steps=progress.step,
            last_loss=progress.last_loss,
            average_loss=progress.total_loss / progress.step,
            seconds=seconds,
            sentences_per_second=progress.sentences / seconds,
            device="cpu" if self._xp is np else gpu_name(self._xp),
            best_step=progress.best_step or progress.step,
            scores=scores,
            scored_on_gold=self._data.valid_is_gold,
            teacher=teacher,
        )

    def _resume(self, note: Callable[[str], object]) -> Progress:
        if (saved := self._checkpoint.load()) is None:
            return Progress()
        progress, arrays = saved
        if progress.step > self._schedule.steps(self._per_epoch):
            advice = "Give more steps or epochs, or --force to start afresh."
            raise UsageError(f"an unfinished run is at step {progress.step:,} already", advice)
        self._trainer.arrays = {name: self._xp.asarray(array) for name, array in arrays.items()}
        note(f"resuming after step {progress.step:,}")
        return progress

    def _learn(self, progress: Progress, hooks: Hooks) -> None:
        steps = self._schedule.steps(self._per_epoch)
        every = self._schedule.eval_every or self._per_epoch
        due = time.perf_counter() + CHECKPOINT_SECONDS
        for epoch, batch in islice(self._batches(progress.step), steps - progress.step):
            rng = np.random.default_rng([self._schedule.seed, progress.step])
            progress.last_loss = self._trainer.learn(batch, rng)
            progress.total_loss += progress.last_loss
            progress.sentences += len(batch)
            progress.step += 1
            step = Step(progress.step, steps, epoch, progress.last_loss)
            if hooks.on_step:
                hooks.on_step(step)
            if self._data.valid and (step.step % every == 0 or step.step == steps):
                scores = self._keep_if_best(progress)
                if hooks.on_eval:
                    hooks.on_eval(step, scores)
            if (now := time.perf_counter()) >= due:
                progress.seconds = now - self._began
                self._checkpoint.save(progress, self._trainer.arrays)
                due = now + max(CHECKPOINT_SECONDS, (time.perf_counter() - now) / _SAVING_SHARE)

    def _batches(self, start: int) -> Iterator[tuple[int, Integers]]:
        first, skipped = divmod(start, self._per_epoch)
        for epoch in islice(self._order.each_epoch(), first, None):
            batches = self._buckets.cut(self._trainer.lengths, self._sizes, self._order, epoch)
            yield from ((epoch, batch) for batch in batches[skipped if epoch == first else 0 :])

    def _keep_if_best(self, progress: Progress) -> Scores:
        model = self._trainer.model()
        scores = self._validate(model)
        if scores.f1 >= progress.best_f1:
            progress.best_f1, progress.best_step = scores.f1, progress.step
            weights, transitions = to_host(model.weights), to_host(model.transitions)
            progress.arrays = {"weights": weights, "moves": transitions}  # As checkpoints store it.
        return scores

    def _validate(self, model: Model) -> Scores:
        valid, began = self._data.valid, time.perf_counter()
        found = model.tag(_tokens(valid))
        seconds = time.perf_counter() - began
        return score(valid, found.by_line(len(valid)), seconds)


def _tokens(examples: Sequence[Example]) -> Tokens:
    return Tokens(Block.of(example.text for example in examples).text)
