"""The layout of `--help`: the common options first, and the others under headings."""

import click

_COMMON = "--preprocessor --field --output --output-dir --aligned"
_GROUPS = {
    "Masking": "--placeholder --key-file",
    "Choosing records": "--split --valid-fraction --test-fraction --split-by --skip-empty "
    "--max-length --skip-mismatched",
    "Ordering records": "--shuffle --seed --window --epochs --shard --in-memory",
    "Reading sources": "--encoding --errors --from --delimiter --max-line-bytes",
    "Side files": "--cache-dir --side-file --store --format",
    "Running": "--quiet --verbose --jobs --device --scheduler --shared-storage --config --help",
}
"""A command has a heading if it has the first option of that group."""


class Command(click.Command):
    """A command whose help has its options in groups."""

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
