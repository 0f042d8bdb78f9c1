"""Records as lines of text, JSON or ids. It imports numpy only for ids and for selections."""

from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.source_set import SourceSet
from prep_cli.cache.side_file import Render, text_of
from prep_cli.masking.masked_block import MaskedBlock
from preprocessors.breaks import with_newlines

if TYPE_CHECKING:
    from prep_cli.executors.scheduler import Scheduler


def render_source(source: CachedSource, to: str, *, named: bool, **how: bool) -> Generator[bytes]:
    """Yield all of a source's records in order. If `named`, JSON records say their source."""
    with ExitStack() as stack:
        render: Render[bytes] = _to_ids if to == "ids" else text_of
        if to == "jsonl":
            scheduler = stack.enter_context(source.use_scheduler())
            render = partial(_to_jsonl, scheduler, source.path if named else None)
        yield from source.stream(render, **how)


def render_selection(
    sources: SourceSet, to: str, side: int | None, options: Mapping[str, Any], **how: bool
) -> Generator[bytes]:
    """Yield aligned sources side by side, or some of the records, or all in another order."""
    from prep_cli.dataset.reading import Reading, read_records
    from prep_cli.output.lines import to_lines

    render = partial(to_lines, sources.names, to, side)
    with closing(read_records(sources.groups, Reading.of(**options), render, **how)) as chunks:
        for lines in chunks:
            yield with_newlines(b"\n".join([*lines, b""]))


def _to_jsonl(
    scheduler: "Scheduler", name: str | None, first_line: int, masked: MaskedBlock
) -> bytes:
    from prep_cli.output.jsonl import fits_kernel, kept_jsonl

    call = scheduler.call_here if fits_kernel(masked) else scheduler.executor.call
    return call(kept_jsonl, first_line, masked, name)


def _to_ids(_: int, masked: MaskedBlock) -> bytes:
    from prep_cli.output.ids import spell_ids

    return masked.kept_lines(spell_ids(masked.ids or masked.outputs["encoder"], b" "))
