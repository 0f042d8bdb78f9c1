"""Whole blocks as lines of text, JSON or ids. Only ids need numpy."""

from functools import partial

from prep_cli.build.runtime import Runtime
from prep_cli.cache.side_file import Render, text_of
from prep_cli.masking.masked_block import MaskedBlock


def block_renderer(to: str, name: str | None, runtime: Runtime) -> Render[bytes]:
    """Return what gives a block's kept records. JSON records say their source's `name`."""
    if to == "jsonl":
        return partial(_to_jsonl, runtime, name)
    return _to_ids if to == "ids" else text_of


def _to_jsonl(runtime: Runtime, name: str | None, first_line: int, masked: MaskedBlock) -> bytes:
    from prep_cli.output.jsonl import fits_kernel, kept_jsonl

    scheduler = runtime.scheduler
    call = scheduler.call_here if fits_kernel(masked) else scheduler.executor.call
    return call(kept_jsonl, first_line, masked, name)


def _to_ids(_: int, masked: MaskedBlock) -> bytes:
    from prep_cli.output.ids import spell_ids

    return masked.kept_lines(spell_ids(masked.ids or masked.outputs["encoder"], b" "))
