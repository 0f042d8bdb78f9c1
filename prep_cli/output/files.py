"""What outputs are written through, and the two files about a run: depfile and dropped."""

import io
import os
import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import IO, TYPE_CHECKING, Any, cast

from prep_cli.cache.manifest import Inputs
from prep_cli.system.dependencies import LISTING, split_lookup
from prep_cli.system.paths import files_in, shortest

if TYPE_CHECKING:
    from prep_cli.filtering import Reason

Write = Callable[[bytes], object]


def as_file(write: Write) -> IO[bytes]:
    """Return a file, which cannot seek, for libraries that want one."""
    return cast(IO[bytes], _Sink(write))


class _Sink(io.RawIOBase):
    """A file that passes its bytes to a function."""

    def __init__(self, write: Write) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._write(chunk := bytes(data))
        return len(chunk)


def depfile_text(runs: dict[tuple[str, ...], Inputs]) -> bytes:
    """Return the rules. `runs` has the inputs of each side file and the outputs made from it."""
    rules: list[str] = []
    helpers: dict[str, None] = {}
    for made, inputs in runs.items():
        # An absent file cannot be listed: Make would then remake the target every time.
        existing = filter(os.path.exists, inputs)
        paths = [file for path in existing for file in (path, *files_in(path))]
        listed = (folder for kind, folder in map(split_lookup, inputs) if kind == LISTING)
        paths += filter(os.path.isdir, listed)
        source, *others = (_escape(shortest(path)) for path in paths)
        targets = " ".join(map(_escape, made))
        rules.append(f"{targets}: {' '.join([source, *others])}\n")
        helpers |= dict.fromkeys(others)
    # With an empty rule, a file that is deleted makes Make run prep instead of stopping.
    return os.fsencode("".join([*rules, *(f"\n{path}:\n" for path in helpers)]))


def _escape(path: str) -> str:
    # Make has no way to quote these that works on both sides of a rule, but it expands wildcards.
    path = re.sub(r"[\0-\x1f\x7f\\;=|%*\[\]()&$]|^~", "?", path.replace(os.sep, "/"))
    return re.sub("[ #:]", r"\\\g<0>", path)


_CHUNK = 4096


def write_reasons(reasons: "Iterable[Reason]", write: Write) -> None:
    lines = map(_json, reasons)
    while chunk := "".join(islice(lines, _CHUNK)):
        write(chunk.encode())


def _json(reason: "Reason") -> str:
    import json

    fields = {
        "source": reason.source,
        "line": reason.line,
        "filter": reason.filter,
        "check": reason.check,
        "score": int(reason.score) if reason.score.is_integer() else reason.score,
    }
    if earlier := reason.duplicate_of:
        fields["duplicate_of"] = {"source": earlier[0], "line": earlier[1]}
    return json.dumps(fields, separators=(",", ":")) + "\n"
