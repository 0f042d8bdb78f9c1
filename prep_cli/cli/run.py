"""`prep run`."""

from contextlib import ExitStack, closing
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
    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources
    from prep_cli.cli.run_report import RunReport
    from prep_cli.output.depfile import depfile_text
    from prep_cli.output.files import check_writable, own_files, refuse_overwriting
    from prep_cli.output.folder import OutputFolder, run_and_save
    from prep_cli.output.records import RecordOutput
    from prep_cli.sources.files import is_stream
    from prep_cli.system.urls import is_url

    if as_json and "-" in (output, depfile, dropped):
        raise UsageError("--json needs stdout for itself", "Write the rest to a file.")
    shared |= {"needs_ids": to == "ids", "use_defaults": True}
    selection = options.take(shared, "skip_mismatched")
    request = open_sources(sources, shared, find=False, outputs=[output, depfile, dropped])
    count, inputs = len(request.sources), own_files(request.sources)
    outputs = [output] if output and not is_stream(output) else []
    request.check_skipping(selection)
    if depfile and any(map(is_url, [*inputs, *outputs, request.output_dir or ""])):
        raise UsageError("--depfile cannot name URLs, as Make does not see them", "Leave it out.")
    refuse_overwriting(output, inputs)
    refuse_overwriting(depfile, [*inputs, *outputs])
    refuse_overwriting(dropped, [*inputs, *outputs, *filter(None, [depfile])])
    for cached in request.sources:
        if request.aligned or count == 1:  # Of many shards, each fails on its own.
            cached.source.check_readable()
        if not (output or request.output_dir):
            cached.require_file()
    records = folder = None
    if output:
        records = RecordOutput(request, output, to, selection, names=request.given_names)
        check_writable(output)
    elif request.output_dir:
        folder = OutputFolder(request.output_dir, request, request.given_names, to, selection, {})
    check_writable(dropped)
    runs, written, report = {}, list[bool](), RunReport(request.console, count, as_json=as_json)

    with ExitStack() as stack:
        write_rules = stack.enter_context(out.opened(depfile, request.sources)) if depfile else None
        for cached, failure, saved in stack.enter_context(
            closing(run_and_save(request, folder, force))
        ):
            written += saved
            if failure:
                report.add_failure(cached.path, failure)
            elif cached.summary and (side_file := cached.summary.side_file):
                targets = folder.paths(cached.path) if folder else outputs
                runs[*targets, side_file] = cached.inputs | dict.fromkeys(request.config_files)
                report.add(cached.summary)
        if folder:
            out.report_folder(folder, written, request)
        report.finish()
        if dropped:
            out.write_dropped(dropped, request)
        if records:  # This regenerates if another prep has replaced a side file since.
            out.write_records(records, request, force=force)
        for cached in request.sources:
            if cached.source.is_stream and cached.summary:
                report.add(cached.summary)
        if write_rules:
            write_rules(depfile_text(runs))
