"""`train` and `evaluate`, for Python."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from prep_cli.api.corpus import Corpus
from prep_cli.building.opener import Opener
from prep_cli.job.outputs import Outputs
from prep_cli.stages.settings import WholePipeline, as_preprocessors
from prep_cli.system.storage import normalize
from prep_cli.training.evaluation import Labelling, Scores, evaluate_pipeline
from prep_cli.training.loop import Hooks, Schedule, Step, Trained, Training, load_training_data
from preprocessors.builtins.tagger.model import FORMAT, unpack_arrays
from preprocessors.errors import UsageError

Path = str | os.PathLike[str]


def evaluate(
    gold: Path,
    preprocessors: Sequence[object] | object | None = None,
    *,
    labels: Collection[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    tag_column: int | None = None,
    **options: Any,
) -> Scores:
    """Score a pipeline on gold data, as `prep eval` does. `options` are `Corpus`'s keywords."""
    labelling = Labelling(labels, label_map or {}, tag_column)
    with Corpus(gold, _whole(preprocessors), **options)._job() as job:
        return evaluate_pipeline(job.opener, labelling)


def train(
    data: Path | Sequence[Path],
    output: Path,
    *,
    preprocessors: Sequence[object] | object | None = None,
    eval: Path | None = None,
    valid_fraction: float | None = None,
    epochs: int | None = None,
    max_steps: int | None = None,
    batch_size: int = Schedule.batch_size,
    eval_every: int | None = None,
    label_weights: Mapping[str, float] | None = None,
    seed: int = 0,
    init: Path | None = None,
    network_only: bool = False,
    labels: Collection[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    tag_column: int | None = None,
    force: bool = False,
    on_step: Callable[[Step], object] | None = None,
    on_eval: Callable[[Step, Scores], object] | None = None,
    **options: Any,
) -> Trained:
    """Train a tagger on gold data, or on what `preprocessors` find in a corpus.

    `on_step` is called after each step, and `on_eval` after each evaluation. `options` are
    `Corpus`'s keywords.
    """
    schedule = Schedule(
        epochs,
        max_steps,
        batch_size,
        eval_every,
        label_weights or {},
        seed,
        None if init is None else normalize(init),
        network_only,
    )
    outputs = Outputs(others=[normalize(output)])
    with Corpus(data, _whole(preprocessors), **options)._job(outputs=outputs) as job:
        return train_on(
            job.opener,
            normalize(output),
            schedule,
            Labelling(labels, label_map or {}, tag_column),
            Hooks(on_step, on_eval, job.observer.note),
            distil=preprocessors is not None,
            evaluate_on=None if eval is None else normalize(eval),
            valid_fraction=valid_fraction,
            force=force,
        )


def train_on(
    opener: Opener,
    output: str,
    schedule: Schedule,
    labelling: Labelling,
    hooks: Hooks,
    *,
    distil: bool,
    evaluate_on: str | None,
    valid_fraction: float | None,
    force: bool,
) -> Trained:
    """Load the data and train: the part that `train` and `prep train` share."""
    _check_output(output)
    dataset = load_training_data(
        opener, labelling, distil=distil, evaluate_on=evaluate_on, valid_fraction=valid_fraction
    )
    return Training(dataset, schedule, output, opener.sources[0].settings.device).run(
        hooks, force=force
    )


def _whole(preprocessors: Sequence[object] | object | None) -> WholePipeline | None:
    return None if preprocessors is None else WholePipeline(as_preprocessors(preprocessors) or ())


def _check_output(path: str) -> None:
    """Refuse, before any work, a path that holds something else."""
    if path == "-" or (os.path.exists(path) and not _is_replaceable(path)):
        message = f"{path} exists and is not a tagger model; refusing to overwrite"
        raise UsageError(message, "Name another file for the model.")


def _is_replaceable(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        return not os.path.getsize(path) or unpack_arrays(path)[0].get("format") == FORMAT
    except (OSError, ValueError):
        return False
