"""The objects that `--json` prints. Their keys are public, so each is written out here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prep_cli.build.observer import Summary
    from prep_cli.cache.manifest import Manifest
    from prep_cli.dataset.fitting import Fitted
    from prep_cli.output.differences import Differences
    from prep_cli.training.loop import Trained
    from prep_cli.training.scoring import Mistake, Score, Scores
    from preprocessors.contract import Span
    from preprocessors.device import GpuCheck

Json = dict[str, Any]


def run_json(source: str, summary: Summary | None, error: str | None = None) -> Json:
    """Return `prep run`'s object for one source. One that has failed has no summary."""
    from preprocessors.kernel import engine

    return {
        "source": source,
        "side_file": summary and summary.side_file,
        "lines": summary and summary.lines,
        "processed": summary and summary.processed,
        "seconds": summary and summary.seconds,
        "rebuilt": summary and summary.rebuilt,
        "device": summary and summary.device,
        "engine": engine(),
        "entities": summary and summary.entities,
        "mismatched": summary and summary.mismatched,
        "tokens": summary and summary.tokens,
        "unknown": summary and summary.unknown,
        "workers": summary and summary.workers,
        "missing": summary and summary.missing,
        "kept": summary and summary.kept,
        "dropped": summary and summary.dropped,
        "error": error,
    }


def provenance_json(manifest: Manifest | None) -> Json:
    """Return what `prep stats` says of how a source's records were made. A total has none."""
    config = manifest.header.config if manifest else None
    return {
        "source_digest": manifest and manifest.source_digest,
        "pipeline_digest": manifest and manifest.pipeline_digest,
        "preprocessors": config and config.preprocessors,
        "placeholder": config and config.placeholder,
        "fields": config and config.table and config.table.fields,
    }


def diff_json(source: str, differences: Differences) -> Json:
    return {
        "source": source,
        "lines": differences.lines,
        "changed": differences.changed,
        "labels": differences.labels.summary(),
        "filters": differences.filters.summary(),
    }


def fit_json(fitted: Fitted) -> Json:
    return {
        "preprocessor": fitted.preprocessor,
        "state": fitted.state,
        "lines": fitted.lines,
        "seconds": fitted.seconds,
        "description": fitted.description,
    }


def eval_json(scores: Scores) -> Json:
    return _score_json(scores) | {
        "labels": {label: _score_json(score) for label, score in scores.labels.items()},
        "leak": scores.leak,
        "lines": scores.lines,
        "lines_per_second": scores.lines_per_second,
    }


def _score_json(score: Score) -> Json:
    shares = {"precision": score.precision, "recall": score.recall, "f1": score.f1}
    return shares | {"gold": score.gold, "found": score.found, "correct": score.correct}


def mistake_json(mistake: Mistake) -> Json:
    def span_json(span: Span) -> Json:
        text = mistake.text[span.start : span.end]
        return {"start": span.start, "end": span.end, "label": span.label, "text": text}

    missed, wrong = list(map(span_json, mistake.missed)), list(map(span_json, mistake.wrong))
    return {"line": mistake.line, "text": mistake.text, "missed": missed, "wrong": wrong}


def train_json(trained: Trained) -> Json:
    teacher = trained.teacher
    return {
        "model": trained.model,
        "labels": trained.labels,
        "steps": trained.steps,
        "last_loss": trained.last_loss,
        "average_loss": trained.average_loss,
        "seconds": trained.seconds,
        "sentences_per_second": trained.sentences_per_second,
        "device": trained.device,
        "best_step": trained.best_step,
        "scores": trained.scores and eval_json(trained.scores),
        "scored_on_gold": trained.scored_on_gold,
        "teacher": teacher and {"name": teacher.name, "lines_per_second": teacher.lines_per_second},
    }


def gpu_check_json(check: GpuCheck) -> Json:
    result = {"name": check.name, "agrees": check.agrees, "detail": check.detail}
    return result | {"unit": check.unit, "cpu_rate": check.cpu_rate, "gpu_rate": check.gpu_rate}
