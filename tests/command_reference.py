"""docs/command-reference.md, made from `--help`. Run this file to rewrite it."""

from pathlib import Path

from click.testing import CliRunner

from prep_cli.cli.main import cli

PAGE = Path(__file__).resolve().parents[1] / "docs" / "command-reference.md"
HEAD = """# Command reference

Every command and option, as `--help` prints them. [The guide](commands.md) explains how they work
together.

<!-- `make docs` writes this page. -->
"""


def current_page():
    page = HEAD
    for name in cli.commands:
        result = CliRunner().invoke(cli, [name, "--help"], prog_name="prep", terminal_width=100)
        page += f"\n## `prep {name}`\n\n```text\n{result.stdout}```\n"
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
