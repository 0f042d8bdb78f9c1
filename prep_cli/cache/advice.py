"""The errors that say why a side file will not do, and which command brings one that will."""

import os
import shlex

from prep_cli.cache.freshness import Verdict, recorded_cwd
from prep_cli.pipeline.settings import Recipe, Settings
from prep_cli.system.paths import relative
from preprocessors.errors import NotCachedError, PrepError


def wanted_recipe(verdict: Verdict, settings: Settings) -> Recipe:
    """Return the recipe that a reading command stands for."""
    inherits = verdict.header and settings.preprocessors is None
    return settings.over(verdict.header.recipe if verdict.header and inherits else Recipe())


def in_the_way(
    source: str, verdict: Verdict, settings: Settings, kind: type[PrepError] = PrepError
) -> PrepError:
    remedy = "Upgrade prep" if verdict.state == "newer" else "Move it away"
    command = how_to_refresh(source, verdict, settings)
    advice = f"{remedy}, or replace it. {command}{' --force' if command.startswith('Run') else ''}"
    return kind(f"{verdict.place.path}: {verdict.reasons[0]}", advice)


def not_fresh(source: str, verdict: Verdict, settings: Settings) -> PrepError:
    if not verdict.is_ours:
        return in_the_way(source, verdict, settings, NotCachedError)
    advice = how_to_refresh(source, verdict, settings)
    if verdict.state == "missing":
        return NotCachedError(f"{source} has no side file", advice)
    if verdict.state == "fresh":
        return NotCachedError(
            f"{source}: only `prep run` runs a recorded pipeline", f"{advice} --force"
        )
    reasons = "; ".join(verdict.reasons)
    if verdict.state == "stale":
        return NotCachedError(f"{verdict.place.path} is stale: {reasons}", advice)
    return NotCachedError(f"{verdict.place.path}: {reasons}", advice)


def how_to_refresh(source: str, verdict: Verdict, settings: Settings) -> str:
    recipe, default = wanted_recipe(verdict, settings), Recipe()
    specs = [spec for spec in recipe.preprocessors if spec is not None]
    if len(specs) < len(recipe.preprocessors) or not specs:
        return "Its pipeline came from Python: call Corpus.run() there."

    prefix, side_file = "", settings.side_file
    has_paths = any(":" in spec or "=" in spec for spec in specs)
    if verdict.header and settings.preprocessors is None and has_paths:
        cwd = recorded_cwd(verdict.place, verdict.header)
        if cwd != os.getcwd() and os.path.isdir(cwd):
            prefix = f"cd {shlex.quote(relative(cwd, os.getcwd()))} && "
            source, side_file = relative(source, cwd), side_file and relative(side_file, cwd)

    words = ["prep", "run", source]
    if recipe.preprocessors != default.preprocessors:
        words += [word for spec in specs for word in ("-p", spec)]
    for setting in ("placeholder", "encoding", "errors"):
        if getattr(recipe, setting) != getattr(default, setting):
            words += [f"--{setting}", getattr(recipe, setting)]
    if side_file:
        words += ["--side-file", side_file]
    if verdict.place.format != "msgpack":
        words += ["--format", verdict.place.format]
    return f"Run: {prefix}{shlex.join(words)}"
