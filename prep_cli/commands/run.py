"""`prep run`."""

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from prep_cli.commands import options
from prep_cli.commands.terminal import report
from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from prep_cli.cache.freshness import Verdict
    from prep_cli.runner.observer import Summary


@click.command()
@options.sources
@click.option("--force", is_flag=True, help="Start from nothing.")
@options.output_options
@click.option(
    "--depfile",
    type=options.FILE,
    metavar="FILE",
    help="Write Make rules that name the code and data files used.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON summary of each source.")
@options.shared_options
def run(
    sources: tuple[str, ...],
    force: bool,
    output: str | None,
    to: str,
    skip_mismatched: bool,
    depfile: str | None,
    as_json: bool,
    **shared: Any,
) -> None:
    """Bring each source's side file up to date.

    \b
    Example:
      prep run corpus.txt -p 'rules labels=URL,EMAIL' -o masked.txt
    """
    import json

    from prep_cli.commands import output as out
    from prep_cli.commands.depfile import depfile_text
    from prep_cli.commands.sources import open_sources
    from prep_cli.source.files import check_readable, is_stream

    if as_json and "-" in (output, depfile):
        raise UsageError("--json needs stdout for itself", "Write the rest to a file.")
    shared["needs_ids"] = to == "ids"
    request = open_sources(sources, shared, find=False)
    cached = request.sources
    outputs = [output] if output and not is_stream(output) else []
    reading = {"skip_mismatched": skip_mismatched}
    request.check_skipping(reading)
    out.refuse_overwriting(output, out.own_files(cached))
    out.refuse_overwriting(depfile, [*out.own_files(cached), *outputs])
    for each in cached:
        check_readable(each.source)
    runs = {}

    def done(summary: "Summary", verdict: "Verdict | None" = None) -> None:
        if verdict:
            runs[verdict.place.path] = verdict.inputs | dict.fromkeys(request.config_files)
        request.console.summarise(summary)
        if as_json:
            report(json.dumps(vars(summary)))

    with ExitStack() as stack:
        write = stack.enter_context(out.opened(output, cached)) if output else None
        write_rules = stack.enter_context(out.opened(depfile, cached)) if depfile else None
        if request.aligned:
            from prep_cli.parallel import run_together

            results = run_together(cached, force=force)
            if write:
                out.write_chosen(request, reading, {"cached": True}, write, to)
            for result in results:
                done(*result)
        for each in () if request.aligned else cached:
            if write and is_stream(each.source):
                out.write_records(each.stream, write, to, each, named=len(cached) > 1)
                assert each.summary
                done(each.summary)
                continue
            summary, verdict = each.run(force=force)
            if write and verdict.side:
                blocks = partial(verdict.side.blocks, jobs=each.settings.cores)
                out.write_records(blocks, write, to, each, named=len(cached) > 1)
            done(summary, verdict)
        if write_rules:
            write_rules(depfile_text(outputs, runs))
