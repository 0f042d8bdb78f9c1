import io
import itertools
import json
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, prep, run, spawn, texts, wait_until, write, write_lines

from prep_cli import Corpus, PrepError, evaluate, train
from prep_cli.training import loop
from preprocessors.builtins import gpu_checks
from preprocessors.builtins.tagger import crf
from preprocessors.builtins.tagger.model import pack_arrays, read_model, unpack_arrays
from preprocessors.device import to_host

pytestmark = pytest.mark.usefixtures("folder")

GOLD = ROOT / "sample_data" / "gold.conll"

SCRIPTS = {
    "Latin": ("abcdeéfg", " ", "asked", "near"),
    "Cyrillic": ("абвгдежз", " ", "спросил", "около"),
    "Arabic": ("ابتثجحخد", " ", "سأل", "قرب"),
    "Chinese": ("山水火木金土日月", "", "问", "在"),
}


def write_gold(path, count, seed, script="Latin"):
    """A name's label follows from the word before it, and a comma ends it."""
    letters, space, *cues = SCRIPTS[script]
    rng, rows = random.Random(seed), []

    def words(size):
        return space.join(
            "".join(rng.choices(letters, k=rng.randint(2, 4) if space else 1)) for _ in range(size)
        )

    for label in rng.choices([0, 1], k=count):
        before, name = (
            f"{words(rng.randint(1, 6))}{space}{cues[label]}{space}",
            words(rng.randint(1, 2)).title(),
        )
        span = [len(before), len(before + name), ["PER", "LOC"][label]]
        rows.append(json.dumps({"text": f"{before}{name},{space}{words(2)}", "entities": [span]}))
    write_lines(path, rows)


@pytest.mark.parametrize("script", SCRIPTS)
def test_it_learns_names_that_it_has_not_seen(script):
    write_gold("train", 300, 0, script)
    write_gold("test", 100, 1, script)
    trained = train("train", "m.npz", epochs=6)
    assert trained.last_loss < trained.average_loss
    assert evaluate("test", ["tagger model=m.npz"]).f1 > 95


def test_offsets_hold_in_long_lines_and_with_decomposed_accents():
    write_gold("train", 300, 0)
    train("train", "m.npz", epochs=6)
    line = "😀 e\u0301fg asked E\u0301fe\u0301, abc near Gaba, "
    write_lines("c.txt", ["", line, line * 300, " \u0301"])
    _, short, long, _ = Corpus("c.txt", ["tagger model=m.npz"])
    assert short.text == "😀 e\u0301fg asked <PER_1>, abc near <LOC_1>, "
    assert long.text == short.text * 300
    assert texts("c.txt", "-p", "tagger model=m.npz labels=LOC")[1].count("<") == 1


def test_the_crf_equals_a_sum_over_every_path(xp):
    rng = np.random.default_rng(0)
    scores, transitions = (
        rng.normal(size=(4, 2, 9)).astype("f"),
        rng.normal(size=(9, 9)).astype("f"),
    )
    transitions += crf.penalties(2)
    scores[-1, :, 1:] = -1e4
    paths = np.array(list(itertools.product(range(9), repeat=4)))
    before = np.column_stack((np.zeros(len(paths), int), paths[:, :-1]))
    totals = np.array(
        [
            (scores[range(4), line][range(4), paths] + transitions[before, paths]).sum(1)
            for line in (0, 1)
        ],
        float,
    )
    shares = np.exp(totals) / np.exp(totals).sum(axis=1, keepdims=True)
    total, chances, transition_counts = crf.forward_backward(
        xp.asarray(scores), xp.asarray(transitions), xp
    )
    assert float(total) == pytest.approx(np.log(np.exp(totals).sum(axis=1)).sum(), abs=1e-4)
    expected = np.einsum("lp,pst->slt", shares, np.eye(9)[paths])
    assert to_host(chances) == pytest.approx(expected, abs=1e-5)
    expected = np.einsum("lp,psa,psb->ab", shares, np.eye(9)[before], np.eye(9)[paths])
    assert to_host(transition_counts) == pytest.approx(expected, abs=1e-5)
    best = crf.viterbi(xp.asarray(scores.transpose(0, 2, 1).copy()), xp.asarray(transitions), xp)
    assert to_host(best).T.tolist() == paths[totals.argmax(axis=1)].tolist()


def test_training_and_tagging_agree_on_every_device(xp):
    checks = gpu_checks.check_tagger(xp, lines=300, steps=8)
    assert [(check.name, check.agrees) for check in checks] == [
        ("tagger training", True),
        ("tagger", True),
    ]


class StoppedError(Exception):
    pass


def test_an_interrupted_run_resumes_to_the_same_model(xp, monkeypatch, folder):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(loop, "_SAVING_SHARE", float("inf"))
    monkeypatch.setattr(loop, "open_gpu", lambda: xp)
    monkeypatch.setattr(loop, "gpu_name", str)
    options = {
        "valid_fraction": 0.3,
        "batch_size": 8,
        "epochs": 4,
        "eval_every": 3,
        "device": "gpu",
    }
    whole = train(GOLD, "whole.npz", **options)
    steps = []

    def stop_twice(step):
        steps.append(step.step)
        if len(steps) in (7, 13):
            raise StoppedError

    for _ in range(2):
        with pytest.raises(StoppedError):
            train(GOLD, "m.npz", **options, on_step=stop_twice)
    resumed = train(GOLD, "m.npz", **options, on_step=stop_twice)
    assert steps == [*range(1, 8), *range(7, 13), *range(12, whole.steps + 1)]
    assert resumed.average_loss == pytest.approx(whole.average_loss, rel=1e-3)
    if xp is not sys.modules.get("cupy"):  # A real GPU adds up in no fixed order.
        assert Path("m.npz").read_bytes() == Path("whole.npz").read_bytes()
    assert sorted(path.name for path in folder.iterdir()) == ["m.npz", "whole.npz"]


def test_a_killed_command_leaves_a_checkpoint_that_only_the_same_run_takes():
    write("sitecustomize.py", "from prep_cli.training import loop; loop.CHECKPOINT_SECONDS = 0")
    command = "train", GOLD, "-o", "m.npz", "--batch-size", 4, "--max-steps"
    process = spawn(*command, 400, env=os.environ | {"PYTHONPATH": f".:{ROOT}"})
    wait_until(Path(".m.npz.checkpoint").exists)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert not Path("m.npz").exists()
    checkpoint = Path(".m.npz.checkpoint").read_bytes()
    assert "resuming after step" in prep(*command, 400).stderr
    resumed = Path("m.npz").read_bytes()
    prep(*command, 400)
    assert Path("m.npz").read_bytes() == resumed
    Path(".m.npz.checkpoint").write_bytes(checkpoint)
    assert "differs in its seed" in prep(*command, 400, "--seed", 1, status=1).stderr
    assert "resuming after step" in prep(*command, 401).stderr


def test_the_best_model_is_kept_and_scores_as_reported():
    write_gold("train", 200, 0)
    write_gold("dev", 60, 1)
    seen = {}
    trained = train(
        "train",
        "m.npz",
        eval="dev",
        max_steps=9,
        eval_every=2,
        on_eval=lambda step, scores: seen.update({step.step: scores.f1}),
    )
    assert list(seen) == [2, 4, 6, 8, 9]
    assert trained.scores.f1 == seen[trained.best_step] == max(seen.values()) > min(seen.values())
    assert evaluate("dev", ["tagger model=m.npz"]).f1 == trained.scores.f1


def test_a_labels_weight_makes_it_more_readily_found():
    found = []
    for weight in 0.2, 1, 5:  # Under a new name, as the model that it starts from knows LOC.
        train(GOLD, "m.npz", max_steps=20, label_map={"LOC": "AT"}, label_weights={"AT": weight})
        unseen = texts(GOLD.with_name("corpus.txt"), "-p", "tagger model=m.npz", "--no-cache")
        found.append("".join(unseen).count("<AT_"))
    assert found[0] < found[1] < found[2]


def test_distilling_reuses_the_side_file_and_reports_agreement():
    rng = random.Random(0)
    write_lines("c.txt", [f"see OPS-{rng.randrange(999)} or item {n}" for n in range(400)])
    teacher = "-p", r"regex label=T pattern=OPS-\d+"
    result = prep("train", "c.txt", *teacher, "-o", "m.npz", "--epochs", 3, "--json")
    assert "agreement with the teacher: F1 100.0" in result.stderr
    assert "model-labelled" in result.stderr
    summary = json.loads(result.stdout)
    assert (summary["teacher"]["name"], 5 < summary["scores"]["lines"] < 40) == ("regex", True)
    assert read_model("m.npz").about["labels"] == "model-labelled by regex"
    assert run("c.txt", *teacher)["processed"] == 0
    assert run("c.txt", "-p", "tagger model=m.npz")["entities"] == 400
    prep("train", GOLD, "-o", "m.npz", "--max-steps", 1)
    assert run("c.txt", "-p", "tagger model=m.npz")["processed"] == 400


def test_settings_can_stand_in_the_configuration():
    write("p/gold", GOLD.read_text())
    table = 'sources = ["gold"]\noutput = "m.npz"\nepochs = 2\neval = "gold"\nlabel_weights.PER = 2'
    write("p/prep.toml", f'preprocessors = ["rules"]\n[train]\n{table}')
    summary = json.loads(
        prep("train", "--config", "p/prep.toml", "--batch-size", 25, "--json").stdout
    )
    assert (summary["model"], summary["steps"], summary["scores"]["lines"]) == ("p/m.npz", 4, 50)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["c.txt"], 1, "as in -p ner"),
        ([GOLD, "-p", "rules"], 2, "is gold data"),
        (["c.txt", "-p", "rules"], 1, "no entity to learn from"),
        ([GOLD, "-o", "c.txt"], 2, "not a tagger model"),
        ([GOLD, "-o", "nowhere/m.npz"], 1, "cannot write"),
        ([GOLD, "--label-weight", "PRE=2"], 2, "Did you mean 'PER'?"),
        ([GOLD, "--label-weight", "PER"], 2, "LABEL=W"),
        ([GOLD, "--eval", GOLD, "--valid-fraction", 0.1], 2, "excludes"),
    ],
)
def test_wrong_uses(arguments, status, message):
    write("c.txt", "Just text.\n")
    output = [] if "-o" in arguments else ["-o", "m.npz"]
    assert message in prep("train", *output, *arguments, status=status).stderr
    assert not Path("m.npz").exists()


def test_a_model_file_is_checked():
    train(GOLD, "m.npz", max_steps=2)
    data, (about, arrays) = Path("m.npz").read_bytes(), unpack_arrays("m.npz")
    pickled = io.BytesIO()
    np.savez(pickled, about=np.array([{}], object))
    for content, message in [
        (data[:-40], "truncated or not a tagger model"),
        (data[:999] + bytes([data[999] ^ 1]) + data[1000:], "CRC"),
        (pickled.getvalue(), "allow_pickle"),
        (pack_arrays(about | {"version": 3}, arrays), "a newer prep"),
        (pack_arrays(about | {"labels": ["A"]}, arrays), "weights do not fit"),
        (pack_arrays(about, arrays | {"moves": arrays["moves"] * np.nan}), "moves do not fit"),
    ]:
        Path("bad.npz").write_bytes(content)
        with pytest.raises(PrepError, match=message):
            read_model("bad.npz")
