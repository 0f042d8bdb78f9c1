"""What a plugin looks up, besides files, makes its results stale too."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import prep, run, status_of, texts, write, write_extractor

from prep_cli import Corpus, Extractor, Span

pytestmark = pytest.mark.usefixtures("folder")

PLUGIN = "c.txt", "-p", "p.py:Plugin"


def write_plugin(length, preamble=""):
    write("c.txt", "abcd\n")
    write_extractor(
        "p.py", f"yield Span(0, {length}, 'X')", f"import glob, os, pathlib\n{preamble}"
    )


def check_change(change, reason):
    assert texts(*PLUGIN) == ["<X_1>bcd"]
    assert not run(*PLUGIN)["rebuilt"]
    change()
    assert reason in status_of("c.txt")["reasons"][0]
    assert texts(*PLUGIN) == ["<X_1>cd"]


@pytest.mark.parametrize(
    "length",
    [
        "1 + bool(os.getenv('PREP_WORD'))",
        "1 + ('PREP_WORD' in os.environ)",
        "1 + any(name.startswith('PREP_W') for name in os.environ)",
        "1 + (os.path.expandvars('$PREP_WORD') == 'tiger-lily')",
    ],
)
def test_an_environment_variable(length, monkeypatch):
    write_plugin(length)
    check_change(lambda: monkeypatch.setenv("PREP_WORD", "tiger-lily"), "the environment")
    assert b"tiger-lily" not in Path("c.txt_preprocessed.msgpack").read_bytes()


def test_other_variables_and_the_plugins_own_do_not_count(monkeypatch):
    write_plugin("int(os.environ['DESK_SIZE'])", "os.environ.setdefault('DESK_SIZE', '1')")
    prep("run", *PLUGIN)
    monkeypatch.setenv("UNRELATED", "1")
    assert not run(*PLUGIN)["rebuilt"]


@pytest.mark.parametrize(
    "length",
    [
        "len(os.listdir('lists'))",
        "len(glob.glob('lists/*.txt'))",
        "len([*(pathlib.Path(__file__).parent / 'lists').iterdir()])",
        "len([*pathlib.Path('lists').rglob('*.txt')])",
        "sum(len(names) for _, _, names in os.walk('lists'))",
        "1 + os.path.exists('lists/b.txt')",
        "1 + pathlib.Path('lists/b.txt').is_file()",
    ],
)
def test_a_listing_or_a_test_for_a_file(length):
    write_plugin(length)
    write("lists/a.txt", "")
    check_change(lambda: write("lists/b.txt", ""), "lists")


def test_a_listing_moves_with_its_folder_and_is_a_prerequisite(folder, monkeypatch):
    write_plugin("len([*(pathlib.Path(__file__).parent / 'lists').iterdir()])")
    write("lists/a.txt", "")
    prep("run", *PLUGIN, "--depfile", "d")
    assert Path("d").read_text().split("\n")[0].endswith("c.txt p.py lists")
    shutil.copytree(folder, folder.parent / "moved")
    monkeypatch.chdir(folder.parent / "moved")
    assert not run(*PLUGIN)["rebuilt"]


@pytest.fixture
def install(folder, monkeypatch):
    """A function that installs a version of a library, whose module is `sizes`."""
    site = folder.parent / "site-packages"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def install(package, version):
        for old in site.glob("*-info"):
            shutil.rmtree(old)
        write(site / "sizes.py", f"SIZE = {version}")
        write(site / f"{package}-{version}.0.dist-info/METADATA", f"Name: {package}\n")
        write(site / f"{package}-{version}.0.dist-info/top_level.txt", "sizes\n")

    return install


@pytest.mark.parametrize("package", ["sizes", "other_name"])
@pytest.mark.parametrize(
    "preamble", ["import sizes", "import importlib; sizes = importlib.import_module('sizes')"]
)
def test_a_librarys_version(install, package, preamble):
    install(package, 1)
    write_plugin("sizes.SIZE", preamble)
    check_change(lambda: install(package, 2), f"the library {package}")


@pytest.mark.parametrize("is_library", [True, False])
def test_an_optional_import_that_appears(install, is_library):
    write_plugin("SIZE", "try: from sizes import SIZE\nexcept ImportError: SIZE = 1")
    check_change(
        lambda: install("sizes", 2) if is_library else write("sizes.py", "SIZE = 2"), "sizes"
    )


class FromEnvironment(Extractor):
    def extract(self, text):
        import numpy

        yield Span(0, int(numpy.int64(os.environ["DESK_SIZE"])), "X")


def test_an_object_is_traced_too(monkeypatch):
    write("c.txt", "abcd\n")
    corpus = Corpus("c.txt", [FromEnvironment()])
    for size, text in ("1", "<X_1>bcd"), ("2", "<X_1>cd"):
        monkeypatch.setenv("DESK_SIZE", size)
        assert corpus[0].text == text
    assert not corpus.run().rebuilt
    monkeypatch.setattr(sys, "path", [path for path in sys.path if "-packages" not in path])
    assert "the library numpy" in status_of("c.txt")["reasons"][0]
