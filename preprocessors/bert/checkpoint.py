"""Where a model's files are: in a folder, or in Hugging Face's cache after a download."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from preprocessors.bert.architecture import read_architecture
from preprocessors.errors import PrepError, require_extra

CONFIG, WEIGHTS = "config.json", "model.safetensors"
VOCABULARIES = ("vocab.txt", "tokenizer.json")
# The weights come last: once they are there, an interrupted download has left nothing out.
FILES = (CONFIG, "tokenizer_config.json", "added_tokens.json", *VOCABULARIES, WEIGHTS)
HUB_NAME = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)
COMMIT = re.compile(r"[0-9a-fA-F]{5,40}")


class Checkpoint(NamedTuple):
    """A model on this disk. `commit` is empty unless it came from the Hub."""

    folder: Path
    commit: str = ""

    def files(self) -> list[Path]:
        return [path for name in FILES if os.path.isfile(path := self.folder / name)]

    def lacks(self) -> str:
        return _first_missing({path.name for path in self.files()})


def find_checkpoint(model: str) -> Checkpoint | None:
    """Return the folder `model`, else the local copy of `name[@revision]`, if there is one."""
    folder = os.path.expanduser(model)
    if os.path.isdir(folder):
        return Checkpoint(Path(folder))
    match = HUB_NAME.fullmatch(model)
    return _local_copy(match[1], match[2] or "main") if match else None


def fetch_checkpoint(model: str) -> Checkpoint:
    """Return a complete model, downloading it if need be."""
    if found := find_checkpoint(model):
        _require_complete(model, found.lacks())
        return found
    if not (match := HUB_NAME.fullmatch(model)):
        raise _unknown(model)
    return _download(match[1], match[2] or "main")


def _local_copy(name: str, revision: str) -> Checkpoint | None:
    try:
        copies, references = _complete_copies(name), _references(name)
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


def _complete_copies(name: str) -> list[Checkpoint]:
    """Return the snapshots that lack nothing, the last downloaded first."""
    copies = [Checkpoint(path, path.name) for path in _repository(name).glob("snapshots/*")]
    return sorted(
        (copy for copy in copies if not copy.lacks()),
        key=lambda copy: ((copy.folder / WEIGHTS).lstat().st_mtime_ns, copy.commit),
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
    home = os.getenv(
        "HF_HOME", os.path.join(os.getenv("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    )
    cache = os.getenv("HF_HUB_CACHE", os.getenv("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub")))
    return Path(os.path.expandvars(os.path.expanduser(cache)))


def _download(name: str, revision: str) -> Checkpoint:
    require_extra("ner", "huggingface_hub")
    from huggingface_hub import errors, hf_hub_download, model_info

    def fetch(file: str, at: str) -> Path:
        return Path(hf_hub_download(name, file, revision=at, cache_dir=_hub_cache()))

    try:
        # Unlike a download, this fails at once without a network.
        listing = model_info(name, revision=revision, timeout=15).siblings or ()
        offered = {file.rfilename for file in listing}
        _require_complete(name, _first_missing(offered))
        config = fetch(CONFIG, revision)
        read_architecture(config, name)  # Refuse a model before fetching its weights.
        for file in FILES:
            if file in offered:
                fetch(file, config.parent.name)
    except PrepError:
        raise
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise _unknown(name) from error
    except errors.RevisionNotFoundError as error:
        raise PrepError(
            f"{name} has no revision {revision!r}", "After @, give a branch, a tag or a commit."
        ) from error
    except Exception as error:  # Which ones depends on the HTTP library of the installed version.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        if copies := _complete_copies(name):
            here = " or ".join(f"model={name}@{copy.commit[:12]}" for copy in copies)
            raise PrepError(
                f"cannot download {name}@{revision} ({reason})",
                f"Check the connection, or use a local copy of another revision: {here}.",
            ) from error
        raise PrepError(
            f"cannot download {name}, and there is no local copy ({reason})",
            "Check the name and the connection, or copy the model here and pass model=FOLDER.",
        ) from error
    return Checkpoint(config.parent, config.parent.name)


def _first_missing(present: set[str]) -> str:
    needed = [(CONFIG,), (WEIGHTS,), VOCABULARIES]
    return next((" or ".join(either) for either in needed if present.isdisjoint(either)), "")


def _require_complete(model: str, missing: str) -> None:
    if missing:
        raise PrepError(
            f"the model {model} has no {missing}",
            "With transformers, save_pretrained(FOLDER) the model and its tokenizer, "
            "and pass model=FOLDER.",
        )


def _unknown(model: str) -> PrepError:
    return PrepError(
        f"the model {model!r} is neither a folder nor a public model on the Hugging Face Hub",
        "Check the spelling. A private or gated model needs HF_TOKEN.",
    )
