"""Find and mask entities in one-sentence-per-line corpora, with a cache that is never stale."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder

__version__ = "0.2.0"

TYPE_CHECKING = False  # Not from typing, whose import would come before the signal handlers.
if TYPE_CHECKING:
    from prep_cli.api.corpus import AlignedCorpus as AlignedCorpus
    from prep_cli.api.corpus import Corpus as Corpus
    from prep_cli.api.pipeline import Pipeline as Pipeline
    from prep_cli.api.redact import redact as redact
    from prep_cli.api.training import evaluate as evaluate
    from prep_cli.api.training import train as train
    from prep_cli.building.messages import Summary as Summary
    from prep_cli.cache.records import Entity as Entity
    from prep_cli.cache.records import Record as Record
    from prep_cli.dataset.batches import Batch as Batch
    from prep_cli.dataset.batches import Batches as Batches
    from prep_cli.masking.restore import Restored as Restored
    from prep_cli.training.evaluation import Mistake as Mistake
    from prep_cli.training.evaluation import Score as Score
    from prep_cli.training.evaluation import Scores as Scores
    from prep_cli.training.fitting import Fitted as Fitted
    from prep_cli.training.loop import Step as Step
    from prep_cli.training.loop import Teacher as Teacher
    from prep_cli.training.loop import Trained as Trained
    from preprocessors.contract import Encoder as Encoder
    from preprocessors.contract import Extractor as Extractor
    from preprocessors.contract import Filter as Filter
    from preprocessors.contract import Rewriter as Rewriter
    from preprocessors.contract import Span as Span
    from preprocessors.contract import Stateful as Stateful
    from preprocessors.errors import NotCachedError as NotCachedError
    from preprocessors.errors import PrepError as PrepError
    from preprocessors.errors import UsageError as UsageError

# Exports load on first use, so that `prep --help` pays for none of them.
_EXPORTS = {
    "prep_cli.api.corpus": ["AlignedCorpus", "Corpus"],
    "prep_cli.api.pipeline": ["Pipeline"],
    "prep_cli.api.redact": ["redact"],
    "prep_cli.building.messages": ["Summary"],
    "prep_cli.cache.records": ["Entity", "Record"],
    "prep_cli.dataset.batches": ["Batch", "Batches"],
    "prep_cli.training.fitting": ["Fitted"],
    "prep_cli.masking.restore": ["Restored"],
    "prep_cli.api.training": ["evaluate", "train"],
    "prep_cli.training.loop": ["Step", "Teacher", "Trained"],
    "prep_cli.training.evaluation": ["Mistake", "Score", "Scores"],
    "preprocessors.contract": ["Encoder", "Extractor", "Filter", "Rewriter", "Span", "Stateful"],
    "preprocessors.errors": ["NotCachedError", "PrepError", "UsageError"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if problem := _shadowing():
        raise ImportError(problem)
    return getattr(import_module(_HOMES[name]), name)


def _shadowing() -> str | None:
    """Return an error message if `import preprocessors` would not give prep's own package."""
    if "preprocessors.errors" in sys.modules:
        return None
    module = sys.modules.get("preprocessors")
    found = module.__spec__ if module else PathFinder.find_spec("preprocessors")
    ours = os.path.join(os.path.dirname(os.path.dirname(__file__)), "preprocessors", "__init__.py")
    if found and found.origin and os.path.realpath(found.origin) != os.path.realpath(ours):
        return (
            f"{found.origin} hides prep's own package named preprocessors\n"
            "  Rename yours, to my_preprocessors for example."
        )
    return None
