"""The training loop: batches, evaluation at intervals, the best model, checkpoints."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import require_spans
from prep_cli.building.opener import Opener
from prep_cli.dataset.plan import Buckets
from prep_cli.dataset.reading import Order
from prep_cli.dataset.selection import Split, take_options
from prep_cli.stages.settings import check_number
from prep_cli.system.atomic import AtomicFile, writing
from prep_cli.system.paths import hidden_beside, remove_link
from prep_cli.training.evaluation import Labelling, Scores, looks_like_gold, score
from prep_cli.training.formats import Example, NotGoldError
from preprocessors.block import Block, SpanColumns
from preprocessors.breaks import decode_lines
from preprocessors.builtins.tagger import NAMES_MODEL
from preprocessors.builtins.tagger.features import Tokens
from preprocessors.builtins.tagger.model import (
    FORMAT,
    Model,
    dump_model,
    pack_arrays,
    read_model,
    unpack_arrays,
)
from preprocessors.builtins.tagger.trainer import Trainer
from preprocessors.device import Array, gpu_name, open_gpu, to_host
from preprocessors.errors import PrepError, UsageError
from preprocessors.labels import check_known

EPOCHS, STEPS = 10, 300
"""By default, training lasts for at least this many epochs, and at least this many steps."""

CHECKPOINT_SECONDS = 10.0
_SAVING_SHARE = 0.05
"""A large model is saved less often, so that saving takes no more of the time than this."""


@dataclass(frozen=True)
class TrainingSettings:
    """The options of a training run, but for those of its `Labelling`."""

    output: str
    eval: str | None = None
    valid_fraction: float | None = None
    epochs: int | None = None
    max_steps: int | None = None
    batch_size: int = 32
    eval_every: int | None = None
    """In steps. By default, the model is evaluated after each epoch."""
    label_weights: Mapping[str, float] = field(default_factory=dict)
    seed: int = 0
    init: str | None = None
    """The model to start from. By default, that of `names`."""
    network_only: bool = False
    force: bool = False

    def __post_init__(self) -> None:
        for name in "epochs", "max_steps", "batch_size", "eval_every":
            check_number(name, getattr(self, name))
        check_number("seed", self.seed, 0)
        for label, weight in self.label_weights.items():
            if not (isinstance(weight, int | float) and 0.001 <= weight <= 1000):
                raise UsageError(f"the weight {label}={weight} is not valid", "Give 0.001 to 1000.")
        if not _is_replaceable(self.output):
            message = f"{self.output} exists and is not a tagger model; refusing to overwrite"
            raise UsageError(message, "Name another file for the model.")
        if self.eval and self.valid_fraction is not None:
            raise UsageError("--eval excludes --valid-fraction", "Keep one of them.")

    def steps(self, per_epoch: int) -> int:
        if self.epochs is None:
            return self.max_steps or per_epoch * max(EPOCHS, -(-STEPS // per_epoch))
        return min(per_epoch * self.epochs, self.max_steps or per_epoch * self.epochs)


def _is_replaceable(path: str) -> bool:
    if path == "-":
        return False
    if not os.path.isfile(path):
        return not os.path.exists(path)
    try:
        return not os.path.getsize(path) or unpack_arrays(path)[0].get("format") == FORMAT
    except (OSError, ValueError):
        return False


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
    """The kept model's scores on the validation sentences. `lines_per_second` is for one core."""
    scored_on_gold: bool
    """False if `scores` is agreement with the teacher."""
    teacher: Teacher | None


@dataclass(frozen=True)
class Hooks:
    """The callbacks through which a training run reports."""

    on_step: Callable[[Step], object] | None = None
    on_eval: Callable[[Step, Scores], object] | None = None


def train_on(opener: Opener, keys: dict[str, Any], hooks: Hooks, *, distil: bool) -> Trained:
    """Load the data and train. `keys` has those of `TrainingSettings` and `Labelling`."""
    settings = TrainingSettings(**take_options(TrainingSettings, keys))
    labelling = Labelling(**take_options(Labelling, keys))
    data = _load_data(opener, labelling, settings, distil=distil)
    training = Training(data, settings, opener.sources[0].settings.device)
    return training.run(hooks, opener.observer.note)


class Training:
    """One training run, from the start or a checkpoint to the model file."""

    def __init__(self, data: TrainingData, settings: TrainingSettings, device: str) -> None:
        self._began = time.perf_counter()
        self._data, self._settings, self._output = data, settings, settings.output
        self._xp = open_gpu() if device == "gpu" else np
        spans = SpanColumns.of(example.spans for example in data.train)
        check_known("--label-weight", list(settings.label_weights), spans.labels)
        base = read_model(settings.init or NAMES_MODEL)
        if not base.network:
            advice = "Leave --init out, and train on the old gold and the new together."
            raise UsageError(f"{settings.init} has no network to go on from", advice)
        self._trainer = Trainer(
            _tokens(data.train),
            spans,
            base,
            self._xp,
            settings.label_weights,
            memorize=not settings.network_only,
        )
        lengths, buckets = self._trainer.lengths, Buckets(batch_size=settings.batch_size)
        order = Order(shuffle=True, seed=settings.seed, epochs=None)
        sizes = buckets.sizes(lengths, order)
        self._per_epoch, self._steps = len(sizes), settings.steps(len(sizes))
        self._batches_of = lru_cache(1)(partial(buckets.cut, lengths, sizes, order))
        """Gives an epoch's batches."""
        sentences = [[example[:2] for example in part] for part in (data.train, data.valid)]
        identity: dict[str, object] = {
            "data": xxhash.xxh3_128_hexdigest(ascii(sentences).encode()),
            "label weights": dict(settings.label_weights),
            # These are None by default, as in a checkpoint that is older than they are.
            "init": settings.init and xxhash.xxh3_128_hexdigest(Path(settings.init).read_bytes()),
            "network only": settings.network_only or None,
        }
        for name in "batch_size", "eval_every", "seed":
            identity[name] = int(getattr(settings, name) or 0)
        self._checkpoint = Checkpoint(settings.output, identity)

    def run(self, hooks: Hooks, note: Callable[[str], object]) -> Trained:
        with AtomicFile(self._output, as_private_as=[self._output]) as file:
            progress = Progress() if self._settings.force else self._resume(note)
            self._began -= progress.seconds
            if unfit := self._trainer.unfit_spans:
                note(f"entities that overlap or end inside a word are changed: {unfit:,}")
            self._learn(progress, hooks)
            model = self._trainer.model(progress.arrays or self._trainer.parameters())
            scores = self._validate(model) if self._data.valid else None
            teacher, best_step = self._data.teacher, progress.best_step or progress.step
            labels = f"model-labelled by {teacher.name}" if teacher else "gold"
            about = {"labels": labels, "sentences": len(self._data.train), "steps": best_step}
            file.write(dump_model(replace(model, about=about)))
            file.commit()
        with suppress(OSError):
            os.unlink(self._checkpoint.path)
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
            best_step=best_step,
            scores=scores,
            scored_on_gold=self._data.valid_is_gold,
            teacher=teacher,
        )

    def _resume(self, note: Callable[[str], object]) -> Progress:
        if (saved := self._checkpoint.load()) is None:
            return Progress()
        progress, arrays = saved
        if progress.step > self._steps:
            advice = "Give more steps or epochs, or --force to start afresh."
            raise UsageError(f"an unfinished run is at step {progress.step:,} already", advice)
        self._trainer.arrays |= {name: self._xp.asarray(array) for name, array in arrays.items()}
        note(f"resuming after step {progress.step:,}")
        return progress

    def _learn(self, progress: Progress, hooks: Hooks) -> None:
        every = self._settings.eval_every or self._per_epoch
        due = time.perf_counter() + CHECKPOINT_SECONDS
        while progress.step < self._steps:
            epoch, number = divmod(progress.step, self._per_epoch)
            batch = self._batches_of(epoch)[number]
            rng = np.random.default_rng([self._settings.seed, progress.step])
            progress.last_loss = self._trainer.learn(batch, rng)
            progress.total_loss += progress.last_loss
            progress.sentences += len(batch)
            progress.step += 1
            step = Step(progress.step, self._steps, epoch, progress.last_loss)
            if hooks.on_step:
                hooks.on_step(step)
            if self._data.valid and (step.step % every == 0 or step.step == step.steps):
                scores = self._keep_if_best(progress)
                if hooks.on_eval:
                    hooks.on_eval(step, scores)
            if (now := time.perf_counter()) >= due:
                progress.seconds = now - self._began
                self._checkpoint.save(progress, self._trainer.arrays)
                due = now + max(CHECKPOINT_SECONDS, (time.perf_counter() - now) / _SAVING_SHARE)

    def _keep_if_best(self, progress: Progress) -> Scores:
        parameters = self._trainer.parameters()
        scores = self._validate(self._trainer.model(parameters))
        if scores.f1 >= progress.best_f1:
            progress.best_f1, progress.best_step = scores.f1, progress.step
            progress.arrays = parameters
        return scores

    def _validate(self, model: Model) -> Scores:
        valid, began = self._data.valid, time.perf_counter()
        found = model.on(self._xp).tag(_tokens(valid))
        seconds = time.perf_counter() - began
        return score(valid, found.by_line(len(valid)), seconds)


def _tokens(examples: Sequence[Example]) -> Tokens:
    return Tokens(Block.of(example.text for example in examples).text)


@dataclass
class Progress:
    """The counts of a training run so far, and its best model."""

    step: int = 0
    sentences: int = 0
    last_loss: float = 0.0
    total_loss: float = 0.0
    seconds: float = 0.0
    best_step: int = 0
    best_f1: float = -1.0
    arrays: dict[str, Array] = field(default_factory=dict)
    """The parameters of the best model so far."""


class Checkpoint:
    """The file that holds an unfinished training run.

    `identity` stands for the data and every setting that the steps depend on, by name.
    """

    def __init__(self, output: str, identity: dict[str, Any]) -> None:
        self.path = hidden_beside(output, "checkpoint")
        self._identity = identity

    def save(self, progress: Progress, current: Mapping[str, Array]) -> None:
        about = vars(progress) | {"identity": self._identity}
        best = {f"best {name}": array for name, array in about.pop("arrays").items()}
        arrays = {name: to_host(array) for name, array in {**best, **current}.items()}
        with writing(self.path):
            remove_link(self.path)
        with AtomicFile(self.path) as file:
            file.write(pack_arrays(about, arrays))
            file.commit()

    def load(self) -> tuple[Progress, dict[str, Array]] | None:
        """Return the progress and the current arrays, or raise if they are another run's."""
        if not os.path.exists(self.path):
            return None
        advice = "Give what it was started with to resume it, or --force to start afresh."
        try:
            about, arrays = unpack_arrays(self.path)
        except (OSError, ValueError) as error:
            message = f"{self.path}: cannot be read: {error}"
            raise PrepError(message, "--force starts afresh.") from None
        saved = about.pop("identity", {})
        if changed := [name for name, value in self._identity.items() if saved.get(name) != value]:
            raise PrepError(f"{self.path}: an unfinished run differs in its {changed[0]}", advice)
        best = {name[5:]: arrays.pop(name) for name in list(arrays) if name[:5] == "best "}
        return Progress(**about, arrays=best), arrays


HELD_OUT = 0.05
"""The share of a teacher's lines on which agreement is measured, unless another is given."""


@dataclass(frozen=True)
class Teacher:
    """The pipeline whose labels a tagger learns from, and its speed."""

    name: str
    lines_per_second: float
    """For each core, or for a GPU, while it was labelling."""


@dataclass(frozen=True)
class TrainingData:
    """The sentences to train and to validate on, and where their labels came from."""

    train: Sequence[Example]
    valid: Sequence[Example]
    teacher: Teacher | None
    """None if the training labels are gold."""
    valid_is_gold: bool


def _load_data(
    opener: Opener, labelling: Labelling, settings: TrainingSettings, *, distil: bool
) -> TrainingData:
    first, note = opener.sources[0], opener.observer.warn
    # Read first, so that a mistake in it shows before the teacher has run for hours.
    valid: list[Example] = []
    if settings.eval:
        as_lines = replace(first.settings.for_lines(), side_file=None)
        valid = labelling.read(ConfiguredSource(settings.eval, as_lines), note)
    if (fraction := settings.valid_fraction) is None:
        fraction = HELD_OUT if distil and not valid else 0
    split = Split("valid", fraction)
    if distil:
        examples, teacher = _ask_teacher(opener, labelling)
    else:
        examples, teacher = _read(opener, labelling), None
    held = split.by_their_hashes(Block.of(example.text for example in examples).data).tolist()
    train = [example for example, is_held in zip(examples, held, strict=True) if not is_held]
    valid += [example for example, is_held in zip(examples, held, strict=True) if is_held]
    labelling.check(note)
    learnt = {span.label for example in train for span in example.spans}
    asked = {span.label for example in valid for span in example.spans}
    if not learnt:
        advice = "Check the labels, the pipeline and the share that is held out."
        raise PrepError(f"{first.path}: there is no entity to learn from", advice)
    if asked - learnt:
        note(f"there is no {', '.join(sorted(asked - learnt))} to learn from: see --label-map")
    if (settings.eval or fraction) and not asked:
        note("there is no entity to validate on, so the last model is kept")
        valid = []
    return TrainingData(train, valid, teacher, valid_is_gold=bool(settings.eval) or not distil)


def _read(opener: Opener, labelling: Labelling) -> list[Example]:
    try:
        note = opener.observer.warn
        return [example for gold in opener.sources for example in labelling.read(gold, note)]
    except NotGoldError as error:
        advice = f"{error.advice} To learn from a pipeline instead, name it, as in -p ner."
        raise PrepError(error.message, advice) from None


def _ask_teacher(opener: Opener, labelling: Labelling) -> tuple[list[Example], Teacher]:
    examples: list[Example] = []
    seconds, names = 0.0, dict[str, None]()
    for gold in filter(looks_like_gold, opener.sources):
        advice = "Leave -p out to learn its own labels, or name a corpus of plain text."
        raise UsageError(f"{gold.path} is gold data, not a corpus", advice)
    for source in opener.sources:
        ((side_file,),) = opener.part([source]).open_all()
        require_spans(side_file.manifest, "train")
        for first_line, block in side_file.blocks(lambda *numbered: numbered, 1):
            rows = zip(decode_lines(block.original()), block.spans_by_line(), strict=True)
            for line, (text, spans) in block.kept(enumerate(rows, first_line)):
                examples += _each_line(Example(text, labelling.apply(spans), line))
        if (summary := opener.opened[source].summary).rebuilt:
            opener.observer.summarise(summary)
        extractors = [stage for stage in side_file.manifest.active if stage.kind == "extractor"]
        seconds += sum(fingerprint.seconds for fingerprint in extractors)
        names |= dict.fromkeys(fingerprint.name for fingerprint in extractors)
    return examples, Teacher(", ".join(names), len(examples) / max(seconds, 1e-9))


def _each_line(record: Example) -> Iterator[Example]:
    """Yield a record's lines, of which a table's row may have many. The teacher saw each alone."""
    if "\n" not in record.text:
        yield record
        return
    start, spans = 0, deque(record.spans)
    for text in record.text.split("\n"):
        inside = []
        while spans and spans[0].start < start + len(text):
            span = spans.popleft()
            inside.append(replace(span, start=span.start - start, end=span.end - start))
        if text.strip():
            yield Example(text.removesuffix("\r"), tuple(inside), record.line)
        start += len(text) + 1
