"""The options that commands share, and their layout in `--help`, which imports only click."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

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
        # prep keeps the cores busy itself, and BLAS's idle threads slow numpy's import.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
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


def complete_name(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from prep_cli.stages.registry import BUILT_INS, installed

    return [name for name in (*BUILT_INS, *installed()) if name.startswith(typed)]


def _complete_spec(
    context: click.Context, parameter: click.Parameter, typed: str
) -> "list[str] | list[CompletionItem]":
    """Complete a preprocessor's name, or else the path of a plugin's file."""
    names = complete_name(context, parameter, typed)
    return names or click.Path().shell_complete(context, parameter, typed)


class _File(click.Path):
    """A path or a URL, which may be anything but empty."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from prep_cli.system.storage import normalize

        if not (name := normalize(value)):  # As from a variable that is not set.
            self.fail("the name is empty", param, ctx)
        return name


FILE = _File()


Decorator = Callable[[Any], Any]


def option(names: str, metavar: str | None, help: str, **more: Any) -> Decorator:
    """Return an option. `names` has its flags, and then any other name for its parameter."""
    return click.option(*names.split(), metavar=metavar, help=help, **more)


def flag(names: str, help: str) -> Decorator:
    return option(names, None, help, is_flag=True)


def choice(names: str, choices: list[str], help: str) -> Decorator:
    return option(names, None, help, type=click.Choice(choices))


def number(names: str, help: str, least: int = 1) -> Decorator:
    return option(names, "N", help, type=click.IntRange(min=least))


def fraction(names: str, help: str) -> Decorator:
    return option(names, "F", help, type=click.FloatRange(0, 1))


def written_file(names: str, help: str, **more: Any) -> Decorator:
    """Return an option for a file to write, which refuses to be given twice."""

    def only(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> str | None:
        if len(set(paths)) > 1:
            raise click.BadParameter(f"it is given twice, as {paths[0]} and as {paths[-1]}")
        return paths[0] if paths else None

    return option(names, "FILE", help, type=FILE, multiple=True, callback=only, **more)


def pairs(names: str, metavar: str, convert: Callable[[str], object], help: str) -> Decorator:
    """Return an option for a dict. Its NAME=VALUE may be repeated, or joined by commas."""

    def parse(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> object:
        try:
            words = (pair.split("=") for value in values for pair in value.split(","))
            return {name.strip(): convert(word.strip()) for name, word in words} or None
        except ValueError:
            raise click.BadParameter(f"{','.join(values)!r} is not of the form {metavar}") from None

    return option(names, metavar, help, multiple=True, callback=parse)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


sources = click.argument("sources", nargs=-1, metavar="[SOURCE]...", type=FILE)

basic_options = _together(
    option("--config", "FILE", "Take settings from here, not from ./prep.toml.", type=FILE),
    flag("--no-config", "Ignore ./prep.toml."),
    flag("-q --quiet", "Print only warnings and errors on stderr."),
    flag("-v --verbose", "Say why something is rebuilt."),
)

side_file_options = _together(
    choice(
        "--format",
        ["msgpack", "pickle"],
        "The side file's format. Default: the existing one's, else msgpack.",
    ),
    option("--cache-dir", "DIR", "Keep side files here, not beside the sources.", type=FILE),
    written_file("--side-file", "Use this side file, not the one beside the source."),
)

pipeline_options = _together(
    option(
        "-p --preprocessor preprocessors",
        "SPEC",
        "A name from `prep list`, file.py:Object or module:Object, then option=value words. "
        "Repeat it for each preprocessor: together with prep.toml's, they replace the last run's "
        "pipeline. Default: that pipeline, else rules.",
        multiple=True,
        shell_complete=_complete_spec,
    ),
    option("--encoding", "NAME", "The encoding of a source with no BOM. Default: UTF-8."),
    choice(
        "--errors",
        ["strict", "replace"],
        "Stop at a byte that does not decode (the default), or put U+FFFD.",
    ),
    number("--max-line-bytes", "Refuse longer lines. Default: 16 MiB."),
    number("-j --jobs", "How many cores to use. Default: all."),
    choice(
        "--device",
        ["auto", "cpu", "gpu"],
        "auto, the default, uses a GPU for the preprocessors that gain from it.",
    ),
    basic_options,
)
"""For a command that uses no side file."""

shared_options = _together(
    pipeline_options,
    side_file_options,
    option(
        "--field fields",
        "PATH",
        "Process only this column or JSON key of a table: messages.content for a nested one, "
        "through any lists, or a number from 1 if there is no header. Repeatable. "
        "Default: every string.",
        multiple=True,
    ),
    option(
        "--skip-field skip_fields", "PATH", "Leave this field as it is. Repeatable.", multiple=True
    ),
    choice(
        "--from source_format",
        ["jsonl", "json", "csv", "tsv", "parquet", "documents", "lines"],
        "The format. documents makes each file one record. Default: by suffix, else lines.",
    ),
    option("--delimiter", "CHAR", "CSV's delimiter. Default: detected among , ; tab |"),
    option(
        "--placeholder",
        "TEMPLATE",
        "What replaces an entity, or none. {hash} and fake give pseudonyms. "
        "Default: <{label}_{n}>.",
    ),
    option("--key-file", "FILE", "The key of pseudonyms. Default: $PREP_KEY.", type=FILE),
    choice(
        "--store",
        ["text", "masked", "spans"],
        "What the side file keeps. text: everything. masked: the masked text, but not the values. "
        "spans: only positions. Default: masked with pii, names, field or pseudonyms, else text. "
        "A stricter choice is remembered.",
    ),
)


def source_command(function: Callable[..., None]) -> Command:
    """Make a command that takes sources and the `shared_options`."""
    return click.command(cls=Command)(sources(shared_options(function)))


output = written_file(
    "-o --output", "Write to this file, once all is done. .gz, .bz2, .xz and .zst compress."
)
aligned = flag(
    "--aligned",
    "The sources, or the fields, are translations: give a value the same placeholder in each.",
)
skip_mismatched = flag(
    "--skip-mismatched", "Leave out the aligned lines whose placeholders differ."
)
no_cache = flag("--no-cache", "Neither read nor write a side file.")

cluster_options = _together(
    option(
        "--scheduler",
        "ADDRESS",
        "Send the work to a Dask cluster, as at tcp://host:8786. Needs the extra [dask].",
    ),
    flag("--shared-storage", "Let that cluster's workers read and write the files themselves."),
)

destination_options = _together(
    output,
    option(
        "--output-dir",
        "DIR",
        "Write a file here for each source, with its name and compression.",
        type=FILE,
    ),
    flag("--prune", "Delete prep's files in --output-dir whose source is gone."),
)

output_options = _together(
    destination_options,
    choice(
        "--to",
        ["text", "rows", "jsonl", "ids"],
        "text: masked lines. rows: a table, in the format that the suffix of -o names. jsonl: "
        "whole records, with their originals. ids: an encoder's. Default: rows or text.",
    ),
    written_file("--dropped", "List the records that filters drop, and why, as JSON Lines."),
    aligned,
    skip_mismatched,
)

split_options = _together(
    choice("--split", ["train", "valid", "test"], "Take only this part."),
    fraction(
        "--valid-fraction", "The share of lines for validation. Default: as last given, else 0.01."
    ),
    fraction(
        "--test-fraction",
        "The share for testing, taken from train. Default: as last given, else none.",
    ),
    choice(
        "--split-by",
        ["hash", "position"],
        "Hold out lines chosen by their text (the default), or the last ones.",
    ),
)

selection_options = _together(
    flag("--skip-empty", "Leave out blank lines."),
    number("--max-length", "Leave out lines of more ids, or without an encoder, of more words."),
    split_options,
)

shuffle_options = _together(
    flag("--shuffle", "Give the lines in a random order."),
    number("--seed", "The same seed gives the same order. Default: 0.", least=0),
    number("--window", "Shuffle about this many MB of text at a time. Default: 32."),
)

order_options = _together(
    shuffle_options,
    option("--epochs", "N", "Go through the lines N times; inf never ends."),
    number("--limit", "Stop after this many records.", least=0),
    option("--shard", "I/N", "Take every N-th record, from number I (0 to N-1)."),
)

labelling_options = _together(
    option("--labels", "A,B", "Only these labels count, after renaming."),
    pairs(
        "--label-map",
        "OLD=NEW",
        str,
        "Rename a label, in the gold and in what is found; O drops it. Repeatable.",
    ),
    number("--tag-column", "CoNLL's column of tags, from 1. Default: detected.", least=2),
)


def take(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Remove these options, and return those of them that were given."""
    taken = ((name, options.pop(name, None)) for name in names)
    return {name: value for name, value in taken if value is not False and value not in (None, ())}
