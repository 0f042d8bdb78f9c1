"""Specs and stages, and how a stage is made from a spec or from an object."""

import copy
import os
import re
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

from prep_cli.stages.kinds import as_preprocessor, kinds_of
from prep_cli.stages.libraries import is_library
from prep_cli.stages.options import convert_options, parameters
from prep_cli.stages.registry import BUILT_INS, built_in, find_installed
from prep_cli.system.paths import is_pipe
from prep_cli.system.urls import require_local
from preprocessors.contract import (
    ComparingFilter,
    Filter,
    KernelExtractor,
    Plain,
    Preprocessor,
    Stateful,
)
from preprocessors.errors import UsageError

_OPTION = re.compile(r""" (\w+)=(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
"""One option in a key, as `_key` spells it."""


@dataclass(frozen=True)
class Spec:
    """A parsed SPEC: a preprocessor's name or location, then `option=value` words."""

    text: str
    target: str
    """A name, `file.py:Object` or `module:Object`."""
    options: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> "Spec":
        """Split at spaces. Quotes group, and backslashes stay, so patterns need no doubling."""
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
        try:
            words = list(lexer)
        except ValueError:
            advice = "Close it, or put a quote inside quotes of the other kind."
            raise UsageError(f"a quote is not closed in {text!r}", advice) from None
        if not words:
            raise UsageError("a preprocessor's name is empty", "`prep list` shows all of them.")
        options: dict[str, str] = {}
        for word in words[1:]:
            name, equals, value = word.partition("=")
            if not (equals and name.isidentifier()):
                raise UsageError(
                    f"{words[0]}: {word!r} is not of the form option=value",
                    "Quote a path or value that has spaces; give each preprocessor its own -p.",
                )
            if name in options:
                raise UsageError(f"{words[0]}: {name}= is given twice", "Keep one of them.")
            options[name] = value
        return cls(text, words[0], options)


@dataclass(frozen=True)
class Plugin:
    """The location of a plugin's code. Only workers import it."""

    module: str
    attribute: str
    folder: str
    file: str | None = None


@dataclass(frozen=True)
class Stage:
    """One preprocessor of a pipeline, with what identifies its results. It is not loaded."""

    name: str
    spec: Spec | None
    """None for an object passed from Python."""
    key: str | None
    """Which preprocessor with which options, or None if that cannot be established."""
    cwd: str
    instance: Preprocessor | None = None
    """A built-in or an object, not yet loaded."""
    plugin: Plugin | None = None
    release: str = ""
    code: tuple[str, ...] = ()
    """The source files of an object's class."""
    pipe: str | None = None
    """A built-in's file that only this process can read, and only once. It then has no key."""

    def key_without(self, thresholds: Collection[str]) -> str | None:
        """Return the key that it would have without these options, which its scores ignore."""
        if self.spec or not self.key:
            return self.key and _OPTION.sub(lambda m: "" if m[1] in thresholds else m[0], self.key)
        bare = copy.copy(self.instance)
        for name in thresholds:
            vars(bare).pop(name, None)
        return _object_stage(bare, self.cwd).key

    def revision(self) -> str | None:
        """Return what decides the results beside key and files, or None if only loading tells."""
        instance = self.instance
        return self.release if instance is None else type(instance).revision(instance)

    @property
    def is_built_in(self) -> bool:
        return self.spec is not None and self.plugin is None

    @property
    def is_thread_safe(self) -> bool:
        return self.instance is not None and self.instance.thread_safe

    @property
    def may_filter(self) -> bool:
        """Whether it is a filter, or a plugin, whose kind only loading tells."""
        return self.plugin is not None or isinstance(self.instance, Filter)

    @property
    def is_dedup(self) -> bool:
        return isinstance(self.instance, ComparingFilter) and self.instance.similarity is not None

    @property
    def uses_kernel(self) -> bool:
        """Whether the compiled kernel, if there is one, does its work."""
        return isinstance(self.instance, KernelExtractor)

    def can_inline(self, device: str) -> bool:
        """Tell whether any process can load it and run it on whole blocks, on the CPU."""
        if self.instance is None or not (self.is_built_in and self.is_thread_safe) or self.pipe:
            return False
        gpu = self.instance.gpu
        on_cpu = gpu == "never" or (gpu == "on request" and device != "gpu")
        return on_cpu and kinds_of(self.instance)[0].is_implemented_by(self.instance, "_block")

    def declared_files(self) -> list[str]:
        """Return the files that are known to matter before anything is loaded."""
        return [*self.code, *(() if self.instance is None else declared_files(self.instance))]


def declared_files(instance: Preprocessor) -> list[str]:
    files = type(instance).files(instance)  # An option may well be stored as `self.files`.
    paths: list[Any] = [files] if isinstance(files, str | os.PathLike) else list(files)
    state = getattr(instance, "state", None) if isinstance(instance, Stateful) else None
    return [os.fspath(path) for path in (*paths, state) if path is not None]


def make_stage(preprocessor: object, cwd: str) -> Stage:
    """Check a spec or an object, and import no plugin. Paths are relative to `cwd`."""
    if not isinstance(preprocessor, str):
        return _object_stage(preprocessor, cwd)
    return stage_of(Spec.parse(preprocessor), cwd)


def stage_of(spec: Spec, cwd: str) -> Stage:
    if spec.target in BUILT_INS:
        return _built_in_stage(spec, cwd)
    target, release = (spec.target, "") if ":" in spec.target else find_installed(spec.target)
    plugin = _find_plugin(target, cwd)
    key = _key(f"{plugin.module}:{plugin.attribute}", spec.options)
    return Stage(spec.target, spec, key, cwd, plugin=plugin, release=release)


def _built_in_stage(spec: Spec, cwd: str) -> Stage:
    factory = built_in(spec.target)
    arguments = convert_options(factory, spec.target, spec.options)
    defaults = {parameter.name: parameter.default for parameter in parameters(factory).values()}
    decisive = {
        option: word
        for (option, value), word in zip(arguments.items(), spec.options.values(), strict=False)
        if option not in factory.neutral_options and value != defaults[option]
    }
    paths = [name for name in (*factory.path_options, *factory.model_options) if name in arguments]
    for option in paths:
        require_local(spec.options[option], f"{spec.target}: {option}=")
    if cwd != os.getcwd():  # Recorded or configured, with paths relative to another folder.
        for option in paths:
            path = os.path.join(cwd, spec.options[option])
            if option in factory.path_options or os.path.exists(path):
                arguments[option] = path
    pipe = next(filter(is_pipe, (os.fspath(arguments[option]) for option in paths)), None)
    key = None if pipe else _key(f"version {factory.version} of {spec.target}", decisive)
    return Stage(spec.target, spec, key, cwd, factory(**arguments), pipe=pipe)


def older_keys(key: str | None) -> list[str]:
    """Return the keys that a built-in had in its older versions, with the same options."""
    if not (parts := re.fullmatch(r"version (\d+)( of .+)", key or "")):
        return []
    return [f"version {version}{parts[2]}" for version in range(int(parts[1]) - 1, 0, -1)]


def not_a_preprocessor(name: str) -> UsageError:
    advice = (
        "Subclass prep_cli.Extractor, Rewriter, Filter or Encoder, or write preprocess(sentence)."
    )
    return UsageError(f"{name} is not a preprocessor", advice)


def _object_stage(candidate: object, cwd: str) -> Stage:
    from prep_cli.stages.identity import identify

    if isinstance(candidate, type):
        name = candidate.__name__
        raise UsageError(f"{name} is a class, not a preprocessor", f"Pass an instance: {name}().")
    if (instance := as_preprocessor(candidate)) is None:
        raise not_a_preprocessor(repr(candidate))
    name = type(instance.target if isinstance(instance, Plain) else instance).__name__
    stage = Stage(name, None, None, cwd, instance)
    if (identity := identify(instance)) is None:
        return stage
    key = f"object {identity.digest[:24]} of version {instance.version}"
    return replace(stage, key=key, code=identity.files)


def _key(name: str, options: dict[str, str]) -> str:
    return " ".join([name, *(f"{option}={value!r}" for option, value in sorted(options.items()))])


def _find_plugin(target: str, cwd: str) -> Plugin:
    location, _, attribute = target.rpartition(":")
    if not attribute.isidentifier():
        raise UsageError(f"{target} names no class", "Write file.py:Object or module:Object.")
    if location.endswith(".py"):
        file = os.path.realpath(os.path.join(cwd, os.path.expanduser(location)))
        if not os.path.isfile(file):
            advice = "Give the plugin's path from this folder."
            raise UsageError(f"{location}: no such file", advice)
        folder, name = os.path.split(file)
        return Plugin(os.path.splitext(name)[0], attribute, folder, file)
    top = location.partition(".")[0]
    found = None
    if top.isidentifier():
        found = PathFinder.find_spec(top, [cwd, *sys.path])
        if not found and top != "__main__":
            found = find_spec(top)
    if not found:
        advice = "Install it, run prep in its folder, or give its file as file.py:Object."
        raise UsageError(f"{target}: no module named {location!r}", advice)
    home = next(iter(found.submodule_search_locations or ()), found.origin or cwd)
    if top == "preprocessors" and not is_library(os.path.abspath(home)):
        advice = f"Rename yours, or name it by its file, as in preprocessors.py:{attribute}."
        raise UsageError(f"{target}: prep has a package of that name, which hides yours", advice)
    return Plugin(location, attribute, os.path.dirname(os.path.abspath(home)))
