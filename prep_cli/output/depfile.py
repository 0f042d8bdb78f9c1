"""A Makefile fragment that lists what a run depended on."""

import os
import re

from prep_cli.cache.manifest import Inputs
from prep_cli.system.paths import files_in, shortest


def depfile_text(runs: dict[tuple[str, ...], Inputs]) -> bytes:
    """Return the rules. `runs` has the inputs of each side file and the outputs made from it."""
    rules: list[str] = []
    helpers: dict[str, None] = {}
    for made, inputs in runs.items():
        # An absent file cannot be listed: Make would then remake the target every time.
        existing = filter(os.path.exists, inputs)
        paths = [file for path in existing for file in (path, *files_in(path))]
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
