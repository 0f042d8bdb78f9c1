"""`prep list`."""

import os
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import click

from prep_cli.cli import options
from prep_cli.cli.terminal import report, report_json
from preprocessors.errors import PrepError, install_advice

if TYPE_CHECKING:
    from prep_cli.stages.registry import Description


@click.command("list")
@click.argument("name", required=False, shell_complete=options.complete_name)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each.")
def list_preprocessors(name: str | None, as_json: bool) -> None:
    """Show the preprocessors and the extras that they need, or the options of the one named.

    \b
    Example:
      prep list rules
    """
    from prep_cli.stages.registry import BUILT_INS, EXTRAS, Description, installed

    names = [name] if name else [*BUILT_INS, *sorted(installed())]
    for listed in names:
        try:
            docstring, defaults, types = _describe(listed)
        except PrepError as error:
            if name:
                raise
            docstring, defaults, types = Description(f"Broken: {error.message}", {}, {})
        extra = EXTRAS.get(listed)
        if as_json:
            fields = {"description": docstring, "options": defaults, "types": types}
            report_json({"name": listed, "extra": extra} | fields)
        elif name:
            needs = f"It needs an extra. {install_advice(extra)}\n\n" if extra else ""
            report(f"{name}: {docstring}\n\n{needs}{'Options:' if defaults else 'No options.'}")
            for option, default in defaults.items():
                shown = f"{option}={'(required)' if default is None else default}"
                report(f"  {shown:28}  {types[option]}")
        else:
            summary = docstring.partition("\n")[0]
            needs = f" Needs [{extra}]." if extra else ""
            report(f"{listed:{max(map(len, names))}}  {summary}{needs}")


def _describe(name: str) -> "Description":
    from prep_cli.stages.registry import BUILT_INS, built_in, describe
    from prep_cli.stages.stage import make_stage

    if name in BUILT_INS:
        return describe(built_in(name))
    from prep_cli.executors.process_pool import ProcessPool, WorkerGroup
    from prep_cli.stages.handle import describe_plugin

    with closing(ProcessPool(1)) as pool:  # Only a worker imports a plugin.
        stage = make_stage(name, os.getcwd())
        return pool.call_in(WorkerGroup(name, name), partial(describe_plugin, stage))
