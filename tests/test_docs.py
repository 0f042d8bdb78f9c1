"""The manual's examples run, and print what it says."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from harness import PREP, ROOT, prep, write, write_lines

from prep_cli.cli.main import cli
from prep_cli.stages.config_file import ConfigFile
from preprocessors.helpers.hub import _hub_cache

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATED = runpy.run_path(str(ROOT / "tools" / "docs.py"))["GENERATED"]
HUB_CACHE = str(_hub_cache())

ELSEWHERE = r"(make|pip install|dask) |prep doctor --gpu"
"""`.ci/run` runs the first two, the cluster's fixture the third, and the last needs a GPU."""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        text = (page.parent / (file or page.name)).read_text("utf-8")
        headings = (re.sub(r"[^\w -]", "", h).lower() for h in re.findall(r"^#+ (.*)", text, re.M))
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", GENERATED)
def test_generated_files_have_not_drifted(name):
    assert (ROOT / "docs" / name).read_text("utf-8") == GENERATED[name](), "Run `make docs`."


def test_the_help_has_every_command_and_the_common_ones_first():
    listed = re.findall(r"^  (\w+)  ", prep("--help").stdout, re.M)
    assert listed[:4] == ["run", "stream", "redact", "restore"]
    assert sorted(listed) == sorted(cli.commands)


@pytest.mark.parametrize("name", cli.commands)
def test_the_help_has_each_option_once_and_the_common_ones_first(name):
    listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)", prep(name, "--help").stdout, re.M)
    options = [max(param.opts, key=len) for param in cli.commands[name].params]
    assert sorted(listed) == sorted(["--help", *(o for o in options if o.startswith("--"))])
    assert "--preprocessor" not in listed[1:]


def test_the_extra_all_has_what_the_built_ins_need_and_all_else_for_a_cpu():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    included = set(re.findall(r"\w+", extras["all"][0].partition("[")[2]))
    assert extras.keys() - included == {"all", "cuda12", "cuda13", "dev", "reference", "peers"}
    named = {json.loads(line)["extra"] for line in prep("list", "--json").stdout.splitlines()}
    assert {None} < named < {None, *included}
    assert json.loads(prep("doctor", "--json").stdout)["extras"].keys() > included


@pytest.fixture
def manual(folder, monkeypatch):
    """A folder with the files that examples name, and `prep` and a model on the path."""
    ignored = shutil.ignore_patterns("*_preprocessed.*", "out")
    samples = shutil.copytree(ROOT / "sample_data", folder / "sample_data", ignore=ignored)
    few = (samples / "corpus.txt").read_text("utf-8").split("\n")[:20]
    Path("shards").mkdir()
    for name in "corpus.txt", "sample.txt", "test.en", "shards/1.txt", "shards/2.txt":
        write_lines(name, [*few, "Maria Varga flew to Berlin."])
    Path("docs").mkdir()
    shutil.copy(samples / "documents.jsonl", "docs")
    shutil.copy(samples / "tickets.csv", ".")
    for name in "train", "dev", "test":
        shutil.copy(samples / "gold.conll", f"{name}.conll")
    programs = {"prep": shlex.join(PREP), "python": shlex.quote(sys.executable), "my-model": "cat"}
    for name, command in programs.items():
        write(f"../bin/{name}", f'#!/bin/sh\nexec {command} "$@"\n')
        os.chmod(f"../bin/{name}", 0o755)
    monkeypatch.setenv("PATH", str(folder.parent / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_CACHE", HUB_CACHE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("manual")
def test_examples(page, request, subtests):
    text = page.read_text("utf-8")
    if "tcp://scheduler:8786" in text:
        address = request.getfixturevalue("own_cluster").start(2).address
        text = text.replace("tcp://scheduler:8786", address)
    for kind, body in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        with subtests.test(body.partition("\n")[0]):
            check_example(kind, body)


def check_example(kind, body):
    if kind == "console":
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", body, re.M):
            assert comparable(shell(command)) == comparable(expected), command
    elif kind == "sh":  # It has no result to check, so it may only set things up.
        assert [line for line in body.splitlines() if not re.match(ELSEWHERE, line)] == []
    elif saved := re.match(r"# (\w+\.(py|toml))\n", body):
        Path(saved[1]).write_text(body, encoding="utf-8")
    elif kind == "python":
        assert "assert " in body or "check_contract(" in body
        if "import torch" in body:
            pytest.importorskip("torch")
        subprocess.run([sys.executable, "-c", body], check=True)
    elif kind == "toml":
        write("example.toml", body)
        assert ConfigFile.load("example.toml").keys
    elif kind == "make":
        shutil.copytree("sample_data/pipeline", ".", dirs_exist_ok=True)
        write("Makefile", body)
        shell("make && make -q")


@pytest.mark.parametrize("name", ["", *cli.commands])
@pytest.mark.usefixtures("manual")
def test_the_help_has_an_example_that_runs(name, subtests):
    examples = prep(*name.split(), "--help").stdout.partition("Example:\n")[2].partition("\n\n")[0]
    assert f"prep {name}" in examples
    for command in map(str.strip, examples.split("\n")):
        if not re.match(ELSEWHERE, command):
            with subtests.test(command):
                outputs = re.findall(r" (?:-o|--output-dir) (\S+)", command)
                assert shell(command) or outputs
                for output in map(Path, outputs):
                    assert any(output.iterdir()) if output.is_dir() else output.read_bytes()


def test_the_extras_and_targets_that_are_named_exist():
    text = "".join(page.read_text("utf-8") for page in (*PAGES, ROOT / "CONTRIBUTING.md"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = {e for each in re.findall(r"'\.\[(.*?)\]'", text) for e in each.split(",")}
    assert {"ner"} < extras <= project["optional-dependencies"].keys()
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text("utf-8"), re.M)
    assert (
        {"run"} < set(re.findall(r"(?:^|`)make (\w+)(?=`|  | [A-Z]|$)", text, re.M)) <= set(targets)
    )


def shell(command):
    if re.search(r"-p '?ner\b|translate\.py|gpt2", command):
        pytest.importorskip("transformers", reason="the real model comes with `make reference`")
    if pipeline := re.search(r"spacy model=(\w+)", command):  # A stand-in, to download nothing.
        nlp = pytest.importorskip("spacy").blank("de")
        terms = {"PER": "Maria", "LOC": "Berlin", "ORG": "Unesco"}
        patterns = [{"label": label, "pattern": term} for label, term in terms.items()]
        nlp.add_pipe("entity_ruler").add_patterns(patterns)
        nlp.to_disk(pipeline[1])
    script = f"set -o pipefail; {{ {command}\n}} 2>&1"
    result = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, encoding="utf-8")
    assert result.returncode == 0, f"{command}: {result.stdout}"
    return result.stdout


def comparable(output):
    """Return an output without its times, and with `~` for the folder of this test's settings."""
    return re.sub(r"in [\d.]+ s", "", output).replace(os.environ["XDG_CONFIG_HOME"], "~/.config")
