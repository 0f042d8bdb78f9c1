"""`--dropped`: a JSON object for each record that a filter drops."""

import json
from collections.abc import Iterable
from itertools import islice

from prep_cli.filtering import Reason
from prep_cli.output.files import Write

_CHUNK = 4096


def write_reasons(reasons: Iterable[Reason], write: Write) -> None:
    lines = map(_json, reasons)
    while chunk := "".join(islice(lines, _CHUNK)):
        write(chunk.encode())


def _json(reason: Reason) -> str:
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
