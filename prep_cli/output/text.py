"""Records as lines of text, JSON or ids. It imports numpy only for ids and for selections."""

import os
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.source_set import SourceSet
from prep_cli.cache.side_file import Render, text_of
from prep_cli.masking.masked_block import MaskedBlock
from preprocessors.breaks import with_newlines


def render_source(source: CachedSource, to: str, *, named: bool, **how: bool) -> Generator[bytes]:
    """Yield all of a source's records in order. If `named`, JSON records say their source."""
    with ExitStack() as stack:
        render: Render[bytes] = _to_ids if to == "ids" else text_of
        if to == "jsonl":
            from prep_cli.output.jsonl import kept_jsonl

            is_read = any(os.path.exists(location.path) for location in source.locations)
            executor = stack.enter_context(source.use_scheduler()).executor
            executor.expect((source.source.size or 0) if is_read else 0, kept_jsonl.__module__)
            name = source.path if named else None
            render = partial(executor.call, partial(kept_jsonl, source=name))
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


def _to_ids(_: int, masked: MaskedBlock) -> bytes:
    from prep_cli.output.ids import spell_ids

    return masked.kept_lines(spell_ids(masked.ids or masked.outputs["encoder"], b" "))
