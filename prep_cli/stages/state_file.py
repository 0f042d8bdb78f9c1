"""A state file: what `prep fit` learnt for one preprocessor, as JSON."""

import json
import os
from typing import Any

from prep_cli.sources.source import unreadable
from prep_cli.system.paths import shortest
from preprocessors.contract import Stateful
from preprocessors.errors import PrepError

FORMAT = "corpus-prep state"
VERSION = 1


def state_path(instance: Stateful) -> str:
    path = getattr(instance, "state", None)
    if not (isinstance(path, str | os.PathLike) and os.path.basename(path)):
        advice = "Take an option `state`, and keep that path as self.state."
        raise PrepError(f"{type(instance).__name__} is Stateful, but names no state file", advice)
    return os.fspath(path)


def dump_state(instance: Stateful, state: Any) -> bytes:
    fields = {"format": FORMAT, "version": VERSION, "preprocessor": type(instance).__name__}
    try:
        text = json.dumps(fields | {"state": state}, ensure_ascii=False, allow_nan=False, indent=1)
        return f"{text}\n".encode()
    except (TypeError, ValueError) as error:
        advice = "Use what JSON has: lists, dicts, strings, finite numbers, booleans and None."
        raise PrepError(f"its state cannot be stored: {error}", advice) from None


def read_state(instance: Stateful, name: str) -> Any:
    """Return the state, from a file that this kind of preprocessor wrote."""
    path = shortest(state_path(instance))
    try:
        with open(path, "rb") as file:
            fields = json.load(file)
    except FileNotFoundError:
        advice = "Run `prep fit SOURCE` with the same preprocessors first."
        raise PrepError(f"{path}: no such file, so {name} has not been fitted", advice) from None
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        advice = "Move it away, and run `prep fit`."
        message = f"{path}: state file is truncated or not valid JSON: {error}"
        raise PrepError(message, advice) from None
    match fields:
        case {"format": format, "version": int(version)} if format == FORMAT and version > VERSION:
            raise PrepError(f"{path}: a newer prep wrote it, in version {version}", "Upgrade prep.")
        case {"format": str(format), "preprocessor": owner, "state": state} if format == FORMAT:
            if owner == type(instance).__name__:
                return state
            raise PrepError(f"{path} is the state of {owner}, not of {name}", "Name another file.")
    raise PrepError(f"{path}: prep did not write it", "Name another state file, or move it away.")
