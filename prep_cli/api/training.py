"""`train` and `evaluate`, for Python."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Unpack

from prep_cli.api.corpus import Corpus, CorpusOptions, Path, refuse_others
from prep_cli.job.outputs import Outputs
from prep_cli.stages.settings import WholePipeline, as_preprocessors
from prep_cli.system.storage import normalize
from prep_cli.training.evaluation import Labelling, Scores, evaluate_pipeline
from prep_cli.training.loop import Hooks, Step, Trained, train_on


class TrainingOptions(CorpusOptions, total=False):
    """The keywords of `train`. The command and `[train]` in prep.toml spell them alike."""

    eval: Path | None
    valid_fraction: float | None
    epochs: int | None
    max_steps: int | None
    batch_size: int
    eval_every: int | None
    label_weights: Mapping[str, float] | None
    seed: int
    init: Path | None
    network_only: bool
    labels: Collection[str] | None
    label_map: Mapping[str, str] | None
    tag_column: int | None
    force: bool


TRAINING_KEYS = TrainingOptions.__optional_keys__ - CorpusOptions.__optional_keys__


def evaluate(
    gold: Path,
    preprocessors: Sequence[object] | object | None = None,
    *,
    labels: Collection[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    tag_column: int | None = None,
    **options: Unpack[CorpusOptions],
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
    on_step: Callable[[Step], object] | None = None,
    on_eval: Callable[[Step, Scores], object] | None = None,
    **options: Unpack[TrainingOptions],
) -> Trained:
    """Train a tagger on gold data, or on what `preprocessors` find in a corpus.

    `on_step` is called after each step, and `on_eval` after each evaluation.
    """
    refuse_others(options, TrainingOptions)
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    keys = {name: given.pop(name) for name in TRAINING_KEYS if name in given}
    keys |= {name: normalize(keys[name]) for name in ("eval", "init") if name in keys}
    keys["output"] = normalize(output)
    corpus = Corpus(data, _whole(preprocessors), **given)
    with corpus._job(outputs=Outputs(others=[keys["output"]])) as job:
        return train_on(job.opener, keys, Hooks(on_step, on_eval), distil=preprocessors is not None)


def _whole(preprocessors: Sequence[object] | object | None) -> WholePipeline | None:
    return None if preprocessors is None else WholePipeline(as_preprocessors(preprocessors) or ())
