"""The `spacy` extractor, which also finds names in languages other than English."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from preprocessors.contract import Extractor, Span
from preprocessors.errors import PrepError, UsageError, first_line, require_extra
from preprocessors.helpers.ner_text import compose
from preprocessors.labels import check_known, check_usable, refuse_no_labels

if TYPE_CHECKING:
    from preprocessors.device import ArrayModule


# spaCy's own factories. Rulers, rewriters and third-party components may read anything.
RECOGNIZERS = {"ner", "beam_ner"}
EMBEDDERS = {"tok2vec", "transformer", "curated_transformer"}
ANNOTATORS = {
    *("tagger", "morphologizer", "attribute_ruler", "lemmatizer", "trainable_lemmatizer"),
    *("parser", "beam_parser", "senter", "sentencizer"),
    *("textcat", "textcat_multilabel", "entity_linker"),
    *("spancat", "spancat_singlelabel", "span_finder"),
}
# These find no entities either, but change what a later component sees.
REWRITERS = {
    *("merge_entities", "merge_noun_chunks", "merge_subtokens"),
    *("token_splitter", "doc_cleaner"),
}

# spaCy's memory grows with a text's length, so a long line goes in parts, each with context.
PART = 20_000
CONTEXT = 500


class Spacy(Extractor):
    """Find the entities of a spaCy pipeline, installed or in a folder."""

    version = 2
    reads_escapes = True
    neutral_options = ("batch_size",)
    model_options = ("model",)

    def __init__(
        self,
        *,
        model: str = "en_core_web_sm",
        labels: Sequence[str] | None = None,
        batch_size: int = 128,
    ) -> None:
        if batch_size < 1:
            raise UsageError(f"spacy: batch_size is {batch_size}", "Give a positive number.")
        refuse_no_labels("spacy", labels)
        self.model = model
        self.labels = labels
        self.batch_size = batch_size
        folder = Path(os.path.expanduser(model))
        self._folder = folder if (folder / "config.cfg").is_file() else None

    def files(self) -> list[Path]:
        return sorted(filter(Path.is_file, self._folder.rglob("*"))) if self._folder else []

    def revision(self) -> str | None:
        library = _spacy_release()
        if self._folder:
            return library
        pipeline = _pipeline_release(self.model)
        return library and pipeline and f"{library}, {pipeline}"

    def load(self) -> None:
        require_extra("spacy", "spacy")
        if not self.revision():
            raise _not_found(self.model)
        import spacy

        try:
            self._nlp = spacy.load(self._folder or self.model)
        except Exception as error:  # A pipeline runs code of its own as it loads.
            raise PrepError(
                f"cannot load the spaCy pipeline {self.model}: {first_line(error)}",
                "`python -m spacy validate` says whether it suits this version of spaCy.",
            ) from error
        self._check_labels()
        self._nlp.select_pipes(enable=needed_components(self._nlp))

    def extract(self, text: str) -> list[Span]:
        return self.extract_batch([text], self.xp)[0]

    def extract_batch(self, texts: Sequence[str], xp: ArrayModule) -> list[list[Span]]:
        spans: dict[str, list[Span]] = {text: [] for text in texts}
        inputs, places = [], []
        for text in spans:
            composed, offsets = compose(text)
            for start in range(0, len(composed), PART):
                first, stop = max(0, start - CONTEXT), start + PART + CONTEXT
                inputs.append(composed[first:stop])
                places.append((text, offsets[first : stop + 1], start - first))
        docs = self._nlp.pipe(inputs, batch_size=self.batch_size)
        for (text, offsets, context), doc in zip(places, docs, strict=True):
            spans[text] += [
                Span(offsets[entity.start_char], offsets[entity.end_char], entity.label_)
                for entity in doc.ents
                if context <= entity.start_char < context + PART
                and (not self.labels or entity.label_ in self.labels)
            ]
        return [spans[text] for text in texts]

    def _check_labels(self) -> None:
        finders = [
            component
            for name, component in self._nlp.pipeline
            if _may_set_entities(self._nlp.get_pipe_meta(name).factory, component)
        ]
        known = {label for finder in finders for label in getattr(finder, "labels", ())}
        if all(hasattr(finder, "labels") for finder in finders):
            if not known:
                raise PrepError(
                    f"the spaCy pipeline {self.model} has no component that finds entities",
                    "prep reads doc.ents, not doc.spans. That takes a trained ner, or patterns "
                    "in an entity_ruler or in a span_ruler with annotate_ents = true.",
                )
            check_known("spacy", self.labels or (), known)
        check_usable("spacy", self.labels or known)


def _may_set_entities(factory: str, component: Any) -> bool:
    if factory == "span_ruler":
        return bool(component.annotate_ents)
    return factory not in EMBEDDERS | ANNOTATORS | REWRITERS


def _not_found(model: str) -> PrepError:
    folder = Path(os.path.expanduser(model))
    advice = "Check the spelling, or pass the folder that nlp.to_disk() wrote."
    if model and os.path.isdir(folder):
        if inner := sorted(folder.glob("*/config.cfg")):
            advice = f"Did you mean model={inner[0].parent}?"
        return PrepError(
            f"the folder {model} is not a spaCy pipeline: it has no config.cfg", advice
        )
    if re.fullmatch(r"[a-z]{2,3}_[a-z]+_\w+", model):
        advice = f"For one of spaCy's own, run: python -m spacy download {model}"
    return PrepError(
        f"{model!r} is neither an installed spaCy pipeline nor a folder with one", advice
    )


def needed_components(nlp: Any) -> list[str]:
    """Return the components that may set entities, and those whose output these may read."""
    trained_on = nlp.config["training"].get("annotating_components", ())
    needed: list[str] = []
    unknown_follows = False
    for name, component in reversed(nlp.pipeline):
        factory = nlp.get_pipe_meta(name).factory
        unknown_follows |= factory not in RECOGNIZERS | EMBEDDERS | ANNOTATORS
        has_listener = any(
            listener in needed for listener in getattr(component, "listening_components", ())
        )
        if unknown_follows or has_listener or factory in RECOGNIZERS or name in trained_on:
            needed.insert(0, name)
    return needed


def _spacy_release() -> str | None:
    about = _package_file("spacy", "about.py")
    version = about and re.search(r'__version__ = "(.*?)"', about.read_text("utf-8"))
    return f"spacy {version[1]}" if version else None


def _pipeline_release(name: str) -> str | None:
    if not (meta := _package_file(name, "meta.json")):
        return None
    # A retrained pipeline often keeps its version, but the installer records its checksums.
    checksums = sorted(
        row
        for record in meta.parents[1].glob(f"{name}-*.dist-info/RECORD")
        for row in record.read_text("utf-8").splitlines()
        if row.startswith(f"{name}/") and ".pyc," not in row
    )
    return f"{name} {sha256(meta.read_bytes() + str(checksums).encode()).hexdigest()[:16]}"


def _package_file(package: str, name: str) -> Path | None:
    """Find a package's file without importing the package, or the slow importlib.metadata."""
    spec = find_spec(package) if package.isidentifier() else None
    path = Path(spec.origin).with_name(name) if spec and spec.origin else None
    return path if path and path.is_file() else None
