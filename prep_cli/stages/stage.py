"""Specs and stages, and how a stage is made from a spec or from an object.

A cache hit imports this, so it must not import numpy.
"""

import copy
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from prep_cli.stages.registry import (
    BUILT_INS,
    CHANGED_DEFAULTS,
    built_in,
    convert_options,
    find_installed,
    is_library,
    parameters,
)
from prep_cli.system.dependencies import ENVIRONMENT, LIBRARY, VARIABLE, split_lookup
from prep_cli.system.paths import is_inside, is_pipe, relative
from prep_cli.system.storage import require_local
from preprocessors.breaks import BREAKS, SIDE_BREAK
from preprocessors.contract import (
    Allowlist,
    ComparingFilter,
    Encoder,
    Extractor,
    Filter,
    KernelExtractor,
    Plain,
    Preprocessor,
    Rewriter,
    Stateful,
)
from preprocessors.errors import PrepError, UsageError

if TYPE_CHECKING:
    from preprocessors.block import Integers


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
    @lru_cache(256)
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
    """The source files of an object's class, and the lookups of the libraries that it uses."""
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
        for (option, value), word in zip(arguments.items(), spec.options.values(), strict=True)
        if option not in factory.neutral_options and value != defaults[option]
    }
    if (changed := CHANGED_DEFAULTS.get(spec.target)) and not decisive.pop(changed.option, None):
        decisive[changed.option] = changed.in_keys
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


def with_former_defaults(text: str | None) -> str | None:
    """Return a spec that means today what this one meant in a side file of format 1 or 2."""
    changed = CHANGED_DEFAULTS.get(text.split()[0]) if text else None
    if text and changed and changed.option not in Spec.parse(text).options:
        return f"{text} {changed.option}={changed.former}"
    return text


def _object_stage(candidate: object, cwd: str) -> Stage:
    from prep_cli.stages.identity import identify

    if isinstance(candidate, type):
        name = candidate.__name__
        raise UsageError(f"{name} is a class, not a preprocessor", f"Pass an instance: {name}().")
    instance = as_preprocessor(candidate)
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


class Kind(NamedTuple):
    """A kind of preprocessor: the class that it inherits from, and how prep calls it."""

    name: str
    """As side files store it."""
    base: type[Preprocessor]
    method: str
    """The method for one line. Those for many lines end in `_batch` and `_block`."""
    sees_original: bool
    """Whether it gets the original lines. If not, it gets the masked and rewritten ones."""
    gives_spans: bool = False
    """Whether its results are spans to mask. If not, they are a string of bytes for each line."""
    gives_text: bool = False
    """Whether its results are a record's text, or ids from which that can be read."""
    hides_spans: bool = False
    """Whether it finds and masks by itself, so that prep cannot tell where its entities are."""
    breaks: bytes = BREAKS
    """Where a table's row is cut into the texts that it gets. Its results are cached by those."""

    def is_implemented_by(self, preprocessor: Preprocessor, suffix: str = "") -> bool:
        """Tell whether a preprocessor has its own `method`, or the one with this suffix."""
        name = self.method + suffix
        inherited = None if self.base is Plain else getattr(self.base, name, None)
        return getattr(type(preprocessor), name, None) is not inherited


class FilterInfo(NamedTuple):
    """What a build and its readers need to know of a filter, as the contract defines it."""

    thresholds: tuple[str, ...]
    sees: str = "original"
    """As for a `ComparingFilter`, or "fields" for a `RowFilter` that has some."""
    similarity: float | None = None
    against: str | None = None

    @property
    def finds_near_copies(self) -> bool:
        return self.similarity not in (None, 1)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("filter", Filter, "score", sees_original=True, breaks=SIDE_BREAK),
        Kind("extractor", Extractor, "extract", sees_original=True, gives_spans=True),
        Kind("allowlist", Allowlist, "allows", sees_original=True),
        Kind("plain", Plain, "preprocess", sees_original=True, gives_text=True, hides_spans=True),
        Kind("rewriter", Rewriter, "rewrite", sees_original=False, gives_text=True),
        Kind("encoder", Encoder, "encode", sees_original=False, gives_text=True, breaks=SIDE_BREAK),
    )
}
"""By name, in an order in which no kind depends on a later one, but for `dedup on=masked`."""


def kinds_of(candidate: object) -> list[Kind]:
    """Return the kinds that an object inherits from. A valid preprocessor has exactly one."""
    return [kind for kind in KINDS.values() if isinstance(candidate, kind.base)]


def as_preprocessor(candidate: object, name: str = "") -> Preprocessor:
    """Return an object as a preprocessor of some kind, or raise if it is not one."""
    if isinstance(candidate, Preprocessor) and kinds_of(candidate):
        return candidate
    if not isinstance(candidate, type) and callable(getattr(candidate, "preprocess", None)):
        return Plain(candidate)
    raise UsageError(
        f"{name or repr(candidate)} is not a preprocessor",
        "Name a class with preprocess(sentence), or a subclass of prep_cli.Extractor or its like.",
    )


class LineError(PrepError):
    """A preprocessor's failure on the line at `index` of the block that it was given."""

    def __init__(self, message: str, advice: str, index: int = 0) -> None:
        super().__init__(message, advice)
        self.index = index

    @staticmethod
    @contextmanager
    def among(lines: "Integers") -> Iterator[None]:
        """Convert an error's index among these lines of a block to its index in the block."""
        try:
            yield
        except LineError as error:
            error.index = int(lines[error.index])
            raise


class DependencyPath(NamedTuple):
    """The path of a file that a stage depends on, with the folder that it is relative to.

    So a moved folder stays fresh, while the same relative name in another working folder does not.
    """

    base: str
    """What `path` is relative to: "plugin", "cwd" or "absolute"."""
    path: str
    primary: bool = True
    """False for a less likely reading of the path, which counts only if there is such a file."""

    def locate(self, stage: Stage) -> str:
        folder = stage.plugin.folder if self.base == "plugin" and stage.plugin else stage.cwd
        return os.path.normpath(os.path.join(folder, self.path))


def dependency_paths(stage: Stage, opened: str) -> list[DependencyPath]:
    """Return the likeliest reading of a path that `stage` opened, then any others."""
    if split_lookup(opened)[0] in (VARIABLE, ENVIRONMENT, LIBRARY):
        return [DependencyPath("absolute", opened)]
    if not os.path.isabs(opened):
        return [DependencyPath("cwd", os.path.normpath(opened))]
    path = os.path.normpath(opened)
    options = stage.spec.options if stage.spec else {}
    for value in options.values():
        named = os.path.normpath(os.path.join(stage.cwd, value))
        if named == stage.cwd:
            continue
        for spelling in (named, os.path.realpath(named)):
            if is_inside(path, spelling):
                by_name = os.path.normpath(os.path.join(value, os.path.relpath(path, spelling)))
                return [DependencyPath("absolute" if os.path.isabs(value) else "cwd", by_name)]

    # An absolute path does not tell whether it came from `__file__`, from `resolve()` or as is.
    readings = [DependencyPath("cwd", relative(path, stage.cwd)), DependencyPath("absolute", path)]
    if stage.plugin:
        readings.insert(0, DependencyPath("plugin", relative(path, stage.plugin.folder)))
        if path == stage.plugin.file or (path.endswith(".py") and _climb(readings[0]) == 0):
            return readings[:1]
    likeliest = min(readings, key=_climb)
    return [likeliest, *(other._replace(primary=False) for other in readings if other != likeliest)]


def _climb(dependency: DependencyPath) -> float:
    """Count the steps up. `../data` is likelier than an absolute path, and `../../..` less so."""
    return 2.5 if dependency.base == "absolute" else dependency.path.split(os.sep).count(os.pardir)
