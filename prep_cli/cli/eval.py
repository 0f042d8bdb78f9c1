"""`prep eval`."""

from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.reports import eval_json, mistake_json
from prep_cli.cli.terminal import counted, report

if TYPE_CHECKING:
    from prep_cli.training.scoring import Scores


@click.command("eval")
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
    from contextlib import ExitStack

    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources

    labelling = options.take(shared, *options.LABELLING)
    request = open_sources([gold], shared, several=False, outputs=[mistakes])
    request.console.prepare()
    from prep_cli.training.evaluation import evaluate_pipeline
    from prep_cli.training.gold import Labelling

    out.refuse_overwriting(mistakes, [gold])
    with ExitStack() as stack:
        write = (
            stack.enter_context(out.opened(mistakes, request.sources, originals=True))
            if mistakes
            else None
        )
        scores = evaluate_pipeline(request.sources[0], Labelling(**labelling))
        if write:
            write(
                "".join(f"{json.dumps(mistake_json(each))}\n" for each in scores.mistakes).encode()
            )
    if as_json:
        report(json.dumps(eval_json(scores)))
    else:
        _print(scores)
    if extra := [label for label, own in scores.labels.items() if not own.gold]:
        request.console.note(f"the gold has no {', '.join(extra)}: see --labels and --label-map")


def _print(scores: "Scores") -> None:
    width = max(map(len, ["overall", *scores.labels]))
    report(f"{'label':{width}} precision  recall      F1     gold    found")
    for label, own in [*scores.labels.items(), ("overall", scores)]:
        shares = f"{own.precision:9.1f} {own.recall:7.1f} {own.f1:7.1f}"
        report(f"{label:{width}} {shares} {own.gold:8,} {own.found:8,}")
    report(
        f"{counted(scores.lines, 'line')}, at {scores.lines_per_second:,.0f} a second with loading"
    )
