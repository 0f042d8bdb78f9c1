"""`--device` and `doctor`, on the CuPy double here and on real CuPy where there is a GPU."""

import json
from dataclasses import replace
from functools import partial

import pytest
from harness import ROOT, prep, records, run, sentences, texts, write, write_lines

from prep_cli import Corpus, Extractor, PrepError, Span
from prep_cli.stages import loaded
from preprocessors import device
from preprocessors.block import SpanColumns
from preprocessors.builtins import gpu_checks
from preprocessors.builtins.rules import Rules

pytestmark = pytest.mark.usefixtures("folder")


def replace_gpu(monkeypatch, open_gpu):
    for module in loaded, device, gpu_checks:
        monkeypatch.setattr(module, "open_gpu", open_gpu)


@pytest.fixture(params=["double", pytest.param("cupy", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    xp = request.getfixturevalue(request.param)
    replace_gpu(monkeypatch, lambda: xp)
    return device.gpu_name(xp)


@pytest.fixture
def no_gpu(monkeypatch):
    def refuse():
        raise device.NoGpuError("no GPU: no NVIDIA driver or device", "See what nvidia-smi says.")

    replace_gpu(monkeypatch, refuse)


class Where(Extractor):
    gpu = "preferred"

    def extract_batch(self, texts, xp):
        return [[Span(0, 1, "CPU" if xp.__name__ == "numpy" else "GPU")] for _ in texts]


@pytest.mark.usefixtures("small_blocks")
def test_rules_gives_the_cpus_records_and_takes_blocks_together(gpu, monkeypatch):
    write_lines("c.txt", sentences(2000))
    expected = records("c.txt", "--no-cache", "--device", "cpu")
    sizes, scan = [], Rules.extract_block
    monkeypatch.setattr(
        Rules, "extract_block", lambda *call: sizes.append(len(call[1].data)) or scan(*call)
    )
    assert f"on the GPU ({gpu})" in prep("run", "c.txt", "--device", "gpu").stderr
    assert records("--cached") == expected
    assert max(sizes) > 4096
    assert run("c.txt", "--device", "cpu")["processed"] == 0


def test_auto_uses_the_gpu_only_where_it_gains(gpu):
    write("c.txt", "x\n")
    assert run("c.txt")["device"] == "cpu"
    assert Corpus("c.txt", [Where()]).run().device == gpu
    assert texts("--cached") == ["<GPU_1>"]
    assert Corpus("c.txt", [Where()], device="cpu").run(force=True).device == "cpu"
    assert texts("--cached") == ["<CPU_1>"]


@pytest.mark.usefixtures("small_blocks")
def test_a_failure_among_blocks_taken_together_names_its_own_line(gpu):
    class Fussy(Where):
        def extract_block(self, block, xp):
            return SpanColumns.of([[]] * (1 // ("bad" not in block.lines)))

    write_lines("c.txt", [*sentences(500), "bad", *sentences(500)])
    with pytest.raises(PrepError, match=r"c\.txt:501: Fussy failed"):
        Corpus("c.txt", [Fussy()]).run()


@pytest.mark.usefixtures("no_gpu")
def test_without_a_gpu_auto_falls_back_and_gpu_gives_the_reason(folder):
    write("c.txt", "x\n")
    assert "no NVIDIA driver" in prep("run", "c.txt", "--device", "gpu", status=1).stderr
    assert [path.name for path in folder.iterdir()] == ["c.txt"]
    assert Corpus("c.txt", [Where()])[0].text == "<CPU_1>"
    assert "no NVIDIA driver" in prep("doctor").stdout
    assert "no NVIDIA driver" in prep("doctor", "--gpu", status=1).stderr


def test_doctor_fails_if_a_path_disagrees(gpu, monkeypatch):
    check_rules = partial(gpu_checks.check_rules, size=5000)
    monkeypatch.setattr(gpu_checks, "check_rules", check_rules)
    monkeypatch.setattr(gpu_checks, "check_ner", lambda xp: [])
    monkeypatch.setattr(gpu_checks, "check_tagger", lambda xp: [])
    found = json.loads(prep("doctor", "--gpu", "--json").stdout)
    assert (found["gpu"], [check["agrees"] for check in found["gpu_checks"]]) == (gpu, [True])
    assert found["packages"]["numpy"]
    wrong = lambda xp: [replace(check, agrees=False) for check in check_rules(xp)]  # noqa: E731
    monkeypatch.setattr(gpu_checks, "check_rules", wrong)
    assert "FAILED" in prep("doctor", "--gpu", status=1).stdout


def test_a_built_in_is_loaded_once_for_all_sources(gpu, monkeypatch):
    loads, load = [], Rules.load
    monkeypatch.setattr(Rules, "load", lambda self: loads.append(load(self)))
    for name in "abc":
        write(name, f"{name} 1\n")
    assert texts("a", "b", "c", "--device", "gpu") == [f"{name} <NUMBER_1>" for name in "abc"]
    assert len(loads) == 1


@pytest.mark.gpu
@pytest.mark.usefixtures("cupy")
def test_the_manuals_plugin_in_a_worker_on_a_real_gpu():
    manual = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    write("shouting.py", manual.partition("# shouting.py")[2].partition("```")[0])
    write("c.txt", "Hello 1.\n\nSTOP THAT!\n")
    assert run("c.txt", "-p", "shouting.py:Shouting", "-p", "rules")["device"] != "cpu"
    assert texts("--cached") == ["Hello <NUMBER_1>.", "", "<SHOUT_1>"]
