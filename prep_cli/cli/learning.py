"""The commands that learn from data: `fit`, `train` and `eval`."""

from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from prep_cli.cli.options import FILE, Command, flag, number, option, written_file
from prep_cli.cli.terminal import device_name, pick, report
from preprocessors.errors import UsageError, counted

if TYPE_CHECKING:
    from prep_cli.cli.console import Console
    from prep_cli.training.evaluation import Mistake, Scores
    from prep_cli.training.loop import Hooks, Trained


@options.source_command
@flag("--keep-state", "Add to the saved state. Ids that it has stay.")
@options.split_options
@options.aligned
@flag("--json as_json", "Print a JSON object for each state file.")
@options.cluster_options
def fit(sources: tuple[str, ...], keep_state: bool, as_json: bool, **shared: Any) -> None:
    """Learn the state of each stateful preprocessor from all the sources.

    \b
    Example:
      prep fit corpus.txt -p rules -p 'vocab state=vocab.json size=30000'
    """
    from prep_cli.cli.console import open_job
    from prep_cli.training.fitting import fit

    job, console = open_job(sources, find="named", on_cluster=True, **shared)
    for done in fit(job.opener, keep_state=keep_state):
        work = f"fitted on {counted(done.lines, 'line')} in {done.seconds:.2f} s -> {done.state}"
        details = "; ".join(filter(None, [done.description, work]))
        console.note(f"{done.preprocessor}: {details}")
        if as_json:
            console.print_json(pick(done, "preprocessor state lines seconds description"))


@click.command(cls=Command)
@click.argument("sources", nargs=-1, metavar="[GOLD or SOURCE]...", type=FILE)
@written_file("-o --output", "The model, as model.npz.")
@option("--eval", "GOLD", "Keep the model that is best here.", type=FILE)
@options.fraction(
    "--valid-fraction",
    "Or hold this share out. Default: none of gold, and 0.05 of a teacher's lines.",
)
@number("--epochs", "Default: 10, or enough for 300 steps.")
@number("--max-steps", "Stop after this many batches.")
@number("--batch-size", "In sentences. Default: 32.")
@number("--eval-every", "In steps. Default: each epoch.")
@options.pairs(
    "--label-weight label_weights",
    "LABEL=W",
    float,
    "Above 1, find more of this label, at some cost in precision. Repeatable.",
)
@number("--seed", "Default: 0.", least=0)
@option("--init", "MODEL", "Go on from this model, not from that of names.", type=FILE)
@flag("--network-only", "Memorise no word of the data. The model is faster, and needs more gold.")
@options.labelling_options
@flag("--force", "Do not resume from a checkpoint.")
@flag("--json as_json", "Print the summary as JSON.")
@options.shared_options
def train(sources: tuple[str, ...], as_json: bool, **shared: Any) -> None:
    """Train a tagger on GOLD, or with -p, on what that pipeline finds in a SOURCE.

    Here, -p has no default. The same command resumes a run that was interrupted.

    \b
    Example:
      prep train train.conll --eval dev.conll -o model.npz
      prep train sample.txt -p ner -o model.npz
    """
    from prep_cli.api.training import TRAINING_KEYS
    from prep_cli.cli.console import load_config, open_job
    from prep_cli.stages.settings import WholePipeline
    from prep_cli.training.loop import train_on

    keys = load_config(dict(shared)).training()
    given = options.take(shared, "output", *TRAINING_KEYS)
    for pair in ("eval", "valid_fraction"), ("epochs", "max_steps"):  # Either flag replaces both.
        keys = {name: keys[name] for name in keys if not (name in pair and given.keys() & pair)}
    keys |= given
    if not (names := sources or keys.get("sources")) or "output" not in keys:
        advice = "Run: prep train gold.conll -o model.npz, or give them under [train] in prep.toml."
        raise UsageError("train needs its data, and a name for the model", advice)
    shared["preprocessors"] = WholePipeline(shared["preprocessors"])
    job, console = open_job(names, others=[keys["output"]], **shared)
    data, distil = job.opener, bool(shared["preprocessors"] or "preprocessors" in keys)
    if distil and not shared["preprocessors"]:
        teacher = {"preprocessors": keys["preprocessors"], "cwd": keys["cwd"]}
        data = data.part(*([source.changed(**teacher)] for source in job.sources))
    try:
        trained = train_on(data, keys, _hooks(console), distil=distil)
    finally:
        console.end()
    _summarise(trained, console)
    if as_json:
        fields = {
            **pick(trained, "model labels steps last_loss average_loss"),
            **pick(trained, "seconds sentences_per_second device best_step"),
            "scores": trained.scores and _scores_json(trained.scores),
            "scored_on_gold": trained.scored_on_gold,
            "teacher": trained.teacher and pick(trained.teacher, "name lines_per_second"),
        }
        console.print_json(fields)


def _hooks(console: "Console") -> "Hooks":
    from prep_cli.training.loop import Hooks, Step

    shown: dict[str, str] = {}

    def on_step(step: Step) -> None:
        console.count(step.step, step.steps, {"loss": f"{step.loss:.4f}"} | shown)

    def on_eval(step: Step, scores: "Scores") -> None:
        shown["F1"] = f"{scores.f1:.1f}"
        console.detail(f"step {step.step:,}: loss {step.loss:.4f}, F1 {scores.f1:.1f}")

    return Hooks(on_step, on_eval)


def _summarise(trained: "Trained", console: "Console") -> None:
    work = f"{counted(trained.steps, 'step')} on {device_name(trained.device)}"
    time = f"{trained.seconds:.2f} s, at {trained.sentences_per_second:,.0f} sentences a second"
    loss = f"last loss {trained.last_loss:.4f}, average {trained.average_loss:.4f}"
    console.note(f"{work} in {time}; {loss} -> {trained.model}")
    if scores := trained.scores:
        parts = f"precision {scores.precision:.1f}, recall {scores.recall:.1f}"
        figures = f"F1 {scores.f1:.1f} ({parts})"
        lines = counted(scores.lines, "gold line")
        if not trained.scored_on_gold:
            figures = f"agreement with the teacher: {figures}"
            lines = counted(scores.lines, "held-out, model-labelled line")
        console.note(f"kept step {trained.best_step:,}; {figures} on {lines}")
        if teacher := trained.teacher:
            theirs = f"{teacher.name} {teacher.lines_per_second:,.0f}"
            ours = f"tagger {scores.lines_per_second:,.0f}"
            console.note(f"lines a second for each worker: {theirs}, {ours}")


@click.command("eval", cls=Command)
@click.argument("gold", type=FILE)
@options.labelling_options
@written_file("--mistakes", "List them, as JSON, by sentence.")
@flag("--json as_json", "Print one JSON object.")
@options.pipeline_options
def evaluate(gold: str, mistakes: str | None, as_json: bool, **shared: Any) -> None:
    """Score a pipeline's entities against GOLD: CoNLL's columns, or JSON Lines with spans.

    \b
    Example:
      prep eval test.conll -p ner --labels PER,ORG,LOC
    """
    import json
    from contextlib import nullcontext

    from prep_cli.cli.console import open_job
    from prep_cli.stages.settings import WholePipeline
    from prep_cli.training.evaluation import Labelling, evaluate_pipeline

    labelling = options.take(shared, *Labelling.__annotations__)
    shared["preprocessors"] = WholePipeline(shared["preprocessors"])
    job, console = open_job([gold], find="as typed", others=[mistakes], **shared)
    with job.writing(mistakes, originals=True) if mistakes else nullcontext() as write:
        scores = evaluate_pipeline(job.opener, Labelling(**labelling))
        if write:
            lines = (f"{json.dumps(_mistake_json(mistake))}\n" for mistake in scores.mistakes)
            write("".join(lines).encode())
    if extra := [label for label, score in scores.labels.items() if not score.gold]:
        console.warn(f"the gold has no {', '.join(extra)}: see --labels and --label-map")
    if as_json:
        console.print_json(_scores_json(scores))
    else:
        _print(scores)


def _scores_json(scores: "Scores") -> dict[str, Any]:
    figures = "precision recall f1 gold found correct"
    labels = {label: pick(score, figures) for label, score in scores.labels.items()}
    return pick(scores, figures) | {"labels": labels} | pick(scores, "leak lines lines_per_second")


def _mistake_json(mistake: "Mistake") -> dict[str, Any]:
    missed, wrong = (
        [pick(s, "start end label") | {"text": mistake.text[s.start : s.end]} for s in spans]
        for spans in (mistake.missed, mistake.wrong)
    )
    return pick(mistake, "line text") | {"missed": missed, "wrong": wrong}


def _print(scores: "Scores") -> None:
    width = max(map(len, ["overall", *scores.labels]))
    report(f"{'label':{width}} precision  recall      F1     gold    found")
    for label, score in [*scores.labels.items(), ("overall", scores)]:
        shares = f"{score.precision:9.1f} {score.recall:7.1f} {score.f1:7.1f}"
        report(f"{label:{width}} {shares} {score.gold:8,} {score.found:8,}")
    report(f"leak: {scores.leak:.1f}% of the gold's letters and digits stay readable")
    lines = counted(scores.lines, "line")
    report(f"{lines}, at {scores.lines_per_second:,.0f} a second with loading")
