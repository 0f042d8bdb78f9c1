"""What the tagger learns from: gold data, or what a slower pipeline says about a corpus."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from prep_cli.build.configured import ConfiguredSource
from prep_cli.build.messages import require_spans
from prep_cli.build.opener import Opener
from prep_cli.dataset.selection import Split
from prep_cli.training.conll import NotGoldError
from prep_cli.training.evaluation import spans_by_line
from prep_cli.training.example import Example
from prep_cli.training.gold import Labelling, looks_like_gold
from preprocessors.block import Block
from preprocessors.breaks import decode_lines
from preprocessors.errors import PrepError, UsageError

HELD_OUT = 0.05
"""The share of a teacher's lines on which agreement is measured, unless another is given."""


@dataclass(frozen=True)
class Teacher:
    """The pipeline whose labels a tagger learns from, and its speed."""

    name: str
    lines_per_second: float
    """For each core, or for a GPU, while it was labelling."""


@dataclass(frozen=True)
class TrainingData:
    """The sentences to train and to validate on, and where their labels came from."""

    train: Sequence[Example]
    valid: Sequence[Example]
    teacher: Teacher | None
    """If the training labels are model-labelled."""
    valid_is_gold: bool


def load_training_data(
    opener: Opener,
    labelling: Labelling,
    *,
    distil: bool,
    evaluate_on: str | None,
    valid_fraction: float | None,
) -> TrainingData:
    first, note = opener.sources[0], opener.runtime.observer.note
    if evaluate_on and valid_fraction is not None:
        raise UsageError("--eval excludes --valid-fraction", "Keep one of them.")
    # Before the teacher's hours, so that a mistake here does not come after them.
    valid: list[Example] = []
    if evaluate_on:
        settings = replace(first.settings.for_lines(), side_file=None)
        valid = labelling.read(ConfiguredSource(evaluate_on, settings), note)
    fraction = HELD_OUT if distil and valid_fraction is None and not valid else valid_fraction or 0
    split = Split("valid", fraction)
    if distil:
        examples, teacher = _ask_teacher(opener, labelling)
    else:
        examples, teacher = _read(opener, labelling), None
    held = split.by_their_hashes(Block.of(example.text for example in examples).data).tolist()
    train = [example for example, is_held in zip(examples, held, strict=True) if not is_held]
    valid += [example for example, is_held in zip(examples, held, strict=True) if is_held]
    labelling.check(note)
    learnt = {span.label for example in train for span in example.spans}
    asked = {span.label for example in valid for span in example.spans}
    if not learnt:
        advice = "Check the labels, the pipeline and the share that is held out."
        raise PrepError(f"{first.path}: there is no entity to learn from", advice)
    if asked - learnt:
        note(f"there is no {', '.join(sorted(asked - learnt))} to learn from: see --label-map")
    if (evaluate_on or fraction) and not asked:
        note("there is no entity to validate on, so the last model is kept")
        valid = []
    return TrainingData(train, valid, teacher, valid_is_gold=bool(evaluate_on) or not distil)


def _read(opener: Opener, labelling: Labelling) -> list[Example]:
    try:
        note = opener.runtime.observer.note
        return [example for gold in opener.sources for example in labelling.read(gold, note)]
    except NotGoldError as error:
        advice = f"{error.advice} To learn from a pipeline instead, name it, as in -p ner."
        raise PrepError(error.message, advice) from None


def _ask_teacher(opener: Opener, labelling: Labelling) -> tuple[list[Example], Teacher]:
    examples: list[Example] = []
    seconds, names = 0.0, dict[str, None]()
    for gold in filter(looks_like_gold, opener.sources):
        advice = "Leave -p out to learn its own labels, or name a corpus of plain text."
        raise UsageError(f"{gold.path} is gold data, not a corpus", advice)
    for source in opener.sources:
        ((side_file,),) = opener.part([source]).open_all()
        require_spans(side_file.manifest, "train")
        for first_line, block in side_file.blocks(lambda *numbered: numbered, 1):
            rows = zip(decode_lines(block.original()), spans_by_line(block), strict=True)
            for line, (text, spans) in block.kept(enumerate(rows, first_line)):
                examples += _each_line(Example(text, labelling.apply(spans), line))
        if (summary := opener.opened[source].summary).rebuilt:
            opener.runtime.observer.summarise(summary)
        extractors = [stage for stage in side_file.manifest.active if stage.kind == "extractor"]
        seconds += sum(fingerprint.seconds for fingerprint in extractors)
        names |= dict.fromkeys(fingerprint.name for fingerprint in extractors)
    return examples, Teacher(", ".join(names), len(examples) / max(seconds, 1e-9))


def _each_line(record: Example) -> Iterator[Example]:
    """Yield a record's lines, of which a table's row may have many. The teacher saw each alone."""
    if "\n" not in record.text:
        yield record
        return
    start, spans = 0, deque(record.spans)
    for text in record.text.split("\n"):
        inside = []
        while spans and spans[0].start < start + len(text):
            span = spans.popleft()
            inside.append(replace(span, start=span.start - start, end=span.end - start))
        if text.strip():
            yield Example(text.removesuffix("\r"), tuple(inside), record.line)
        start += len(text) + 1
