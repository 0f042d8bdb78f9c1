"""The manual's examples run, and print what it says."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_reference import PAGE, current_page
from harness import PREP, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in (
                "built-ins",
                "plugins",
                "python",
                "side-file",
                "tagger",
                "training-data",
                "translation",
            )
        ),
    ],
)
def test_examples(name, folder):
    """A Python block that starts with `# FILE` is saved, and any other must run."""
    ignored = shutil.ignore_patterns("*_preprocessed.*", "out")
    shutil.copytree(ROOT / "sample_data", folder / "sample_data", ignore=ignored)
    blocks = re.findall(r"```(console|python)\n(.*?)```", (ROOT / name).read_text("utf-8"), re.S)
    assert blocks
    for kind, body in blocks:
        if kind == "console":
            for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", body, re.M):
                assert without_times(shell(command)) == without_times(expected), command
        elif saved := re.match(r"# (\w+\.py)\n", body):
            Path(saved[1]).write_text(body, encoding="utf-8")
        else:
            if "import torch" in body:
                pytest.importorskip("torch")
            subprocess.run([sys.executable, "-c", body], check=True)


def shell(command):
    script = f'set -o pipefail; prep() {{ {shlex.join(PREP)} "$@"; }}; {{ {command}; }} 2>&1'
    return subprocess.check_output(["bash", "-c", script], encoding="utf-8")


def without_times(text):
    return re.sub(r"in [\d.]+ s", "", text)
