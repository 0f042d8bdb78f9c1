import json
import shutil
from pathlib import Path

import pytest
from harness import prep, run, texts, write, write_extractor

from prep_cli import Corpus

pytestmark = pytest.mark.usefixtures("folder")


def test_a_flag_beats_a_sources_own_setting_which_beats_the_general_one():
    write("data/a.en", "Pay $5 X\n")
    write("data/b.de", "Zahl $5 X\n")
    config = """
        sources = ["data/*"]
        preprocessors = ["rules", "normalize lower=true"]
        placeholder = "[{label}]"

        [source."*.de"]
        preprocessors = ["rules"]
        format = "pickle"
    """
    write("prep.toml", config)
    prep("run", "--depfile", "d")
    assert "prep.toml" in Path("d").read_text()
    assert Path("data/.prep-side-files/b.de_preprocessed.pickle").exists()
    assert texts("--cached") == ["pay [MONEY] x", "Zahl [MONEY] X"]
    assert texts("./data/b.de", "--placeholder", "?") == ["Zahl ? X"]
    assert texts("-p", "normalize") == ["Pay [MONEY] X", "Zahl [MONEY] X"]
    assert Corpus("data/a.en", config="prep.toml")[0].text == "pay [MONEY] x"


def test_paths_count_from_the_file_and_the_project_can_move(monkeypatch):
    write("project/c.txt", "Ann Bo\n")
    write("project/names.txt", "Ann")
    write("project/size.txt", "2")
    write("size.txt", "1")
    write_extractor("project/p.py", "return [Span(4, 4 + int(open('size.txt').read()), 'B')]")
    specs = ["gazetteer file=names.txt label=A", "p.py:Plugin"]
    write("project/prep.toml", f"sources = ['c.txt']\npreprocessors = {specs}")
    assert texts("--config", "project/prep.toml") == ["<A_1> <B_1>"]
    write("project/size.txt", "1")
    advice = prep("stream", "--cached", "--config", "project/prep.toml", status=3).stderr
    assert "cd project && prep run c.txt" in advice
    assert texts("--config", "project/prep.toml") == ["<A_1> <B_1>o"]
    shutil.move("project", "moved")
    monkeypatch.chdir("moved")
    assert run()["rebuilt"] is False


def test_aligned_holds_for_a_later_source_named_alone():
    write("a", "3 7\n")
    write("b", "7 3\n")
    write("prep.toml", 'sources = ["a", "b"]\naligned = true\npreprocessors = ["rules"]')
    assert Corpus("b", config="prep.toml")[0].text == "<NUMBER_2> <NUMBER_1>"
    assert texts("b") == ["<NUMBER_2> <NUMBER_1>"]
    assert texts("--cached") == ["<NUMBER_1> <NUMBER_2>\t<NUMBER_2> <NUMBER_1>"]
    assert [json.loads(line)["rebuilt"] for line in prep("run", "--json").stdout.splitlines()] == [
        False
    ] * 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('preprocesors = ["rules"]', "Did you mean 'preprocessors'?"),
        ('source = ["c.txt"]', "Did you mean 'sources'?"),
        ('preprocessors = "rules"', "a list of strings"),
        ("jobs = true", "a whole number"),
        ('format = "json"', "one of msgpack, pickle"),
        ('placeholder = "{n}"', "without {label}"),
        ('[source."c.txt"]\nencodng = "x"', "Did you mean 'encoding'?"),
        ('[source."c.txt"]\naligned = true', "above the first"),
        ('sources = ["c.txt"]\n[source."c.text"]', "Did you mean 'c.txt'?"),
        ("[source.c.txt]\njobs = 1", "in quotes"),
        ('preprocessors = ["regex pattern=\\d"]', "single quotes"),
    ],
)
def test_mistakes_are_named(config, message):
    write("c.txt", "")
    write("prep.toml", config)
    error = prep("run", "c.txt", status=2).stderr
    assert error.startswith("prep: prep.toml")
    assert message in error


def test_a_configuration_of_another_user_gets_a_warning(monkeypatch, caplog):
    write("c.txt", "1\n")
    write("prep.toml", 'sources = ["c.txt"]')
    assert "another user" not in prep("run").stderr
    monkeypatch.setattr("os.geteuid", lambda: Path("prep.toml").stat().st_uid + 1)
    assert "prep.toml belongs to another user" in prep("run").stderr
    Corpus("c.txt", config="prep.toml")
    assert "prep.toml belongs to another user" in caplog.text
