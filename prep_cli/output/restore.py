"""Restore a whole line-aligned text from a source's side file."""

import tempfile
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from typing import IO

from prep_cli.build.cached_source import CachedSource
from prep_cli.build.errors import line_counts_differ, require_spans
from prep_cli.cache.records import RecordBlock
from prep_cli.cache.side_file import SideFile
from prep_cli.masking.restore import Restored
from prep_cli.system.atomic import writing


def restore_lines(cached: CachedSource, chunks: Iterable[bytes], name: str) -> Generator[Restored]:
    """Return the restored lines of a text that comes in `chunks` of whole lines.

    The chunks are read to the end, and counted, before this returns: whoever writes them may still
    be building the side file, and would wait for ever on a full pipe.
    """
    with ExitStack() as stack:
        lines = 0
        with writing(tempfile.gettempdir()):
            spool = stack.enter_context(tempfile.TemporaryFile())
            for chunk in chunks:
                spool.write(chunk)
                lines += chunk.count(b"\n")
            spool.seek(0)
        side_file = cached.open_for_restoring()
        require_spans(side_file.manifest, "restore")
        if lines != side_file.manifest.lines:
            raise line_counts_differ({cached.path: side_file.manifest.lines, name: lines})
        return _restore(side_file, spool, stack.pop_all())


def _restore(side_file: SideFile, spool: IO[bytes], stack: ExitStack) -> Generator[Restored]:
    with stack, closing(side_file.blocks(RecordBlock, 1)) as blocks:
        for block in blocks:
            for record in block.records(0, len(block)):
                yield record.restore(spool.readline()[:-1].decode())
