"""What a caller asked for, also in `prep.toml`, and the pipeline that follows from it.

The paths in `prep.toml` are relative to its own folder.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from glob import escape
from typing import Any, SupportsIndex

from prep_cli.masking.placeholders import KEY_VARIABLE, MAKE_A_KEY, NONE, Key, Template
from prep_cli.sources.discovery import expand
from prep_cli.sources.source import (
    MAX_LINE_BYTES,
    TABLE_FORMATS,
    Source,
    Table,
    checked_delimiter,
    checked_fields,
    require_table_format,
    unreadable,
)
from prep_cli.stages.stage import Stage, make_stage
from prep_cli.system.paths import (
    SUFFIXES,
    absolute,
    exists,
    is_folder,
    is_inside,
    real,
    relative,
    same_file,
    shortest,
)
from prep_cli.system.process import usable_cores
from prep_cli.system.storage import normalize
from preprocessors.contract import DEFAULT_TEMPLATE, Extractor, Plain
from preprocessors.errors import PrepError, UsageError, suggest
from preprocessors.helpers.bom import marked_encoding

FORMATS = tuple(SUFFIXES)

OUTPUT_SETTINGS = ("placeholder", "encoding", "errors", "table")
"""The fields of `PipelineConfig` that change the records, besides stages, alignment and key."""


@dataclass(frozen=True)
class PipelineConfig:
    """The settings that decide the records. A side file's header holds one."""

    preprocessors: tuple[str | None, ...] = ("rules",)
    """Specs, and None for each object passed from Python."""
    placeholder: str = DEFAULT_TEMPLATE
    encoding: str | None = None
    errors: str = "strict"
    aligned_to: str | None = None
    """The source whose numbers the placeholders take, relative to the same folder as the specs."""
    table: Table | None = None
    key_id: str | None = None
    """For pseudonyms, a digest that tells one key from another."""

    def flags(self, setting: str) -> list[str]:
        """Return the words of a command that give one of the `OUTPUT_SETTINGS` its value."""
        value = getattr(self, setting)
        return (
            value.flags() if isinstance(value, Table) else [f"--{setting}", value] if value else []
        )


@dataclass(frozen=True)
class ResolvedPipeline:
    """The stages that a source goes through, and the settings that decide its records."""

    stages: Sequence[Stage]
    config: PipelineConfig
    cwd: str
    """The folder that its paths are relative to."""
    key: Key | None = None

    @property
    def stage_with_pipe(self) -> Stage | None:
        return next((stage for stage in self.stages if stage.pipe), None)

    @property
    def may_mask(self) -> bool:
        """Whether it has a placeholder, and a stage that is not known to get only masked text."""
        stages = (stage.instance for stage in self.stages)
        finds = any(found is None or isinstance(found, Extractor | Plain) for found in stages)
        return finds and self.config.placeholder != NONE

    @property
    def reference(self) -> str | None:
        aligned_to = self.config.aligned_to
        return aligned_to and absolute(aligned_to, self.cwd)


@dataclass(frozen=True)
class Settings:
    """The options that a caller gave. None means "not given": the default, or what is recorded."""

    preprocessors: Sequence[object] | None = None
    """Specs or objects."""
    placeholder: str | None = None
    key_file: str | None = None
    encoding: str | None = None
    errors: str | None = None
    format: str | None = None
    store: str | None = None
    """What the side file keeps: "text", or only "spans"."""
    side_file: str | None = None
    cache_dir: str | None = None
    fields: Sequence[str] | None = None
    source_format: str | None = None
    """A table's. `for_source` takes it from the suffix."""
    delimiter: str | None = None
    aligned_fields: bool = False
    jobs: int | None = None
    device: str = "auto"
    scheduler: str | None = None
    """The address of a Dask cluster, for `run` and `fit`."""
    shared_storage: bool = False
    """Whether that cluster's workers read and write the files themselves."""
    max_line_bytes: int = MAX_LINE_BYTES
    cwd: str | None = None
    """The folder that the specs' paths are relative to, if it is not the working folder."""
    reference: str | None = None
    """The first source, for a later one of a parallel corpus."""
    sides: tuple[str, ...] = ()
    """All the sources of the parallel corpus that it belongs to. Filters drop from them all."""
    part_of: tuple[str | None, ...] | None = None
    """The specs of a pipeline that is being fitted, of which these are the first stages."""

    def __post_init__(self) -> None:
        check_choice("errors", self.errors, (None, "strict", "replace"))
        check_choice("format", self.format, (None, *FORMATS))
        check_choice("store", self.store, (None, "text", "spans"))
        check_choice("device", self.device, ("auto", "cpu", "gpu"))
        check_number("jobs", self.jobs)
        check_number("max_line_bytes", self.max_line_bytes)
        check_choice("from", self.source_format, (None, *TABLE_FORMATS))
        if self.fields is not None:
            object.__setattr__(self, "fields", checked_fields(self.fields))
        if self.delimiter is not None:
            object.__setattr__(self, "delimiter", checked_delimiter(self.delimiter))
        if self.placeholder is not None:
            Template(self.placeholder)
        if self.encoding is not None:
            from prep_cli.sources.lines import canonical_encoding

            object.__setattr__(self, "encoding", canonical_encoding(self.encoding))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "pipeline"}

    @property
    def cores(self) -> int:
        return self.jobs or usable_cores()

    @property
    def names_pipeline(self) -> bool:
        """Whether they decide the pipeline. If not, a reader gets the one that is recorded."""
        return self.preprocessors is not None

    @property
    def folder(self) -> str:
        return self.cwd or os.getcwd()

    @property
    def table(self) -> Table | None:
        if not (self.fields and self.source_format):
            return None
        return Table(tuple(self.fields), self.source_format, self.delimiter, self.aligned_fields)

    def for_source(self, path: str, reference: str | None) -> "Settings":
        """Return the settings with this source's reference, and its format if it is a table."""
        if not self.fields and (self.source_format or self.delimiter):
            raise UsageError("--from and --delimiter need --field", "Name the field with the text.")
        format = (self.source_format or require_table_format(path)) if self.fields else None
        is_same = (format, reference) == (self.source_format, self.reference)
        return self if is_same else replace(self, source_format=format, reference=reference)

    def for_lines(self) -> "Settings":
        """Return the settings for a file that is no table, whatever the others are."""
        return replace(self, fields=None, source_format=None, delimiter=None)

    def over(self, base: PipelineConfig, cwd: str | None = None) -> PipelineConfig:
        """Return `base`, whose paths are relative to `cwd`, overridden by what was given."""
        given: dict[str, Any] = {name: getattr(self, name) for name in OUTPUT_SETTINGS}
        if self.preprocessors is not None:
            specs = (p if isinstance(p, str) else None for p in self.preprocessors)
            given["preprocessors"] = tuple(specs)
        if self.reference is not None:
            given["aligned_to"] = relative(absolute(self.reference), cwd or self.folder)
        config = replace(base, **{name: v for name, v in given.items() if v is not None})
        if not Template(config.placeholder).keyed:
            return replace(config, key_id=None)
        key = Key.find(self.key_file)  # Without one, a reader is served the recorded pseudonyms.
        return replace(config, key_id=key.id_for(config.placeholder)) if key else config

    def source(self, path: str) -> Source:
        return Source(path, self.encoding, self.errors or "strict", self.max_line_bytes, self.table)

    @cached_property
    def pipeline(self) -> ResolvedPipeline:
        """The pipeline to run, with defaults for whatever was not given.

        It is resolved once, so each job makes its own copy of the settings.
        """
        chosen = ("rules",) if self.preprocessors is None else self.preprocessors
        stages = [make_stage(preprocessor, self.folder) for preprocessor in chosen]
        config = self.over(PipelineConfig())
        if not Template(config.placeholder).keyed:
            return ResolvedPipeline(stages, config, self.folder)
        if not (key := Key.find(self.key_file)):
            advice = f"Give --key-file FILE, or set {KEY_VARIABLE}. {MAKE_A_KEY}"
            raise UsageError(f"the placeholder {config.placeholder} needs a key", advice)
        config = replace(config, key_id=key.id_for(config.placeholder))
        return ResolvedPipeline(stages, config, self.folder, key)


@dataclass(frozen=True)
class Policy:
    """What a job accepts of a side file, and what it may do if there is none that it accepts."""

    is_run: bool = False
    """What is not given is the default. For a reader, it is what the side file records."""
    cached: bool = False
    """Never build. The source may be gone."""
    cache: bool = True
    """If false, no side file is read or kept."""
    force: bool = False
    """Build from nothing."""
    older_versions: bool = False
    """The results of a built-in's older version pass for fresh, as they do if `cached`."""
    as_is: bool = False
    """Take the side file whatever has become of the source or the pipeline, as `restore` must."""
    needs_ids: bool = False
    """A pipeline without an encoder is refused before line one."""
    check_blocks: bool = True
    """Look for damage before the first block is read, unless there could be no repair."""
    verify: bool = False
    """Read every byte, even of large files that seem untouched."""
    reads: bool = True
    """False for a job that only looks at side files, or removes them."""
    on_cluster: bool = False
    """Use the cluster that the settings name, if they do."""
    shows_progress: bool = False
    """Also while a side file is read. A build always shows it."""

    def __post_init__(self) -> None:
        if self.cached and (self.force or not self.cache):
            raise UsageError("--cached excludes --force and --no-cache", "Keep one of them.")

    def for_reference(self) -> "Policy":
        """Return the policy for the source that another is aligned to, which is needed whole."""
        return replace(self, cache=True, force=False, check_blocks=True, verify=False)


def as_preprocessors(given: Iterable[object] | object | None) -> tuple[object, ...] | None:
    """Return what the Python API takes, one spec or object or several, as a tuple."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(given)
    return None if given is None else (given,)


def check_choice(name: str, value: str | None, choices: Sequence[str | None]) -> None:
    if value not in choices:
        advice = f"Give one of {', '.join(filter(None, choices))}."
        raise UsageError(f"{name}={value!r} is not valid", advice)


def check_number(name: str, value: object, least: int = 1) -> None:
    """Raise unless a value is a whole number of at least `least`, or None for "not given"."""
    if value is not None and not (isinstance(value, SupportsIndex) and value.__index__() >= least):
        raise UsageError(f"{name}={value!r} is not valid", f"Give a whole number, {least} or more.")


NAME = "prep.toml"

_SETTINGS = {
    "preprocessors": list,
    "placeholder": str,
    "key_file": str,
    "format": str,
    "store": str,
    "encoding": str,
    "errors": str,
    "max_line_bytes": int,
    "jobs": int,
    "device": str,
    "fields": list,
    "from": str,
    "delimiter": str,
    "cache_dir": str,
}
_CLUSTER = {"scheduler": str, "shared_storage": bool}
_TOP_LEVEL = {
    "sources": list,
    "aligned": bool,
    "output_dir": str,
    "locale": str,
    "source_locale": str,
    "id": str,
    **_CLUSTER,
    "source": dict,
    "train": dict,
    **_SETTINGS,
}
_PER_SOURCE = {"side_file": str, **_SETTINGS}
_TRAINING = {
    **dict.fromkeys(("sources", "preprocessors", "labels"), list),
    **dict.fromkeys(("output", "eval"), str),
    **dict.fromkeys(("epochs", "max_steps", "batch_size", "eval_every", "seed", "tag_column"), int),
    **dict.fromkeys(("label_weights", "label_map"), dict),
    "valid_fraction": float,
}
_IN_WORDS = {
    float: "a number such as 0.1",
    list: "a list of strings",
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    dict: "a table",
}


@dataclass(frozen=True)
class ConfigFile:
    """A parsed and checked `prep.toml`, or an empty one where there is no file."""

    path: str = ""
    """Absolute, or empty where there is no file."""
    keys: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, path: str | None) -> "ConfigFile":
        """Read the file named, or else this folder's, if it has one."""
        if path is None and not os.path.exists(NAME):
            return cls()
        path = path or NAME
        keys = _checked(_parse(path), _TOP_LEVEL, path)
        keys["source"] = {
            name: _checked(table, _PER_SOURCE, f'{path}: source."{name}"')
            for name, table in keys.get("source", {}).items()
        }
        keys["train"] = _checked(keys.get("train", {}), _TRAINING, f"{path}: train")
        config = cls(os.path.abspath(path), keys)
        config._check_tables_apply(path)
        return config

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path)

    @property
    def aligned(self) -> bool:
        return bool(self.keys.get("aligned"))

    @property
    def output_dir(self) -> str | None:
        return self._path(self.keys["output_dir"]) if "output_dir" in self.keys else None

    def warn_if_foreign(self, note: Callable[[str], None]) -> None:
        """Warn if another user owns the file, and so chooses the code that runs as this one."""
        if self.path and sys.platform != "win32" and os.stat(self.path).st_uid != os.geteuid():
            note(
                f"{shortest(self.path)} belongs to another user, and any plugin that it names runs "
                "with your rights; read it, or name your own with --config"
            )

    def names(self) -> list[str]:
        """Return the sources as they are listed, with their folders and patterns."""
        return list(map(self._path, self._listed()))

    def sources(self) -> list[str]:
        return list(dict.fromkeys(path for name in self._listed() for path in self._expand(name)))

    def training(self) -> dict[str, Any]:
        """Return the table `[train]`, with its paths resolved, and `cwd` for its teacher's."""
        keys = {**self.keys.get("train", {}), "cwd": self.folder}
        if "sources" in keys:
            keys["sources"] = [path for name in keys["sources"] for path in self._expand(name)]
        return keys | {name: self._path(keys[name]) for name in ("output", "eval") if name in keys}

    def locales(self, locale: str | None, source_locale: str | None) -> dict[str, str | None]:
        """Return the checked locales for restoring: each as given, else the file's."""
        from prep_cli.localizing.localizer import find_localizer

        if locale is None:
            locale = self.keys.get("locale")
        if source_locale is None and locale is not None:
            source_locale = self.keys.get("source_locale")
        find_localizer(locale, source_locale)
        return {"locale": locale, "source_locale": source_locale}

    def reference_of(self, source: str) -> str | None:
        """Return the first of the sources, if they are aligned and this is a later one."""
        sources = self.sources() if self.aligned else []
        return sources[0] if any(same_file(source, later) for later in sources[1:]) else None

    def sides_of(self, source: str) -> tuple[str, ...]:
        """Return the sources, if they are the sides of one corpus and this is among them."""
        sources = self.sources() if self.aligned and len(self.keys.get("fields", ())) < 2 else []
        return tuple(sources) if any(same_file(source, side) for side in sources) else ()

    def settings_for(self, source: str, given: Mapping[str, Any]) -> Settings:
        """Resolve each setting: as given, else the source's own, else the general one."""
        chosen = {name: value for name, value in self.keys.items() if name in _SETTINGS | _CLUSTER}
        for name, table in self.keys.get("source", {}).items():
            if self._applies(name, source):
                chosen |= table
        for name in chosen.keys() & {"side_file", "cache_dir", "key_file"}:
            chosen[name] = self._path(chosen[name])
        if "preprocessors" in chosen and "preprocessors" not in given:
            chosen["cwd"] = self.folder
        settings = _settings(chosen | dict(given))
        is_aligned = self.aligned and len(settings.fields or ()) > 1
        return replace(settings, aligned_fields=True) if is_aligned else settings

    def _listed(self) -> list[str]:
        return list(self.keys.get("sources", self.keys.get("source", ())))

    def _path(self, name: str) -> str:
        return shortest(absolute(os.path.expanduser(name), self.folder))

    def _expand(self, name: str) -> list[str]:
        return list(map(self._path, expand(normalize(os.path.expanduser(name)), self.folder)))

    def _applies(self, name: str, source: str) -> bool:
        if is_inside(real(source), real(self._path(name))):
            return True
        from_here = relative(absolute(source), self.folder).replace(os.sep, "/")
        return fnmatchcase(from_here, name)

    def _check_tables_apply(self, path: str) -> None:
        """Raise for a `[source]` table that matches no source.

        A table under a misspelt name would silently leave its source to the general settings.
        """
        sources = self.sources()
        for name in self.keys["source"]:
            is_there = exists(self._expand(name)[0])
            is_one = name == escape(name) and not is_folder(self._path(name))
            if "side_file" in self.keys["source"][name] and not is_one:
                message = f'{path}: source."{name}" cannot share a side_file'
                raise UsageError(message, "Name one file.")
            if not (is_there or any(self._applies(name, source) for source in sources)):
                advice = f"{suggest(name, self.keys['sources'])}Name one of `sources`, or a file."
                raise UsageError(f'{path}: source."{name}" matches no source', advice)


def _settings(keys: Mapping[str, Any]) -> Settings:
    """Return the settings of these keys, of which `from` cannot be a name in Python."""
    return Settings(**{"source_format" if key == "from" else key: keys[key] for key in keys})


def _parse(path: str) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, "rb") as file:
            data = file.read()
        return tomllib.loads(data.decode(marked_encoding(data) or "utf-8"))
    except OSError as error:
        raise unreadable(path, error) from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: it is not UTF-8", "Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        advice = "Fix it there."
        if "\\" in str(error) or "hex" in str(error):
            advice = "A backslash stays as it is only between 'single quotes'."
        raise UsageError(f"{path}: not valid TOML: {error}", advice) from None


def _checked(table: object, types: Mapping[str, type], where: str) -> dict[str, Any]:
    """Return the table with its keys spelt as in Python, if each is known and its value fits."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} is not a table", 'Write [source."FILE"], and its keys below it.')
    keys: dict[str, Any] = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in types:
            raise UsageError(f"{where}: there is no key {written!r}", _choices(key, value, types))
        if key == "fields" and isinstance(value, list):  # A column's number needs no quotes.
            value = [str(item) if type(item) is int else item for item in value]
        items = value if isinstance(value, list) else []
        if type(value) is not types[key] or not all(isinstance(item, str) for item in items):
            near = "Did you mean 'sources'? " if key == "source" else ""
            advice = f"{near}Give {_IN_WORDS[types[key]]}."
            raise UsageError(f"{where}: {written} = {value!r} is not valid", advice)
        keys[key] = value
    try:
        _settings({key: value for key, value in keys.items() if key in _SETTINGS})
    except PrepError as error:
        raise UsageError(f"{where}: {error.message}", error.advice) from None
    return keys


def _choices(key: str, value: object, known: Collection[str]) -> str:
    if isinstance(value, dict) and known is _PER_SOURCE:
        return 'Put a name that has a dot in quotes: [source."train.de"].'
    if key in _TOP_LEVEL:
        return "Move it above the first [table]."
    return f"{suggest(key, known)}The keys are {', '.join(known)}."
