"""Find and mask entities in one-sentence-per-line corpora, with a cache that is never stale."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Corpus", "Extractor", "NotCachedError", "PrepError", "Record", "Span", "UsageError"]

if TYPE_CHECKING:
    from prep_cli.cache.records import Record
    from prep_cli.corpus import Corpus
    from preprocessors.contract import Extractor, Span
    from preprocessors.errors import NotCachedError, PrepError, UsageError

# Exports load on first use, so that `prep --help` pays for none of them.
_HOMES = {
    "Corpus": "prep_cli.corpus",
    "Extractor": "preprocessors.contract",
    "NotCachedError": "preprocessors.errors",
    "PrepError": "preprocessors.errors",
    "Record": "prep_cli.cache.records",
    "Span": "preprocessors.contract",
    "UsageError": "preprocessors.errors",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
