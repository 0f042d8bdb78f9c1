"""The options that commands share, and their layout in `--help`, which imports only click."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from preprocessors.errors import UsageError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


_COMMON = "--preprocessor --field --skip-field --output --output-dir --aligned"
_GROUPS = {
    "Masking": "--placeholder --key-file",
    "Choosing records": "--split --valid-fraction --test-fraction --split-by --skip-empty "
    "--max-length --skip-mismatched",
    "Ordering records": "--shuffle --seed --window --epochs --shard --in-memory",
    "Reading sources": "--encoding --errors --from --delimiter --max-line-bytes",
    "Side files": "--cache-dir --side-file --store --format",
    "Running": "--quiet --verbose --jobs --device --scheduler --shared-storage --config "
    "--no-config --help",
}
"""A command has a heading if it has the first option of that group."""


class Command(click.Command):
    """A command whose help has its options in groups."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = (self.name, *args)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (param for param in self.get_params(ctx) if isinstance(param, click.Option))
        records = ((option, option.get_help_record(ctx)) for option in options)
        rows = {max(option.opts, key=len): row for option, row in records if row}

        def take(names: str) -> list[tuple[str, str]]:
            return [rows.pop(name) for name in names.split() if name in rows]

        common = take(_COMMON)
        groups = {
            title: take(names) for title, names in _GROUPS.items() if names.split()[0] in rows
        }
        for title, group in {"Options": [*common, *rows.values()], **groups}.items():
            if group:
                with formatter.section(title):
                    formatter.write_dl(group)


class Commands(click.Group):
    """A group whose help has its commands in the order of use, each with its whole summary."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(n, c.get_short_help_str(200)) for n, c in self.commands.items()])


def complete_name(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from prep_cli.stages.registry import BUILT_INS, installed

    return [name for name in (*BUILT_INS, *installed()) if name.startswith(typed)]


def _complete_spec(
    context: click.Context, parameter: click.Parameter, typed: str
) -> "list[str] | list[CompletionItem]":
    """Complete a preprocessor's name, or else the path of a plugin's file."""
    names = complete_name(context, parameter, typed)
    return names or click.Path().shell_complete(context, parameter, typed)


Function = TypeVar("Function", bound=Callable[..., Any])


class _File(click.Path):
    """A path or a URL, which may be anything but empty."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from prep_cli.system.storage import normalize

        if not (name := normalize(value)):  # As from a variable that is not set.
            self.fail("the name is empty", param, ctx)
        return name


FILE = _File()


def written_file(*names: str, help: str, required: bool = False) -> Callable[[Function], Function]:
    """Return an option for a file to write, which refuses to be given twice."""

    def only(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> str | None:
        if len(set(paths)) > 1:
            raise click.BadParameter(f"it is given twice, as {paths[0]} and as {paths[-1]}")
        return paths[0] if paths else None

    return click.option(
        *names,
        type=FILE,
        metavar="FILE",
        multiple=True,
        callback=only,
        help=help,
        required=required,
    )


def number(name: str, help: str, least: int = 1) -> Callable[[Function], Function]:
    return click.option(name, type=click.IntRange(min=least), metavar="N", help=help)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(command: Function) -> Function:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


sources = click.argument("sources", nargs=-1, metavar="[SOURCE]...", type=FILE)

_config = _together(
    click.option(
        "--config", type=FILE, metavar="FILE", help="Take settings from here, not from ./prep.toml."
    ),
    click.option("--no-config", is_flag=True, help="Ignore ./prep.toml."),
)

side_file_options = _together(
    click.option(
        "--format",
        type=click.Choice(["msgpack", "pickle"]),
        help="The side file's format. Default: the existing one's, else msgpack.",
    ),
    click.option(
        "--cache-dir",
        type=FILE,
        metavar="DIR",
        help="Keep side files here, not beside the sources.",
    ),
    written_file("--side-file", help="Use this side file, not the one beside the source."),
    _config,
)

verbosity_options = _together(
    click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors on stderr."),
    click.option("-v", "--verbose", is_flag=True, help="Say why something is rebuilt."),
)

_preprocessors = click.option(
    "-p",
    "--preprocessor",
    "preprocessors",
    multiple=True,
    metavar="SPEC",
    shell_complete=_complete_spec,
    help="A name, file.py:Object or module:Object, then option=value words. Repeatable, and "
    "added to prep.toml's. Default: the pipeline of the last run, else rules.",
)

_running_options = _together(
    click.option("--encoding", metavar="NAME", help="Of a source with no BOM. Default: UTF-8."),
    click.option(
        "--errors",
        type=click.Choice(["strict", "replace"]),
        help="Stop at a byte that does not decode (the default), or put U+FFFD.",
    ),
    number("--max-line-bytes", "Refuse longer lines. Default: 16 MiB."),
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

pipeline_options = _together(_preprocessors, _config, _running_options)
"""For a command that uses no side file."""

_table_options = _together(
    click.option(
        "--field",
        "fields",
        multiple=True,
        metavar="PATH",
        help="Process only this column or JSON key of a table: messages.content for a nested one, "
        "through any lists, or a number from 1 if there is no header. Repeatable. "
        "Default: every string.",
    ),
    click.option(
        "--skip-field",
        "skip_fields",
        multiple=True,
        metavar="PATH",
        help="Leave this one as it is. Repeatable.",
    ),
    click.option(
        "--from",
        "source_format",
        type=click.Choice(["jsonl", "json", "csv", "tsv", "parquet", "documents", "lines"]),
        help="The format. documents makes each file one record. Default: by suffix, else lines.",
    ),
    click.option("--delimiter", metavar="CHAR", help="Of CSV. Default: detected among , ; tab |"),
)

shared_options = _together(
    _preprocessors,
    _table_options,
    click.option(
        "--placeholder",
        metavar="TEMPLATE",
        help="What replaces an entity, or none. {hash} and fake give pseudonyms. "
        "Default: <{label}_{n}>.",
    ),
    click.option(
        "--key-file", type=FILE, metavar="FILE", help="The key of pseudonyms. Default: $PREP_KEY."
    ),
    click.option(
        "--store",
        type=click.Choice(["text", "masked", "spans"]),
        help="What the side file keeps: all, no masked value, or no text. Default: masked with "
        "pii, names, field or pseudonyms, else text; and never more than it kept before.",
    ),
    side_file_options,
    _running_options,
)

output = written_file(
    "-o", "--output", help="Write to this file, once all is done. .gz, .bz2, .xz and .zst compress."
)

aligned = click.option(
    "--aligned",
    is_flag=True,
    help="The sources, or several fields, are translations: number them all as the first.",
)

no_cache = click.option("--no-cache", is_flag=True, help="Neither read nor write a side file.")

cluster_options = _together(
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Send the work to a Dask cluster, as at tcp://host:8786. Needs the extra [dask].",
    ),
    click.option(
        "--shared-storage",
        is_flag=True,
        help="Let that cluster's workers read and write the files themselves.",
    ),
)

skip_mismatched = click.option(
    "--skip-mismatched", is_flag=True, help="Leave out the aligned lines whose placeholders differ."
)

destination_options = _together(
    output,
    click.option(
        "--output-dir",
        type=FILE,
        metavar="DIR",
        help="Write a file here for each source, with its name and compression.",
    ),
    click.option(
        "--prune", is_flag=True, help="Delete prep's outputs there that no source accounts for."
    ),
)

output_options = _together(
    destination_options,
    click.option(
        "--to",
        type=click.Choice(["text", "rows", "jsonl", "ids"]),
        help="Masked lines (the default), a table's rows (its default; -o converts "
        "by its suffix), whole records with their originals, or an encoder's ids.",
    ),
    written_file("--dropped", help="List the records that filters drop, and why, as JSON Lines."),
    aligned,
    skip_mismatched,
)


def valid_fraction(help: str) -> Callable[[Function], Function]:
    return click.option("--valid-fraction", type=click.FloatRange(0, 1), metavar="F", help=help)


split_options = _together(
    click.option(
        "--split", type=click.Choice(["train", "valid", "test"]), help="Take only this part."
    ),
    valid_fraction("The share of lines for validation. Default: as last given, else 0.01."),
    click.option(
        "--test-fraction",
        type=click.FloatRange(0, 1),
        metavar="F",
        help="The share for testing, taken from train. Default: as last given, else none.",
    ),
    click.option(
        "--split-by",
        type=click.Choice(["hash", "position"]),
        help="Hold out lines chosen by their text (the default), or the last ones.",
    ),
)

selection_options = _together(
    click.option("--skip-empty", is_flag=True, help="Leave out blank lines."),
    number("--max-length", "Leave out lines of more ids, or without an encoder, of more words."),
    split_options,
)

shuffle_options = _together(
    click.option("--shuffle", is_flag=True, help="Give the lines in a random order."),
    number("--seed", "The same seed gives the same order. Default: 0.", least=0),
    number("--window", "Shuffle about this many MB of text at a time. Default: 32."),
)

order_options = _together(
    shuffle_options,
    click.option("--epochs", metavar="N", help="Go through the lines N times; inf never ends."),
    number("--limit", "Stop after this many records.", least=0),
    click.option(
        "--shard", metavar="I/N", help="Take every N-th record, from number I (0 to N-1)."
    ),
)


class Pairs(click.ParamType):  # type: ignore[type-arg]  # Not generic in click 8.2.
    """A parameter of the form NAME=VALUE, or several such with commas between them."""

    name = "pairs"

    def __init__(self, convert: Callable[[str], Any]) -> None:
        self._convert_value = convert

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            pairs = [pair.split("=") for pair in value.split(",")]
            return {name.strip(): self._convert_value(word.strip()) for name, word in pairs}
        except ValueError:
            self.fail(f"{value!r} is not of the form {param and param.metavar}", param, ctx)


def joined(_: click.Context, __: click.Parameter, given: tuple[dict[str, Any], ...]) -> Any:
    return {name: value for pairs in given for name, value in pairs.items()} or None


labelling_options = _together(
    click.option("--labels", metavar="A,B", help="Only these labels count, after renaming."),
    click.option(
        "--label-map",
        type=Pairs(str),
        multiple=True,
        callback=joined,
        metavar="OLD=NEW",
        help="Rename a label, in the gold and in what is found; O drops it. Repeatable.",
    ),
    number("--tag-column", "CoNLL's column of tags, from 1. Default: detected.", least=2),
)


def take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove these options, and return those of them that were given."""
    values = {name: options.pop(name) for name in names}
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }


SPLIT = "split", "valid_fraction", "test_fraction", "split_by"
SELECTION = *SPLIT, "skip_empty", "max_length", "skip_mismatched"
LABELLING = "labels", "label_map", "tag_column"
_ORDER = "shuffle", "seed", "epochs", "limit", "shard", "window"


def take_reading(options: dict[str, Any], endless: bool) -> dict[str, Any]:
    """Remove the options that select and order records, and return them as a `Reading`'s."""
    reading = take(options, *SELECTION, *_ORDER)
    if (epochs := reading.get("epochs")) is not None:
        if not re.fullmatch("[0-9]*[1-9][0-9]*|inf", epochs):
            raise UsageError(f"--epochs {epochs} is not valid", "Give 1 or more, or inf.")
        reading["epochs"] = None if epochs == "inf" else int(epochs)
        if epochs == "inf" and "limit" not in reading and not endless:
            raise UsageError("endless epochs would never finish the output", "Add --limit.")
    if (shard := reading.get("shard")) is not None:
        if not re.fullmatch("[0-9]+/[0-9]+", shard):
            raise UsageError(f"--shard {shard} is not valid", "Write it as in 0/4.")
        reading["shard"] = tuple(map(int, shard.split("/")))
    return reading
