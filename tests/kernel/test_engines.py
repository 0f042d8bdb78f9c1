"""prep with the kernel and without it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import prep, run, sentences, texts, write, write_lines

from prep_cli.building import notes
from preprocessors import kernel

pytestmark = pytest.mark.usefixtures("folder")


def test_the_engine_is_named(engine):
    write("c.txt", "pay 5\n")
    assert run("c.txt")["engine"] == engine
    assert json.loads(prep("doctor", "--json").stdout)["engine"] == engine


@pytest.mark.parametrize("store", ["text", "spans"])
@pytest.mark.parametrize("order", [("kernel", "numpy"), ("numpy", "kernel")])
def test_each_engine_reuses_the_work_of_the_other(order, store, with_kernel, monkeypatch):
    lines = [*sentences(3000), "<NUMBER_1> is declined, with 5", *sentences(3000, seed=1)]
    write_lines("c.txt", lines)
    monkeypatch.setenv("PREP_ENGINE", order[0])
    assert run("c.txt", "--store", store)["processed"] == len(lines)
    monkeypatch.setenv("PREP_ENGINE", order[1])
    assert not run("c.txt")["rebuilt"]
    write_lines("c.txt", [*lines, "one more for 5"])
    assert run("c.txt")["processed"] == 1
    assert texts("c.txt", "--cached") == texts("c.txt", "--no-cache")


@pytest.mark.parametrize(
    "commands",
    [
        [["run", "c.txt", "-p", "rules", "-p", "pii", "--store", "spans"]],
        [["run", "c.txt"], ["stream", "c.txt", "--cached", "--to", "jsonl"]],
    ],
)
def test_the_kernel_needs_no_numpy(commands, with_kernel):
    write_lines("c.txt", sentences(50_000))
    for command in commands:
        traced = [sys.executable, "-X", "importtime", "-m", "prep_cli", *command]
        imports = subprocess.run(traced, capture_output=True, check=True).stderr
        assert b"preprocessors.kernel" in imports
        assert b"numpy" not in imports


@pytest.mark.parametrize(("size", "chosen", "count"), [(10, "", 1), (999, "", 0), (10, "numpy", 0)])
def test_a_large_run_says_once_how_to_get_the_kernel(size, chosen, count, monkeypatch):
    monkeypatch.setattr(kernel, "_load", lambda: None)
    monkeypatch.setattr(notes, "LARGE_RUN_BYTES", size)
    monkeypatch.setenv("PREP_ENGINE", chosen)
    for name in "abc":
        write(f"d/{name}.txt", "pay 5 now\n")
    assert prep("run", "d", "-j", "1").stderr.count("-m preprocessors.kernel.build") == count


def test_a_library_of_other_source_code_is_never_loaded(monkeypatch):
    monkeypatch.setattr(kernel, "FOLDER", ".")
    write("a.c", "int a;")
    before = kernel.library_path()
    write("a.c", "int b;")
    assert kernel.library_path() != before


def test_compiling_without_a_compiler_says_what_to_do(monkeypatch):
    before = sorted(Path(kernel.FOLDER).glob("kernel-*"))
    monkeypatch.setenv("CC", "no-such-compiler")
    command = [sys.executable, "-m", "preprocessors.kernel.build"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "Install gcc or clang" in result.stderr) == (1, True)
    assert sorted(Path(kernel.FOLDER).glob("kernel-*")) == before
