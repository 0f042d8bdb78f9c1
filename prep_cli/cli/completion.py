"""What the shell offers for a preprocessor's name. click does the commands, options and files."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def names(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from prep_cli.stages.registry import BUILT_INS, installed

    return [name for name in (*BUILT_INS, *installed()) if name.startswith(typed)]


def specs(
    context: click.Context, parameter: click.Parameter, typed: str
) -> "list[str] | list[CompletionItem]":
    """What begins no name may begin a plugin's file."""
    return names(context, parameter, typed) or click.Path().shell_complete(
        context, parameter, typed
    )
