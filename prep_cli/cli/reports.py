"""The objects that `--json` prints. Their keys are public, so each is written out here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prep_cli.building.messages import Summary
    from prep_cli.cache.manifest import Manifest
    from prep_cli.job.diff import Differences
    from prep_cli.training.evaluation import Mistake, Scores
    from prep_cli.training.fitting import Fitted
    from prep_cli.training.loop import Trained
    from preprocessors.contract import Span
    from preprocessors.device import GpuCheck

Json = dict[str, Any]


def run_json(source: str, summary: Summary | None, error: str | None = None) -> Json:
    """Return `prep run`'s object for one source. One that has failed has no summary."""
    from preprocessors.kernel import engine

    work = _pick(summary, "side_file lines processed seconds rebuilt device")
    counts = _pick(summary, "entities mismatched tokens unknown workers missing kept dropped")
    return {"source": source, **work, "engine": engine(), **counts, "error": error, "warnings": []}


def provenance_json(manifest: Manifest | None) -> Json:
    """Return what `prep stats` says of how a source's records were made. A total has none."""
    config = manifest.header.config if manifest else None
    return {
        **_pick(manifest, "source_digest pipeline_digest"),
        **_pick(config, "preprocessors placeholder"),
        **_pick(config and config.table, "fields"),
    }


def diff_json(source: str, differences: Differences) -> Json:
    summaries = {"labels": differences.labels.summary(), "filters": differences.filters.summary()}
    return {"source": source} | _pick(differences, "lines changed") | summaries


def fit_json(fitted: Fitted) -> Json:
    return _pick(fitted, "preprocessor state lines seconds description")


def eval_json(scores: Scores) -> Json:
    figures = "precision recall f1 gold found correct"
    labels = {label: _pick(score, figures) for label, score in scores.labels.items()}
    totals = _pick(scores, "leak lines lines_per_second")
    return _pick(scores, figures) | {"labels": labels} | totals


def mistake_json(mistake: Mistake) -> Json:
    def span_json(span: Span) -> Json:
        return _pick(span, "start end label") | {"text": mistake.text[span.start : span.end]}

    missed, wrong = list(map(span_json, mistake.missed)), list(map(span_json, mistake.wrong))
    return _pick(mistake, "line text") | {"missed": missed, "wrong": wrong}


def train_json(trained: Trained) -> Json:
    return {
        **_pick(trained, "model labels steps last_loss average_loss"),
        **_pick(trained, "seconds sentences_per_second device best_step"),
        "scores": trained.scores and eval_json(trained.scores),
        "scored_on_gold": trained.scored_on_gold,
        "teacher": trained.teacher and _pick(trained.teacher, "name lines_per_second"),
    }


def gpu_check_json(check: GpuCheck) -> Json:
    return _pick(check, "name agrees detail unit cpu_rate gpu_rate")


def _pick(result: object, names: str) -> Json:
    """Return these attributes of a result by name. If there is no result, each is None."""
    return {name: None if result is None else getattr(result, name) for name in names.split()}
