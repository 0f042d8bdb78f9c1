"""`redact`: a run that hides all that prep can find, with a key of its own and a tally."""

import mimetypes
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Unpack

import numpy as np

from prep_cli.api.corpus import Corpus, CorpusOptions, Path
from prep_cli.api.pipeline import Pipeline
from prep_cli.building.messages import with_spans
from prep_cli.job.job import Job, RunReport
from prep_cli.job.outputs import Outputs
from prep_cli.masking.masked_block import MaskedBlock, with_masked_title
from prep_cli.sources.rows import without_indices
from prep_cli.sources.source import table_format
from prep_cli.stages.settings import PSEUDONYM, Policy, Settings
from prep_cli.system.storage import normalize
from preprocessors.breaks import FIELD_BREAK, SIDE_BREAK
from preprocessors.contract import Allowlist, Extractor, FieldExtractor
from preprocessors.errors import PrepError

Tally = dict[str, Counter[str]]
"""By field, how many values of each label were masked. A text file has the one field "text"."""

_NESTED_PHRASE = re.compile(r"(?<=\.)[^. ]* [^.]*")


class _Redacted(Corpus):
    """A corpus with the defaults of `prep redact`."""

    _redacts = True


def redact(
    source: Path | Sequence[Path],
    preprocessors: Sequence[object] | object | None = None,
    *,
    output: Path | None = None,
    output_dir: Path | None = None,
    prune: bool = False,
    **options: Unpack[CorpusOptions],
) -> Tally:
    """Do as `prep redact`, and return its table. `options` are `Corpus`'s keywords."""
    path, folder = (normalize(name) if name else None for name in (output, output_dir))
    outputs = Outputs(path, folder, prune=prune, renamer=name_masker)
    corpus = _Redacted(source, preprocessors, **options)
    with corpus._job(Policy(is_run=True, on_cluster=True), outputs) as job:
        job.run(RunReport())
        return tally(job)


def name_masker(settings: Settings) -> Callable[[str], str]:
    """Return a function that masks the name of a file or folder."""
    stages = (stage.instance for stage in settings.pipeline.stages)
    finders = [one for one in stages if isinstance(one, Extractor | Allowlist)]
    finders = [one for one in finders if not isinstance(one, FieldExtractor)]
    pipeline = Pipeline(finders, placeholder=PSEUDONYM, key_file=settings.key_file, device="cpu")

    @cache
    def masked(name: str) -> str:
        stem, suffix = os.path.splitext(name)
        if not (suffix.lower() in mimetypes.types_map or table_format(name)):
            stem, suffix = name, ""
        stem = re.sub("(?<=[a-z]{2})(?=[A-Z][a-z])", "_", stem)
        # A hyphen or a dot may be part of a value, or stand for a space. Offsets stay the same.
        readings = [re.sub(separators, " ", stem) for separators in ("[_+]", "[_+.-]")]
        try:
            found = [entity for text in readings for entity in pipeline.mask(text).entities]
        except PrepError as error:
            advice = f"Rename it. {error.advice}"
            raise PrepError(f"{name}: its name cannot be masked: {error.message}", advice) from None
        result, done = "", 0
        for entity in sorted(found, key=lambda entity: (entity["start"], -entity["end"])):
            if entity["start"] >= done:
                result += stem[done : entity["start"]] + str(entity["placeholder"]).strip("<>")
            done = max(done, entity["end"])
        return result + stem[done:] + suffix if found else name

    return masked


def tally(job: Job) -> Tally:
    """Count what a job that has run has masked. A pipe leaves nothing to count."""
    counts: Tally = defaultdict(Counter)
    for source in job.sources:
        if job.opener.opened[source].is_saved:
            for _, block in job.opener.blocks(source, partial(with_spans, "redact")):
                _count(block, counts)
    return dict(counts)


def _count(block: MaskedBlock, counts: Tally) -> None:
    names = ["text"] * block.line_count
    if rows := block.rest:  # A header may be data, and so may a key that has a space.
        paths = rows._replace(layout=with_masked_title(rows.layout, block.title)).names(len(names))
        shown = {path: _NESTED_PHRASE.sub("*", without_indices(path)) for path in set(paths)}
        names = paths if rows.layout.delimiter else list(map(shown.__getitem__, paths))
    counts.update({name: Counter() for name in dict.fromkeys(names) if name not in counts})
    # An entity's cell has as many cells before it as have ended before its placeholder.
    is_end = np.isin(np.frombuffer(block.masked, np.uint8), list(b"\n" + FIELD_BREAK + SIDE_BREAK))
    cells = np.searchsorted(np.flatnonzero(is_end), block.entities.byte_offset).tolist()
    found = Counter(zip(map(names.__getitem__, cells), block.labels(), strict=True))
    for (name, label), count in found.items():
        counts[name][label] += count
