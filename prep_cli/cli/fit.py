"""`prep fit`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.reports import fit_json
from prep_cli.cli.terminal import report_json
from preprocessors.errors import counted


@click.command(cls=Command)
@options.sources
@click.option("--keep-state", is_flag=True, help="Add to the saved state. Ids that it has stay.")
@options.split_options
@options.aligned
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each state file.")
@options.cluster_options
@options.shared_options
def fit(sources: tuple[str, ...], keep_state: bool, as_json: bool, **shared: Any) -> None:
    """Learn the state of each stateful preprocessor from all the sources.

    \b
    Example:
      prep fit corpus.txt -p rules -p 'vocab state=vocab.json size=30000'
    """
    from prep_cli.cli.request import open_job
    from prep_cli.stages.settings import Policy

    split = options.take(shared, *options.SPLIT)
    job, console = open_job(sources, shared, Policy(on_cluster=True), find="named")
    console.prepare()
    from prep_cli.dataset.selection import Split
    from prep_cli.training.fitting import fit

    for done in fit(job.opener, Split(**split), keep_state=keep_state):
        work = f"fitted on {counted(done.lines, 'line')} in {done.seconds:.2f} s -> {done.state}"
        details = "; ".join(filter(None, [done.description, work]))
        console.note(f"{done.preprocessor}: {details}")
        if as_json:
            report_json(fit_json(done))
