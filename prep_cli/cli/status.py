"""`prep status`."""

from typing import Any

import click

from prep_cli.cli import options
from prep_cli.cli.help import Command
from prep_cli.cli.terminal import report, report_json
from preprocessors.errors import NotCachedError, counted


@click.command(cls=Command)
@options.sources
@click.option("--verify", is_flag=True, help="Read every byte, even of large, untouched files.")
@click.option("--check", is_flag=True, help="Exit 3 unless every side file is fresh.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each source.")
@options.aligned
@options.shared_options
def status(
    sources: tuple[str, ...], verify: bool, check: bool, as_json: bool, **shared: Any
) -> None:
    """Say whether each side file is fresh, stale, missing or damaged, and why.

    \b
    Example:
      prep status corpus.txt --verify
    """
    from prep_cli.build.errors import not_fresh
    from prep_cli.build.opening import check_source
    from prep_cli.cli.request import open_job
    from prep_cli.stages.settings import Policy

    job, _ = open_job(sources, shared, Policy(verify=verify, reads=False))
    all_fresh = True
    for source in job.sources:
        found = check_source(source, job.policy)
        manifest = found.side_file and found.side_file.manifest
        all_fresh &= manifest is not None
        if as_json:
            fields = {
                "source": source.path,
                "side_file": found.location.path,
                "status": found.state,
                "reasons": found.reasons,
                "preprocessors": found.header and found.header.config.preprocessors,
                "fields": (table := found.header and found.header.config.table) and table.fields,
                "lines": manifest and manifest.lines,
                "entities": manifest and manifest.totals.entities,
            }
            report_json(fields)
        elif manifest:
            lines = counted(manifest.lines, "row" if manifest.header.config.table else "line")
            entities = counted(manifest.totals.entities, "entity", "entities")
            names = ", ".join(fingerprint.name for fingerprint in manifest.active)
            contents = f"{lines}, {entities}, by {names}"
            report(f"{source.path}: fresh\n  {found.location.path}: {contents}")
        else:
            report(f"{source.path}: {found.state}")
            for reason in found.reasons:
                report(f"  {found.location.path}: {reason}")
            report(f"  {not_fresh(source.path, found, source.settings).advice}")
    if check and not all_fresh:
        click.get_current_context().exit(NotCachedError.exit_status)
