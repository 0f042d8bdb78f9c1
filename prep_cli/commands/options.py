"""The options that commands share. `--help` imports this, so it imports only click."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


class _File(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":  # As from a variable that is not set.
            self.fail("the name is empty", param, ctx)
        return value


FILE = _File()


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


sources = click.argument("sources", nargs=-1, metavar="[SOURCE]...", type=FILE)

side_file_options = _together(
    click.option(
        "--format",
        type=click.Choice(["msgpack", "pickle"]),
        help="The side file's format. Default: the existing one's, else msgpack.",
    ),
    click.option(
        "--side-file",
        type=FILE,
        metavar="FILE",
        help="Use this side file, not the one beside the source.",
    ),
    click.option(
        "--config", type=FILE, metavar="FILE", help="Take settings from here, not from ./prep.toml."
    ),
)

verbosity_options = _together(
    click.option("-q", "--quiet", is_flag=True, help="Print only errors on stderr."),
    click.option("-v", "--verbose", is_flag=True, help="Say why something is rebuilt."),
)

shared_options = _together(
    click.option(
        "-p",
        "--preprocessor",
        "preprocessors",
        multiple=True,
        metavar="SPEC",
        help="A name, file.py:Object or module:Object, then option=value words. Repeatable. "
        "Default: rules.",
    ),
    click.option(
        "--placeholder",
        metavar="TEMPLATE",
        help="What replaces an entity, or none. Default: <{label}_{n}>.",
    ),
    side_file_options,
    click.option("--encoding", metavar="NAME", help="Of a source with no BOM. Default: UTF-8."),
    click.option(
        "--errors",
        type=click.Choice(["strict", "replace"]),
        help="Stop at a byte that does not decode (the default), or put U+FFFD.",
    ),
    click.option(
        "--max-line-bytes",
        type=click.IntRange(min=1),
        metavar="N",
        help="Refuse longer lines. Default: 16 MiB.",
    ),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(min=1),
        metavar="N",
        help="How many cores to use. Default: all.",
    ),
    click.option(
        "--device",
        type=click.Choice(["auto", "cpu", "gpu"]),
        help="auto, the default, uses a GPU for the preprocessors that gain from it.",
    ),
    verbosity_options,
)

output = click.option(
    "-o", "--output", type=FILE, metavar="FILE", help="Write to this file, once all is done."
)

aligned = click.option(
    "--aligned",
    is_flag=True,
    help="The sources are translations, line by line: number them all as the first.",
)

output_options = _together(
    output,
    click.option(
        "--to",
        type=click.Choice(["text", "jsonl"]),
        default="text",
        help="Masked lines (the default), or whole records.",
    ),
    aligned,
    click.option(
        "--skip-mismatched",
        is_flag=True,
        help="Leave out the aligned lines whose placeholders differ.",
    ),
)
