"""`prep eval`."""

from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.reports import eval_json, mistake_json
from prep_cli.cli.terminal import report, report_json
from preprocessors.errors import counted

if TYPE_CHECKING:
    from prep_cli.training.scoring import Scores


@click.command("eval", cls=Command)
@click.argument("gold", type=options.FILE)
@options.labelling_options
@options.written_file("--mistakes", help="List them, as JSON, by sentence.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.pipeline_options
def evaluate(gold: str, mistakes: str | None, as_json: bool, **shared: Any) -> None:
    """Score a pipeline's entities against GOLD: CoNLL's columns, or JSON Lines with spans.

    \b
    Example:
      prep eval test.conll -p ner --labels PER,ORG,LOC
    """
    import json
    from contextlib import nullcontext

    from prep_cli.cli.request import open_job
    from prep_cli.job.outputs import Outputs

    labelling = options.take(shared, *options.LABELLING)
    job, console = open_job([gold], shared, outputs=Outputs(others=[mistakes]), find="as typed")
    console.prepare()
    from prep_cli.training.evaluation import evaluate_pipeline
    from prep_cli.training.gold import Labelling

    with job.writing(mistakes, originals=True) if mistakes else nullcontext() as write:
        scores = evaluate_pipeline(job.opener, Labelling(**labelling))
        if write:
            lines = (f"{json.dumps(mistake_json(mistake))}\n" for mistake in scores.mistakes)
            write("".join(lines).encode())
    if as_json:
        report_json(eval_json(scores))
    else:
        _print(scores)
    if extra := [label for label, score in scores.labels.items() if not score.gold]:
        console.note(f"the gold has no {', '.join(extra)}: see --labels and --label-map")


def _print(scores: "Scores") -> None:
    width = max(map(len, ["overall", *scores.labels]))
    report(f"{'label':{width}} precision  recall      F1     gold    found")
    for label, score in [*scores.labels.items(), ("overall", scores)]:
        shares = f"{score.precision:9.1f} {score.recall:7.1f} {score.f1:7.1f}"
        report(f"{label:{width}} {shares} {score.gold:8,} {score.found:8,}")
    report(f"leak: {scores.leak:.1f}% of the gold's letters and digits stay readable")
    lines = counted(scores.lines, "line")
    report(f"{lines}, at {scores.lines_per_second:,.0f} a second with loading")
