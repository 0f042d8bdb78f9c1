"""Turn a spec's words into the typed arguments of a constructor."""

import inspect
import sys
import types
import typing
from collections import abc
from keyword import iskeyword
from typing import Any, Literal
from weakref import WeakKeyDictionary

from preprocessors.errors import UsageError, suggest

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_COLLECTIONS = (list, tuple, set, frozenset)
_LIST_TYPES = (*_COLLECTIONS, abc.Sequence, abc.Collection, abc.Iterable)


_signatures: WeakKeyDictionary[type, inspect.Signature] = WeakKeyDictionary()
"""Each of many sources makes its stages anew. A plugin's class must not be kept alive, or the files
that its module has open would not be flushed at the end."""


def parameters(factory: type) -> dict[str, inspect.Parameter]:
    """Return the options that a preprocessor's class takes. The parameter `is_` is `is=`."""
    if factory not in _signatures:
        _signatures[factory] = inspect.signature(factory)
    return {
        name[:-1] if name.endswith("_") and iskeyword(name[:-1]) else name: parameter
        for name, parameter in _signatures[factory].parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def convert_options(factory: type, name: str, words: dict[str, str]) -> dict[str, Any]:
    """Return the constructor's arguments, in the order of the words."""
    known = parameters(factory)
    spellings = {parameter.name: option for option, parameter in known.items()}
    words = {spellings.get(option, option): word for option, word in words.items()}
    listing = f"It takes {', '.join(f'{option}=' for option in known) or 'no options'}."
    if unknown := [option for option in words if option not in known]:
        option = unknown[0]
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


def describe_type(parameter: inspect.Parameter, factory: type) -> str:
    return _in_words(_type_of(parameter, factory))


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
            try:
                return _convert(word, other)
            except ValueError:
                continue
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
            raise ValueError("a whole number" if origin is int else "a number") from None
    if isinstance(origin, type) and origin.__module__.startswith("pathlib"):
        return origin(word)
    return word


def _choose(word: str, choices: dict[str, Any]) -> Any:
    if word not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return choices[word]
