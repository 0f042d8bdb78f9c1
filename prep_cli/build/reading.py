"""Read a side file's blocks, and report the progress in bytes of its source."""

from collections.abc import Generator
from contextlib import closing

from prep_cli.build.observer import Observer
from prep_cli.cache.side_file import Render, Rendered, SideFile


def read_with_progress(
    source: str, render: Render[Rendered], observer: Observer, cores: int, side_file: SideFile
) -> Generator[Rendered]:
    manifest = side_file.manifest
    line_bytes = manifest.source_size / max(1, manifest.lines)
    observer.begin(source, manifest.source_size)
    with closing(side_file.blocks(render, cores)) as blocks:
        try:
            for block, entry in zip(blocks, manifest.blocks, strict=True):
                yield block
                observer.advance(line_bytes * entry.lines)
        finally:
            observer.end()
