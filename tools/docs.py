"""Write the parts of the manual that come from prep's own output. `make docs` runs this."""

import html
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from prep_cli.cli.main import cli
from prep_cli.stages.registry import BUILT_INS

ROOT = Path(__file__).resolve().parents[1]

INTRODUCTION = """\
# Commands and preprocessors

This page has what `prep COMMAND --help` and `prep list NAME` print. `make docs` writes it.
"""

COLOURS = {
    "2": "#8b949e",
    "31": "#ff7b72",
    "32": "#7ee787",
    "33": "#e3b341",
    "34": "#79c0ff",
    "35": "#d2a8ff",
    "36": "#56d4dd",
}
"""The picture's colour for each of the terminal's codes that `prep show` uses."""


def output(*arguments: str) -> str:
    result = CliRunner().invoke(cli, arguments, prog_name="prep", terminal_width=100)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def reference() -> str:
    """Return the reference, in which a group of options that commands share stands only once."""
    parts = [INTRODUCTION, f"## Commands\n\n```text\n{output('--help')}\n```\n"]
    first_use: dict[str, str] = {}
    for name in cli.commands:
        own, shared = [], []
        for paragraph in output(name, "--help").split("\n\n"):
            is_group = re.match(r"[A-Z][a-z ]+:\n", paragraph)
            first = first_use.setdefault(paragraph, name) if is_group else name
            if first == name:
                own.append(paragraph)
            else:
                title = paragraph.partition(":")[0]
                shared.append(f"{title}:\n  The same options as for `prep {first}`.")
        text = "\n\n".join([*own, *shared])
        parts.append(f"### `prep {name}`\n\n```text\n{text}\n```\n")
    parts.append("## Preprocessors\n")
    parts += (f"### `{name}`\n\n```text\n{output('list', name)}\n```\n" for name in BUILT_INS)
    return "\n".join(parts)


def picture() -> str:
    """Return `prep show` on the sample as an SVG, with the colours that a terminal gets."""
    command = [sys.executable, "-m", "prep_cli", "show", "-", "--limit", "6", "--no-config", "-q"]
    sample = (ROOT / "sample_data" / "corpus.txt").read_bytes()
    screen, terminal = pty.openpty()
    environment = os.environ | {"NO_COLOR": ""}
    subprocess.run(command, input=sample, stdout=terminal, env=environment, check=True)
    os.close(terminal)
    with open(screen, "rb") as file:
        shown = [file.readline().decode().rstrip() for _ in range(6)]
    lines = ["$ prep show corpus.txt --limit 6", *map(html.escape, shown)]
    rows = "".join(
        f'<text x="16" y="{28 + 22 * number}" xml:space="preserve">{line}</text>\n'
        for number, line in enumerate(lines)
    )
    rows = re.sub(
        r"\x1b\[(\d+)m(.*?)\x1b\[0m",
        lambda match: f'<tspan fill="{COLOURS[match[1]]}">{match[2]}</tspan>',
        rows,
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {24 + 22 * len(lines)}" '
        'font-family="monospace" font-size="14" fill="#e6edf3">\n'
        f'<rect width="100%" height="100%" rx="6" fill="#0d1117"/>\n{rows}</svg>\n'
    )


GENERATED = {"reference.md": reference, "show.svg": picture}

if __name__ == "__main__":
    for name, generate in GENERATED.items():
        (ROOT / "docs" / name).write_text(generate(), encoding="utf-8")
