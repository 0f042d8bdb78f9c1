"""`prep restore`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from prep_cli.cli import options
from preprocessors.errors import PrepError

if TYPE_CHECKING:
    from prep_cli.sources.source import Source

_GROWTH = 16
"""Placeholders can make a line this much longer than the longest that a source may have."""


@click.command()
@click.argument("source", type=options.FILE)
@click.argument("masked", type=options.FILE, default="-")
@click.option("--strict", is_flag=True, help="Exit 1 if a placeholder is missing or unknown.")
@options.written_file("--report", help="List the problems, as JSON, by line.")
@options.output
@options.shared_options
def restore(
    source: str, masked: str, strict: bool, report: str | None, output: str | None, **shared: Any
) -> None:
    """Put SOURCE's entities back into MASKED (default: stdin), which has a line for each of its.

    \b
    Example:
      prep stream test.en | my-model | prep restore test.en
    """
    import json

    from prep_cli.cli import output as out
    from prep_cli.cli.request import open_sources
    from prep_cli.masking.restore import PROBLEMS
    from prep_cli.output.restore import restore_lines
    from prep_cli.sources.source import Source

    request = open_sources([source], shared, several=False, outputs=[output, report])
    (cached,) = request.sources
    inputs = [*out.own_files([cached]), masked]
    out.refuse_overwriting(output, inputs)
    out.refuse_overwriting(report, [*inputs, *filter(None, [output])])
    limit, errors = cached.settings.max_line_bytes * _GROWTH, cached.settings.errors or "strict"
    text = Source(masked, "utf-8", errors, limit)
    counts: Counter[str] = Counter()
    first_bad = None

    with out.opened(output, [cached], originals=True) as write:
        with ExitStack() as stack:
            write_report = stack.enter_context(out.opened(report, [cached])) if report else None
            lines = restore_lines(cached, _chunks(text), text.name)
            stack.enter_context(closing(lines))
            while chunk := list(islice(lines, 4096)):
                write("\n".join([*chunk, ""]).encode())
                for line in (line for line in chunk if line.has_problems):
                    problems = {name: getattr(line, name) for name in PROBLEMS}
                    counts.update({name: len(found) for name, found in problems.items()})
                    if not first_bad and (bad := [*line.missing, *line.unknown]):
                        what = "missing" if line.missing else "unknown"
                        first_bad = f"{text.name}:{line.line}: {bad[0]} is {what}"
                    if write_report:
                        write_report(f"{json.dumps({'line': line.line} | problems)}\n".encode())
        totals = ", ".join(f"{counts[name]:,} {name}" for name in PROBLEMS)
        if strict and first_bad:
            advice = f"{report} lists them." if report else "--report FILE lists them by line."
            raise PrepError(f"{first_bad}; in all, {totals}", advice)
        if counts:
            summary = f"{first_bad}; in all," if first_bad else f"{text.name}: placeholders:"
            request.console.note(f"{summary} {totals}")


def _chunks(text: "Source") -> Iterator[bytes]:
    from prep_cli.sources.files import EncodingError

    try:
        yield from (block.data for block in text.reader())
    except EncodingError as error:  # Its advice names --encoding, which here is about the source.
        raise PrepError(error.message, "Convert it to UTF-8, or pass --errors replace.") from None
