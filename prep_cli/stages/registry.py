"""Which preprocessors have a name, and how a spec's words become their options."""

import ast
import inspect
import os
import sys
import types
import typing
from collections import abc
from contextlib import suppress
from keyword import iskeyword
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

import preprocessors
from prep_cli.system.paths import is_inside
from preprocessors.contract import Filter, Preprocessor
from preprocessors.errors import UsageError, suggest

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_COLLECTIONS = (list, tuple, set, frozenset)
_LIST_TYPES = (*_COLLECTIONS, abc.Sequence, abc.Collection, abc.Iterable)


def parameters(factory: type) -> dict[str, inspect.Parameter]:
    """Return the options that a preprocessor's class takes. The parameter `is_` is `is=`."""
    return {
        name[:-1] if name.endswith("_") and iskeyword(name[:-1]) else name: parameter
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def convert_options(factory: type, name: str, words: dict[str, str]) -> dict[str, Any]:
    """Return the constructor's arguments, in the order of the words."""
    known = parameters(factory)
    for option in words:
        if option not in known:
            listing = f"It takes {', '.join(f'{option}=' for option in known) or 'no options'}."
            raise UsageError(f"{name} has no option {option!r}", suggest(option, known) + listing)
    for option, parameter in known.items():
        if parameter.default is parameter.empty and option not in words:
            raise UsageError(f"{name} needs {option}=", f"Write -p '{name} {option}=VALUE'.")
    arguments = {}
    for option, word in words.items():
        try:
            arguments[known[option].name] = _convert(word, _type_of(known[option], factory))
        except ValueError as error:
            raise UsageError(f"{name}: {option}={word} is not valid", f"Give {error}.") from None
    return arguments


def _in_words(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(_in_words(a) for a in arguments if a is not type(None)))
    if origin is Literal:
        return ", ".join(map(str, arguments))
    if origin in _LIST_TYPES:
        return "a list, split at commas"
    return {bool: "true or false", int: "a whole number", float: "a number"}.get(origin, "text")


def _type_of(parameter: inspect.Parameter, factory: type) -> Any:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        # One at a time: another parameter's annotation may name what only type checkers import.
        holder = types.SimpleNamespace(__annotations__={"option": annotation})
        scope = vars(sys.modules[factory.__init__.__module__])  # type: ignore[misc]
        names = {**vars(typing), **vars(abc), **scope}
        try:
            return typing.get_type_hints(holder, scope, names)["option"]
        except NameError:
            annotation = parameter.empty
    if annotation is parameter.empty:
        return str if parameter.default in (None, parameter.empty) else type(parameter.default)
    return annotation


def _convert(word: str, annotation: Any) -> Any:
    """Convert a word to a type, or raise ValueError with a description of the valid values."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        *others, last = (argument for argument in arguments if argument is not type(None))
        for other in others:
            with suppress(ValueError):
                return _convert(word, other)
        return _convert(word, last)
    if origin is Literal:
        return _choose(word, {str(argument): argument for argument in arguments})
    if origin is bool:
        return _choose(word.lower(), _TRUTH)
    if origin in _LIST_TYPES:
        items = [item.strip() for item in word.split(",") if item.strip()]
        collect = origin if origin in _COLLECTIONS else tuple
        return collect(_convert(item, arguments[0] if arguments else str) for item in items)
    if origin in (int, float):
        try:
            return origin(word)
        except ValueError:
            raise ValueError(_in_words(origin)) from None
    if isinstance(origin, type) and origin.__module__.startswith("pathlib"):
        return origin(word)
    return word


def _choose(word: str, choices: dict[str, Any]) -> Any:
    if word not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return choices[word]


GROUP = "prep.preprocessors"

# Not entry points themselves: reading those would add half to the time of a cache hit.
BUILT_INS = {
    "rules": "preprocessors.builtins.rules:Rules",
    "pii": "preprocessors.builtins.pii:Pii",
    "regex": "preprocessors.builtins.regex:Regex",
    "field": "preprocessors.builtins.field:WholeField",
    "gazetteer": "preprocessors.builtins.gazetteer:Gazetteer",
    "ner": "preprocessors.builtins.ner:Ner",
    "spacy": "preprocessors.builtins.spacy_ner:Spacy",
    "transformers": "preprocessors.builtins.ner:Transformers",
    "names": "preprocessors.builtins.tagger:Names",
    "tagger": "preprocessors.builtins.tagger:Tagger",
    "allow": "preprocessors.builtins.allow:Allow",
    "normalize": "preprocessors.builtins.rewriters:Normalize",
    "truecase": "preprocessors.builtins.rewriters:Truecase",
    "length": "preprocessors.builtins.filters:Length",
    "where": "preprocessors.builtins.filters:Where",
    "quality": "preprocessors.builtins.filters.quality:Quality",
    "language": "preprocessors.builtins.filters.language:Language",
    "pairs": "preprocessors.builtins.filters.pairs:TranslationPairs",
    "dedup": "preprocessors.builtins.filters:Dedup",
    "vocab": "preprocessors.builtins.vocabulary:Vocabulary",
    "tokenizer": "preprocessors.builtins.tokenizer:Tokenizer",
}


class ChangedDefault(NamedTuple):
    """An option whose default was another up to format 2. Keys still leave out the former one."""

    option: str
    former: str
    in_keys: str
    """What stands for today's default in a key. `truecase=true` once gave other spans."""


CHANGED_DEFAULTS = {
    "tokenizer": ChangedDefault("placeholders", "tokens", "text"),
    "ner": ChangedDefault("truecase", "false", "few capitals"),
}

EXTRAS = {name: name for name in ("ner", "spacy", "transformers", "language", "tokenizer")}
EXTRAS["pairs"] = "language"
"""The extra that a built-in needs, if any."""


class Description(NamedTuple):
    """A preprocessor's docstring and options, as `prep list` shows them."""

    docstring: str
    options: dict[str, str | None]
    """Each one's default as it would be typed, or None if it is required."""
    types: dict[str, str]


def built_in(name: str) -> type[Preprocessor]:
    factory: type[Preprocessor] = resolve_name(BUILT_INS[name])
    return factory


def installed() -> dict[str, tuple[str, str]]:
    """Return, by name, each entry point's `module:Object`, and its package's name and version.

    One that has a built-in's name goes by its `module:Object`.
    """
    from importlib.metadata import entry_points

    plugins = {}
    for point in entry_points(group=GROUP):
        target = f"{point.module}:{point.attr}"
        release = f"{point.dist.name} {point.dist.version}" if point.dist else ""
        plugins[target if point.name in BUILT_INS else point.name] = target, release
    return plugins


def find_installed(name: str) -> tuple[str, str]:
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
        types[name], default = _in_words(_type_of(parameter, factory)), parameter.default
        if isinstance(default, list | tuple):
            default = ",".join(map(str, default))
        elif isinstance(default, bool):
            default = str(default).lower()
        elif default is None:
            default = ""
        options[name] = None if default is parameter.empty else str(default)
    return Description(inspect.cleandoc(factory.__doc__ or ""), options, types)


def thresholds_of(instance: Filter) -> tuple[str, ...]:
    """Return those that it declares, or else the options that only its `accept` mentions.

    Where the class's own code cannot show that, there are none, and scores are computed again.
    """
    cls = type(instance)
    if cls.thresholds is not None:
        return tuple(cls.thresholds)
    if cls.__bases__ != (Filter,):
        return ()
    from textwrap import dedent

    try:
        tree = ast.parse(dedent(inspect.getsource(cls)))
    except (OSError, TypeError, SyntaxError):
        return ()
    mentioned = _mentions(tree)
    if mentioned & {"self", "accept", "__dict__", "locals"}:  # Then any option may reach `score`.
        return ()
    return tuple(p.name for p in parameters(cls).values() if p.name not in mentioned)


def _mentions(node: ast.AST) -> set[str]:
    """Return the names that code uses, other than in `accept` and in `self.name = name`."""
    match node:
        case ast.FunctionDef(name="accept"):
            return set()
        case ast.FunctionDef(args=ast.arguments(args=[ast.arg(first), *_])) if first != "self":
            return {"self"}
        case ast.AnnAssign(target=ast.Name(), value=ast.Constant() | None):  # A dataclass's field.
            return set()
        case ast.Assign(targets=[target], value=value) if _stores_options(target, value):
            return set()
        case ast.Attribute(value=ast.Name("self"), attr=name) | ast.Name(name):
            return {name}
    return set().union(*map(_mentions, ast.iter_child_nodes(node)))


def _stores_options(target: ast.expr, value: ast.expr) -> bool:
    match target, value:
        case ast.Attribute(value=ast.Name("self"), attr=attribute), ast.Name(name):
            return attribute == name
        case ast.Tuple(targets), ast.Tuple(values):
            return all(map(_stores_options, targets, values))
    return False


_PREP = os.path.dirname(os.path.dirname(__file__)), os.path.dirname(preprocessors.__file__)
_PYTHON = os.path.dirname(os.__file__), os.path.realpath(os.path.dirname(os.__file__))
_SITE_FOLDERS = {
    spelling
    for folder in sys.path
    if os.path.basename(folder) in ("site-packages", "dist-packages")
    for spelling in (os.path.abspath(folder), os.path.realpath(folder))
}
"""Where this Python's packages are installed. Another folder of that name is the user's."""


def is_library(path: str) -> bool:
    """Tell whether an absolute path belongs to Python, an installed package or prep."""
    return any(is_inside(path, home) for home in (*_SITE_FOLDERS, *_PYTHON, *_PREP))


def is_package_data(path: str) -> bool:
    """Tell whether a path is an installed package's data, and not its code or its metadata."""
    if path.endswith((".py", ".pyc")) or ".dist-info" in path or ".egg-info" in path:
        return False
    is_ours = any(is_inside(path, home) for home in _PREP)
    return not is_ours and any(is_inside(path, home) for home in _SITE_FOLDERS)
