"""`prep.toml`, whose paths are relative to its own folder."""

import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from glob import escape
from typing import Any

from prep_cli.masking.placeholders import KEY_VARIABLE, NONE, own_key_path
from prep_cli.sources.compression import split_compression
from prep_cli.sources.discovery import expand
from prep_cli.sources.source import Source, table_format, unreadable
from prep_cli.stages.registry import BUILT_INS, built_in
from prep_cli.stages.settings import PSEUDONYM, Settings, WholePipeline
from prep_cli.stages.stage import Spec
from prep_cli.system.paths import (
    absolute,
    exists,
    is_folder,
    is_inside,
    real,
    relative,
    same_file,
    shortest,
)
from prep_cli.system.storage import normalize
from preprocessors.contract import Encoder, Filter, Rewriter
from preprocessors.errors import PrepError, UsageError, suggest
from preprocessors.helpers.bom import marked_encoding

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
    "skip_fields": list,
    "from": str,
    "delimiter": str,
    "cache_dir": str,
}
_CLUSTER = {"scheduler": str, "shared_storage": bool}
_TOP_LEVEL = {
    "sources": list,
    "aligned": bool,
    "prune": bool,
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
    **dict.fromkeys(("output", "eval", "init"), str),
    "network_only": bool,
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

    def warn_if_foreign(self, warn: Callable[[str], None]) -> None:
        """Warn if another user owns the file, and so chooses the code that runs as this one."""
        if self.path and sys.platform != "win32" and os.stat(self.path).st_uid != os.geteuid():
            warn(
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
        return keys | {
            name: self._path(keys[name]) for name in ("output", "eval", "init") if name in keys
        }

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
        added = given.get("preprocessors", ())
        if "preprocessors" in chosen and not isinstance(added, WholePipeline):
            given = {**given, **self._with_added(chosen["preprocessors"], added)}
        given = dict(given)
        if given.pop("redacts", False):
            chosen = _redacting_defaults(source, chosen, given)
            given["preprocessors"] = _with_redacting(given.get("preprocessors", ()), added)
        settings = _settings(chosen | given)
        is_aligned = self.aligned and len(settings.fields or ()) > 1
        return replace(settings, aligned_fields=True) if is_aligned else settings

    def _with_added(self, configured: Sequence[str], added: Sequence[object]) -> dict[str, Any]:
        """Return the settings for both lists together. No extractor is ever removed."""
        added = [item for item in added if item not in configured]
        replaced = set(map(_role, added)) - {None}
        kept = [spec for spec in configured if not replaced or _role(spec) not in replaced]
        here = os.getcwd()
        needs_here = here != self.folder and any(_names_file(item, here) for item in added)
        if needs_here and any(_names_file(spec, self.folder) for spec in kept):
            message = f"-p and {shortest(self.path)} name files from different folders"
            raise UsageError(message, "Give absolute paths in -p, or move it into the file.")
        return {"preprocessors": [*kept, *added], "cwd": None if needs_here else self.folder}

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


MAX_DOCUMENT_BYTES = 1 << 20
"""`prep redact` reads a text file up to this size as one record."""

_FOR_ANOTHER_JOB = "fields", "skip_fields", "store"
"""The keys of prep.toml that `prep redact` ignores, as they would leave more in the clear."""


def _redacting_defaults(
    source: str, configured: dict[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the configured settings as `prep redact` takes them, with its defaults."""
    chosen = {name: value for name, value in configured.items() if name not in _FOR_ANOTHER_JOB}
    if chosen.get("placeholder", NONE) == NONE:
        chosen["placeholder"] = PSEUDONYM
    keys = {*chosen, *given}
    if keys.isdisjoint({"from", "source_format", "fields"}) and _is_document(source):
        chosen["from"] = "documents"
    if "key_file" not in keys and not os.environ.get(KEY_VARIABLE):
        chosen["key_file"] = own_key_path()
    return chosen


def _is_document(source: str) -> bool:
    if table_format(source) or (size := Source(source).size) is None:
        return False
    name, compression = split_compression(source)
    return name.lower().endswith(".eml") or (size <= MAX_DOCUMENT_BYTES and not compression)


def _with_redacting(specs: Sequence[object], added: Sequence[object]) -> list[object]:
    """Return the specs after `pii` and `names`. Only `-p` can give `names` other options."""
    has_names = any(isinstance(spec, str) and Spec.parse(spec).target == "names" for spec in added)
    defaults = ["pii"] if has_names else ["pii", "names"]
    return [*(name for name in defaults if name not in specs), *specs]


def _role(item: object) -> type | None:
    """Return what a preprocessor shares with those that it replaces, if it replaces any."""
    if isinstance(item, str):
        name = Spec.parse(item).target
        factory: type = built_in(name) if name in BUILT_INS else object
    else:
        factory = type(item)
    if issubclass(factory, Encoder):
        return Encoder
    return factory if issubclass(factory, Filter | Rewriter) else None


def _names_file(item: object, folder: str) -> bool:
    """Tell whether a preprocessor depends on the folder that its paths are relative to."""
    if not isinstance(item, str):
        return True
    spec = Spec.parse(item)
    module = spec.target.rpartition(":")[0]
    words = [module, f"{module}.py", module.partition(".")[0], *spec.options.values()]
    paths = [word for word in words if word and not os.path.isabs(os.path.expanduser(word))]
    return spec.options.get("state") in paths or any(exists(absolute(p, folder)) for p in paths)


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
        if key.endswith("fields") and isinstance(value, list):  # A column's number needs no quotes.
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
