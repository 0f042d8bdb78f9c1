"""Errors about a side file that cannot be used, with the command that rebuilds it."""

import os
import shlex
from dataclasses import replace

from prep_cli.cache.freshness import CacheStatus, recorded_cwd, recorded_reference
from prep_cli.cache.manifest import Manifest
from prep_cli.masking.masked_block import MaskedBlock, needs_spans
from prep_cli.masking.placeholders import Template
from prep_cli.masking.pseudonyms import KEY_VARIABLE
from prep_cli.stages.settings import OUTPUT_SETTINGS, PipelineConfig, Settings
from prep_cli.system.paths import absolute, relative, shortest
from preprocessors.errors import NotCachedError, PrepError, UsageError


def needs_ids(source: str) -> UsageError:
    return UsageError(
        f"{source} has no ids, as its pipeline has no encoder",
        "Add one, such as 'vocab state=vocab.json' after `prep fit`, or 'tokenizer model=NAME'.",
    )


def needs_text(what: str) -> UsageError:
    return UsageError(
        f"--store spans keeps no text, and {what}",
        "Leave that out, or give --store text.",
    )


def require_spans(manifest: Manifest, purpose: str) -> None:
    for fingerprint in manifest.active:
        if fingerprint.kind == "plain":
            raise needs_spans(purpose, fingerprint.name)


def with_spans(purpose: str, first_line: int, block: MaskedBlock) -> tuple[int, MaskedBlock]:
    """Pass a block on, unless its entities come from a plain `preprocess`."""
    if "plain" in block.outputs:
        raise needs_spans(purpose)
    return first_line, block


def line_counts_differ(counts: dict[str, int]) -> PrepError:
    listing = ", and ".join(f"{name} has {count:,}" for name, count in counts.items())
    advice = "Line N of each must go with line N of the other: find where one was lost or split."
    return PrepError(f"the numbers of lines differ: {listing}", advice)


def wanted_config(status: CacheStatus, settings: Settings) -> PipelineConfig:
    """Return the pipeline that a reading command asks for: its flags over the recorded one."""
    if not (header := status.header):
        return settings.over(PipelineConfig())
    first = recorded_reference(status.location, header)
    base = header.config if settings.preprocessors is None else PipelineConfig()
    return settings.over(replace(base, aligned_to=first and relative(first, settings.folder)))


def not_replaceable(
    source: str, status: CacheStatus, settings: Settings, kind: type[PrepError] = PrepError
) -> PrepError:
    """Return the error for a file that is where the side file belongs, and is not prep's."""
    remedy = "Upgrade prep" if status.state == "newer" else "Move it away"
    advice = f"{remedy}, or replace it. {how_to_refresh(source, status, settings, force=True)}"
    return kind(f"{status.location.path}: {status.reasons[0]}", advice)


def not_fresh(source: str, status: CacheStatus, settings: Settings) -> PrepError:
    """Return the error for a reader that may not rebuild the side file."""
    if not status.is_ours:
        return not_replaceable(source, status, settings, NotCachedError)
    advice = how_to_refresh(source, status, settings, force=status.state == "fresh")
    if status.state == "missing":
        return NotCachedError(f"{source} has no side file", advice)
    if status.state == "fresh":
        return NotCachedError(f"{source}: only `prep run` runs a recorded pipeline", advice)
    reasons = "; ".join(status.reasons)
    if status.state == "stale":
        return NotCachedError(f"{status.location.path} is stale: {reasons}", advice)
    return NotCachedError(f"{status.location.path}: {reasons}", advice)


def how_to_refresh(source: str, status: CacheStatus, settings: Settings, *, force: bool) -> str:
    """Return advice with the `prep run` command that makes the side file fresh."""
    config, default = wanted_config(status, settings), PipelineConfig()
    specs = [spec for spec in config.preprocessors if spec is not None]
    if len(specs) < len(config.preprocessors) or not specs:
        return "Its pipeline came from Python: call Corpus.run() there."

    prefix, side_file, cwd = "", settings.side_file, settings.folder
    if status.header and settings.preprocessors is None:
        cwd = recorded_cwd(status.location, status.header)
    first = config.aligned_to and absolute(config.aligned_to, settings.folder)
    sources = [shortest(first), source] if first else [source]
    has_paths = any(":" in spec or "=" in spec for spec in specs)
    if has_paths and cwd != os.getcwd() and os.path.isdir(cwd):
        prefix = f"cd {shlex.quote(relative(cwd, os.getcwd()))} && "
        sources = [relative(path, cwd) for path in sources]
        side_file = side_file and relative(side_file, cwd)

    words = ["prep", "run", *sources, *(["--aligned"] if first else [])]
    if config.preprocessors != default.preprocessors:
        words += [word for spec in specs for word in ("-p", spec)]
    for setting in OUTPUT_SETTINGS:
        if getattr(config, setting) != getattr(default, setting):
            words += config.flags(setting)
    if Template(config.placeholder).keyed and not os.environ.get(KEY_VARIABLE):
        key_file = settings.key_file and relative(settings.key_file, cwd if prefix else os.getcwd())
        words += ["--key-file", key_file or "KEY"]
    if settings.store:
        words += ["--store", settings.store]
    if side_file:
        words += ["--side-file", side_file]
    elif cache_dir := settings.cache_dir:
        words += ["--cache-dir", absolute(cache_dir) if prefix else cache_dir]
    if status.location.format != "msgpack":
        words += ["--format", status.location.format]
    if force:
        words.append("--force")
    return f"Run: {prefix}{shlex.join(words)}"
