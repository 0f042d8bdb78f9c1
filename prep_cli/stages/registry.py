"""Which preprocessors have a name: the built-ins, and the entry points of installed packages."""

import inspect
from importlib import import_module
from typing import NamedTuple

from prep_cli.stages.options import describe_type, parameters
from preprocessors.contract import Preprocessor
from preprocessors.errors import UsageError, suggest

GROUP = "prep.preprocessors"

# Not entry points themselves: reading those would add half to the time of a cache hit.
BUILT_INS = {
    "rules": "preprocessors.builtins.rules:Rules",
    "pii": "preprocessors.builtins.pii:Pii",
    "regex": "preprocessors.builtins.regex:Regex",
    "field": "preprocessors.field:WholeField",
    "gazetteer": "preprocessors.builtins.gazetteer:Gazetteer",
    "ner": "preprocessors.builtins.ner:Ner",
    "spacy": "preprocessors.builtins.spacy_ner:Spacy",
    "transformers": "preprocessors.builtins.ner:Transformers",
    "tagger": "preprocessors.builtins.tagger:Tagger",
    "allow": "preprocessors.builtins.allow:Allow",
    "normalize": "preprocessors.builtins.rewriters:Normalize",
    "truecase": "preprocessors.builtins.rewriters:Truecase",
    "length": "preprocessors.builtins.filters:Length",
    "quality": "preprocessors.builtins.filters.quality:Quality",
    "language": "preprocessors.builtins.filters.language:Language",
    "pairs": "preprocessors.builtins.filters.pairs:TranslationPairs",
    "dedup": "preprocessors.builtins.filters:Dedup",
    "vocab": "preprocessors.builtins.vocabulary:Vocabulary",
    "tokenizer": "preprocessors.builtins.tokenizer:Tokenizer",
}


EXTRAS = {name: name for name in ("ner", "spacy", "transformers", "language", "tokenizer")}
EXTRAS["pairs"] = "language"
"""The extra that a built-in needs, if any."""


class Installed(NamedTuple):
    """A preprocessor that an installed package offers through an entry point."""

    target: str
    """`module:Object`"""
    release: str
    """The package's name and version."""


class Description(NamedTuple):
    """A preprocessor's docstring and options, as `prep list` shows them."""

    docstring: str
    options: dict[str, str | None]
    """Each one's default as it would be typed, or None if it is required."""
    types: dict[str, str]


def built_in(name: str) -> type[Preprocessor]:
    module, _, attribute = BUILT_INS[name].partition(":")
    factory: type[Preprocessor] = getattr(import_module(module), attribute)
    return factory


def installed() -> dict[str, Installed]:
    """Return the entry points by name. One that has a built-in's name goes by its target."""
    from importlib.metadata import entry_points

    plugins = {}
    for point in entry_points(group=GROUP):
        target = f"{point.module}:{point.attr}"
        release = f"{point.dist.name} {point.dist.version}" if point.dist else ""
        plugins[target if point.name in BUILT_INS else point.name] = Installed(target, release)
    return plugins


def find_installed(name: str) -> Installed:
    plugins = installed()
    if name in plugins:
        return plugins[name]
    if name.endswith(".py"):
        raise UsageError(f"{name} is only a file", f"Name the class in it too: {name}:MyExtractor.")
    advice = f"{suggest(name, [*BUILT_INS, *plugins])}`prep list` shows all of them."
    raise UsageError(f"no preprocessor named {name!r}", advice)


def describe(factory: type) -> Description:
    options, types = {}, {}
    for name, parameter in parameters(factory).items():
        types[name], default = describe_type(parameter, factory), parameter.default
        if isinstance(default, list | tuple):
            default = ",".join(map(str, default))
        elif isinstance(default, bool):
            default = str(default).lower()
        elif default is None:
            default = ""
        options[name] = None if default is parameter.empty else str(default)
    return Description(inspect.cleandoc(factory.__doc__ or ""), options, types)
