"""Model lookup: in a folder, in Hugging Face's cache, or by download."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from typing import ClassVar, NamedTuple

from preprocessors.contract import Preprocessor
from preprocessors.errors import PrepError, first_line, require_extra

HUB_NAME = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)
COMMIT = re.compile(r"[0-9a-fA-F]{5,40}")


class ModelLayout(NamedTuple):
    """The files that make a model of some kind."""

    extra: str
    files: tuple[str, ...]
    """Names or patterns, in download order. The last is needed, so a partial download shows."""
    needed: tuple[tuple[str, ...], ...]
    """Groups of files. A model needs one file of each group."""
    check: Callable[[Path, str], object] = lambda first_file, name: None
    """Refuses a model by its first file, before the others are fetched."""

    def first_missing(self, present: Collection[str]) -> str:
        missing = (group for group in self.needed if not _matching(present, group))
        return " or ".join(next(missing, ()))


class LocalModel(NamedTuple):
    """A model on this disk. `commit` is empty unless it came from the Hub."""

    layout: ModelLayout
    folder: Path
    commit: str = ""

    def files(self) -> list[Path]:
        paths = (
            self.folder / file
            for name in self.layout.files
            for file in sorted(glob(name, root_dir=self.folder))
        )
        return list(filter(os.path.isfile, paths))

    def missing_file(self) -> str:
        return self.layout.first_missing({path.name for path in self.files()})


class UsesHubModel(Preprocessor):
    """A second base class, for a built-in whose `model` is a folder or a name on the Hub.

    A model from the Hub is known by its commit, and one in a folder by its files.
    """

    model_options = ("model",)
    layout: ClassVar[ModelLayout]

    model: str
    _loaded: LocalModel | None = None

    def revision(self) -> str | None:
        found = self._local_model()
        return found.commit if found else None

    def files(self) -> Sequence[str | Path]:
        found = self._local_model()
        return found.files() if found and not found.commit else []

    def _fetch_folder(self, optional: str = "") -> Path:
        """Return the model's folder. From now on, the revision is that of this copy."""
        self._loaded = fetch(self.model, self.layout)
        if optional and self._loaded.commit:
            _download_if_offered(self.model.partition("@")[0], self._loaded, optional)
        return self._loaded.folder

    def _local_model(self) -> LocalModel | None:
        return self._loaded or find(self.model, self.layout)


def find(model: str, layout: ModelLayout) -> LocalModel | None:
    """Return the folder `model`, else the local copy of `name[@revision]`, if there is one."""
    folder = os.path.expanduser(model)
    if os.path.isdir(folder):
        return LocalModel(layout, Path(folder))
    match = HUB_NAME.fullmatch(model)
    return _local_copy(match[1], match[2] or "main", layout) if match else None


def fetch(model: str, layout: ModelLayout) -> LocalModel:
    """Return a complete model, downloading it if need be."""
    if found := find(model, layout):
        _require_complete(model, found.missing_file())
        return found
    if not (match := HUB_NAME.fullmatch(model)):
        raise _unknown(model)
    return _download(match[1], match[2] or "main", layout)


def _local_copy(name: str, revision: str, layout: ModelLayout) -> LocalModel | None:
    try:
        copies, references = _complete_copies(name, layout), _references(name)
    except OSError:  # A cache hit must not fail. A download reports the reason.
        return None
    if commit := references.pop(revision, None):
        found = [copy for copy in copies if copy.commit == commit]
        if not found and revision == "main":
            # Any tool that fetches one file of a newer commit moves main. A copy that another
            # branch or tag names may be a different model.
            others = {to for reference, to in references.items() if not to.startswith(reference)}
            found = [copy for copy in copies if copy.commit not in others][:1]
    elif COMMIT.fullmatch(revision):
        found = [copy for copy in copies if copy.commit.startswith(revision.lower())]
    else:
        found = []
    return found[0] if len(found) == 1 else None


def _complete_copies(name: str, layout: ModelLayout) -> list[LocalModel]:
    """Return the snapshots that lack nothing, the last downloaded first."""
    copies = [LocalModel(layout, path, path.name) for path in _repository(name).glob("snapshots/*")]
    return sorted(
        (copy for copy in copies if not copy.missing_file()),
        key=lambda copy: (copy.files()[-1].lstat().st_mtime_ns, copy.commit),
        reverse=True,
    )


def _references(name: str) -> dict[str, str]:
    """Return the commit of each branch and tag that has been fetched."""
    folder = _repository(name) / "refs"
    return {
        path.relative_to(folder).as_posix(): path.read_text("ascii", "replace").strip()
        for path in folder.rglob("*")
        if os.path.isfile(path)
    }


def _repository(name: str) -> Path:
    # The cache's layout is documented, and importing huggingface_hub would slow every cache hit.
    return _hub_cache() / f"models--{name.replace('/', '--')}"


def _hub_cache() -> Path:
    user_cache = os.getenv("XDG_CACHE_HOME", "~/.cache")
    home = os.getenv("HF_HOME", os.path.join(user_cache, "huggingface"))
    cache = os.getenv("HF_HUB_CACHE", os.getenv("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub")))
    return Path(os.path.expandvars(os.path.expanduser(cache)))


def _download(name: str, revision: str, layout: ModelLayout) -> LocalModel:
    require_extra(layout.extra, "huggingface_hub")
    from huggingface_hub import errors, hf_hub_download, model_info

    def get(file: str, at: str) -> Path:
        return Path(hf_hub_download(name, file, revision=at, cache_dir=_hub_cache()))

    try:
        # Unlike a download, this fails at once without a network.
        listing = model_info(name, revision=revision, timeout=15).siblings or ()
        offered = {file.rfilename for file in listing if "/" not in file.rfilename}
        _require_complete(name, layout.first_missing(offered))
        first = get(layout.files[0], revision)
        layout.check(first, name)
        for file in _matching(offered, layout.files):
            get(file, first.parent.name)
    except PrepError:
        raise
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise _unknown(name) from error
    except errors.RevisionNotFoundError as error:
        advice = "After @, give a branch, a tag or a commit."
        raise PrepError(f"{name} has no revision {revision!r}", advice) from error
    except Exception as error:  # Which ones depends on the HTTP library of the installed version.
        reason = first_line(error) or type(error).__name__
        message = f"cannot download {name}, and there is no local copy"
        advice = "Check the name and the connection, or copy the model here and pass model=FOLDER."
        if copies := _complete_copies(name, layout):
            here = " or ".join(f"model={name}@{copy.commit[:12]}" for copy in copies)
            message = f"cannot download {name}@{revision}"
            advice = f"Check the connection, or use a local copy of another revision: {here}."
        raise PrepError(f"{message} ({reason})", advice) from error
    return LocalModel(layout, first.parent, first.parent.name)


def _download_if_offered(name: str, copy: LocalModel, file: str) -> None:
    """Download an optional file, which another tool may have left out of the model's copy."""
    absent = _repository(name) / ".no_exist" / copy.commit / file  # As huggingface_hub notes it.
    if (copy.folder / file).exists() or absent.exists():
        return
    require_extra(copy.layout.extra, "huggingface_hub")
    from huggingface_hub import errors, hf_hub_download

    try:
        hf_hub_download(name, file, revision=copy.commit, cache_dir=_hub_cache())
    except Exception as error:
        is_missing = isinstance(error, errors.EntryNotFoundError)
        if not is_missing or isinstance(error, errors.LocalEntryNotFoundError):
            message = f"the copy of {name} lacks {file}, and it cannot be downloaded"
            advice = f"Check the connection, or let prep guess what it says: model={copy.folder}."
            raise PrepError(f"{message} ({first_line(error)})", advice) from error


def _matching(names: Collection[str], patterns: Iterable[str]) -> list[str]:
    return [name for pattern in patterns for name in sorted(names) if fnmatchcase(name, pattern)]


def _require_complete(model: str, missing: str) -> None:
    if missing:
        how = "save_pretrained(FOLDER) the model and its tokenizer, and pass model=FOLDER"
        raise PrepError(f"the model {model} has no {missing}", f"With transformers, {how}.")


def _unknown(model: str) -> PrepError:
    message = f"the model {model!r} is neither a folder nor a public model on the Hugging Face Hub"
    return PrepError(message, "Check the spelling. A private or gated model needs HF_TOKEN.")
