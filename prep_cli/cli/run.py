"""`prep run`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from preprocessors.errors import UsageError


@click.command(cls=Command)
@options.sources
@click.option("--force", is_flag=True, help="Start from nothing.")
@options.output_options
@options.written_file("--depfile", help="Write Make rules that name the code and data files used.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON summary of each source.")
@options.cluster_options
@options.shared_options
def run(
    sources: tuple[str, ...],
    force: bool,
    output: str | None,
    to: str | None,
    dropped: str | None,
    depfile: str | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Bring each source's side file up to date.

    A SOURCE may be a folder or a quoted pattern. One that fails does not stop the others.

    \b
    Example:
      prep run corpus.txt -p 'rules labels=URL,EMAIL' -o masked.txt
      prep run 'shards/*.txt' --json
      prep run docs/ --field text --output-dir masked/
    """
    from prep_cli.cli.request import open_job
    from prep_cli.cli.run_report import PrintedReport
    from prep_cli.job.outputs import Outputs
    from prep_cli.stages.settings import Policy

    if as_json and "-" in (output, depfile, dropped):
        raise UsageError("--json needs stdout for itself", "Write the rest to a file.")
    policy = Policy(is_run=True, force=force, on_cluster=True)
    outputs = Outputs(output, shared.pop("output_dir"), to, depfile, dropped)
    reading = options.take(shared, "skip_mismatched")
    job, console = open_job(sources, shared, policy, outputs, reading, find="named")
    job.run(PrintedReport(job, console, as_json=as_json))
