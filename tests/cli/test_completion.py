"""Tab, in the shells themselves."""

import os
import shlex
import shutil
import subprocess

import pytest
from harness import PREP, write

SCRIPTS = {
    "bash": """
        eval "$(_PREP_COMPLETE=bash_source prep)"
        compopt() { echo FILES; }
        read -a COMP_WORDS <<< "$TYPED"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _prep_completion prep
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "fish": """
        _PREP_COMPLETE=fish_source prep | source
        complete -C "$TYPED" | cut -f1 | sed s/^mine.py/FILES/
    """,
}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("prep st", ["stats", "status", "stream"]),
        ("prep run --sch", ["--scheduler"]),
        ("prep stream --to j", ["jsonl"]),
        ("prep run -p r", ["regex", "rules"]),
        ("prep list g", ["gazetteer"]),
        ("prep run -p mi", ["FILES"]),
        ("prep run mi", ["FILES"]),
    ],
)
@pytest.mark.parametrize("shell", SCRIPTS)
def test_completion(shell, typed, offered, folder, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"there is no {shell}")
    write("mine.py", "")
    write("bin/prep", f'#!/bin/sh\nexec {shlex.join(PREP)} "$@"\n')
    os.chmod("bin/prep", 0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("TYPED", typed)
    output = subprocess.check_output([shell, "-c", SCRIPTS[shell]], text=True)
    assert sorted(output.split()) == offered
