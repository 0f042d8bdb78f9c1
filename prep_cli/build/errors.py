"""The errors that say why a side file will not do, and which command brings one that will."""

import os
import shlex
from dataclasses import replace

from prep_cli.cache.freshness import Verdict, recorded_cwd, recorded_leader
from prep_cli.cache.manifest import Manifest
from prep_cli.masking.masked_block import MaskedBlock, needs_spans
from prep_cli.stages.settings import Recipe, Settings
from prep_cli.system.paths import relative, shortest
from preprocessors.errors import NotCachedError, PrepError, UsageError


def needs_ids(source: str) -> UsageError:
    return UsageError(
        f"{source} has no ids, as its pipeline has no encoder",
        "Add one, such as 'vocab state=vocab.json' after `prep fit`, or 'tokenizer model=NAME'.",
    )


def require_spans(manifest: Manifest, purpose: str) -> None:
    for stamp in manifest.active:
        if stamp.kind == "plain":
            raise needs_spans(purpose, stamp.name)


def with_spans(purpose: str, first_line: int, block: MaskedBlock) -> tuple[int, MaskedBlock]:
    """Pass a block on, unless its entities come from a plain `preprocess`."""
    if "plain" in block.outputs:
        raise needs_spans(purpose)
    return first_line, block


def unequal(counts: dict[str, int]) -> PrepError:
    listing = ", and ".join(f"{name} has {count:,}" for name, count in counts.items())
    advice = "Line N of each must go with line N of the other: find where one was lost or split."
    return PrepError(f"the numbers of lines differ: {listing}", advice)


def wanted_recipe(verdict: Verdict, settings: Settings) -> Recipe:
    """Return the recipe that a reading command stands for."""
    if not (header := verdict.header):
        return settings.over(Recipe())
    first = recorded_leader(verdict.place, header)
    base = header.recipe if settings.preprocessors is None else Recipe()
    return settings.over(replace(base, aligned_to=first and relative(first, settings.folder)))


def in_the_way(
    source: str, verdict: Verdict, settings: Settings, kind: type[PrepError] = PrepError
) -> PrepError:
    remedy = "Upgrade prep" if verdict.state == "newer" else "Move it away"
    advice = f"{remedy}, or replace it. {how_to_refresh(source, verdict, settings, force=True)}"
    return kind(f"{verdict.place.path}: {verdict.reasons[0]}", advice)


def not_fresh(source: str, verdict: Verdict, settings: Settings) -> PrepError:
    if not verdict.is_ours:
        return in_the_way(source, verdict, settings, NotCachedError)
    advice = how_to_refresh(source, verdict, settings, force=verdict.state == "fresh")
    if verdict.state == "missing":
        return NotCachedError(f"{source} has no side file", advice)
    if verdict.state == "fresh":
        return NotCachedError(f"{source}: only `prep run` runs a recorded pipeline", advice)
    reasons = "; ".join(verdict.reasons)
    if verdict.state == "stale":
        return NotCachedError(f"{verdict.place.path} is stale: {reasons}", advice)
    return NotCachedError(f"{verdict.place.path}: {reasons}", advice)


def how_to_refresh(source: str, verdict: Verdict, settings: Settings, *, force: bool) -> str:
    recipe, default = wanted_recipe(verdict, settings), Recipe()
    specs = [spec for spec in recipe.preprocessors if spec is not None]
    if len(specs) < len(recipe.preprocessors) or not specs:
        return "Its pipeline came from Python: call Corpus.run() there."

    prefix, side_file, cwd = "", settings.side_file, settings.folder
    if verdict.header and settings.preprocessors is None:
        cwd = recorded_cwd(verdict.place, verdict.header)
    first = recipe.aligned_to and os.path.normpath(os.path.join(settings.folder, recipe.aligned_to))
    sources = [shortest(first), source] if first else [source]
    has_paths = any(":" in spec or "=" in spec for spec in specs)
    if has_paths and cwd != os.getcwd() and os.path.isdir(cwd):
        prefix = f"cd {shlex.quote(relative(cwd, os.getcwd()))} && "
        sources = [relative(each, cwd) for each in sources]
        side_file = side_file and relative(side_file, cwd)

    words = ["prep", "run", *sources, *(["--aligned"] if first else [])]
    if recipe.preprocessors != default.preprocessors:
        words += [word for spec in specs for word in ("-p", spec)]
    for setting in ("placeholder", "encoding", "errors"):
        if getattr(recipe, setting) != getattr(default, setting):
            words += [f"--{setting}", getattr(recipe, setting)]
    if side_file:
        words += ["--side-file", side_file]
    if verdict.place.format != "msgpack":
        words += ["--format", verdict.place.format]
    if force:
        words.append("--force")
    return f"Run: {prefix}{shlex.join(words)}"
