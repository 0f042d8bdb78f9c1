"""The model file: a `.npz` of plain arrays. It holds no pickle, and is checked on loading.

- `about`: JSON with `format`, `version`, `labels`, and `training`, which says whose labels it had.
- `keys`, `widths`: each feature's 64-bit hash, and its number of rows in `weights`: one a position.
- `weights`: after five rows of zeros, a column for outside, then begin, inside, end and single for
  each label.
- `moves`: the score of each tag after each other.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preprocessors.builtins.tagger.model import BLANK_ROWS, Model
from preprocessors.builtins.tagger.tags import tag_count
from preprocessors.device import to_host
from preprocessors.errors import PrepError
from preprocessors.labels import LABEL

FORMAT = "corpus-prep tagger"
VERSION = 1

_DTYPES = {"keys": "<u8", "widths": "u1", "weights": "<f2", "moves": "<f4"}
_UNREADABLE = (
    ValueError,
    KeyError,
    TypeError,
    EOFError,
    MemoryError,
    RuntimeError,
    zlib.error,
    zipfile.BadZipFile,
)


def pack_arrays(about: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    """Return a `.npz` file, in which the array `about` holds JSON."""
    file = io.BytesIO()
    np.savez(file, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)
    return file.getvalue()


def unpack_arrays(path: str) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Read a file that `pack_arrays` made. Raises ValueError for any other."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                about = dict(json.loads(np.asarray(archive["about"]).tobytes()))
                return about, {
                    name: np.asarray(archive[name]) for name in archive if name != "about"
                }
        except (*_UNREADABLE, OSError) as error:
            raise ValueError(error) from error


def dump_model(model: Model) -> bytes:
    about = {"format": FORMAT, "version": VERSION, "labels": model.labels, "training": model.about}
    arrays = zip(_DTYPES, (model.keys, model.widths, model.weights, model.transitions), strict=True)
    return pack_arrays(
        about, {name: to_host(array).astype(_DTYPES[name]) for name, array in arrays}
    )


def read_model(path: str) -> Model:
    advice = "Name a file that `prep train` wrote."
    try:
        about, arrays = unpack_arrays(path)
        if about.get("format") != FORMAT:
            raise ValueError("it has another format")
        if about["version"] > VERSION:
            raise PrepError(
                f"{path}: a newer prep wrote it, in version {about['version']}", "Upgrade prep."
            )
        return _checked(about, arrays)
    except OSError as error:
        raise PrepError(f"tagger: {path}: cannot read: {error.strerror}", advice) from None
    except _UNREADABLE as error:
        raise PrepError(
            f"{path}: the file is truncated or not a tagger model ({error})", advice
        ) from None


def _checked(about: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Model:
    labels, tags = tuple(about["labels"]), tag_count(len(about["labels"]))
    if not all(map(LABEL.fullmatch, labels)):
        raise ValueError("a label is not valid")
    keys, widths = arrays["keys"], arrays["widths"]
    shapes = {
        "keys": (keys.size,),
        "widths": (keys.size,),
        "weights": (BLANK_ROWS + int(widths.sum()), tags),
        "moves": (tags, tags),
    }
    for name, shape in shapes.items():
        array = arrays[name]
        fits = (array.shape, array.dtype) == (shape, np.dtype(_DTYPES[name]))
        if not (fits and np.isfinite(array).all()):
            raise ValueError(f"its {name} do not fit")
    # With rows to spare, no key can reach past the end, whatever width the file gives it.
    weights = np.zeros((len(arrays["weights"]) + BLANK_ROWS, tags), np.float32)
    weights[:-BLANK_ROWS] = arrays["weights"]
    return Model(labels, keys, widths, weights, arrays["moves"], about["training"])
