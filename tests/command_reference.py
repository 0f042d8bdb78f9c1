"""The reference in docs/commands.md, made from `--help`. Run this file to rewrite it."""

from pathlib import Path

from click.testing import CliRunner

from prep_cli.cli.main import cli

PAGE = Path(__file__).resolve().parents[1] / "docs" / "commands.md"
MARK = "<!-- `make docs` writes the rest of this page. -->\n"


def current_page():
    page = PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK
    for name in cli.commands:
        text = (
            CliRunner().invoke(cli, [name, "--help"], prog_name="prep", terminal_width=100).stdout
        )
        page += f"\n### `prep {name}`\n\n```text\n{text}```\n"
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
