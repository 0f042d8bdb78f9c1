"""The errors for a side file that will not do, each with the whole command that mends it."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from prep_cli.building.configured import ConfiguredSource
from prep_cli.cache.freshness import CacheStatus
from prep_cli.masking.placeholders import KEY_VARIABLE, Template
from prep_cli.stages.settings import OUTPUT_SETTINGS, PipelineConfig, Policy, Settings
from prep_cli.system.paths import absolute, relative, shortest
from preprocessors.errors import NotCachedError, PrepError, UsageError

_ENCODER = "tokenizer model=NAME"
_BLANKS = {"KEY": "KEY stands for the key's file. ", "=NAME": "NAME stands for your model's. "}


@dataclass(frozen=True)
class Advice:
    """What to say of a source whose side file has this status."""

    source: ConfiguredSource
    status: CacheStatus
    policy: Policy

    @property
    def config(self) -> PipelineConfig:
        """The pipeline that is asked for: the flags over the recorded one."""
        settings, recorded = self.source.settings, self.status.recorded
        if not recorded:
            return settings.config
        first = recorded.reference
        base = PipelineConfig() if settings.names_pipeline else recorded.header.config
        base = replace(base, aligned_to=first and relative(first, settings.folder))
        return settings.over(settings.by_suffix(base))

    def needs_ids(self) -> UsageError:
        how = "An encoder gives them, as `vocab` also does after `prep fit`."
        command = self._command(repeats=True, more=[_ENCODER])
        message = f"{self.source.path} has no ids, as its pipeline has no encoder"
        return UsageError(message, f"{how} {command}")

    def not_replaceable(self, kind: type[PrepError] = PrepError) -> PrepError:
        """Return the error for a file that is where the side file belongs, and is not prep's."""
        status = self.status
        remedy = "Upgrade prep" if status.state == "newer" else "Move it away"
        advice = f"{remedy}, or replace it. {self._command(self.policy.is_run, force=True)}"
        return kind(f"{status.location.path}: {status.reasons[0]}", advice)

    def not_fresh(self) -> PrepError:
        """Return the error for a job that may not rebuild the side file."""
        status, source = self.status, self.source.path
        if not (status.is_ours or self.policy.force):
            return self.not_replaceable(NotCachedError if self.policy.cached else PrepError)
        policy = self.policy
        writes = any(word.startswith(("-o", "--output")) for word in policy.command)
        would_rebuild = policy.force or not policy.cache or (writes and not policy.cached)
        repeats = policy.is_run or would_rebuild
        advice = self._command(repeats, force=status.state == "fresh" and not repeats)
        table = status.recorded and status.recorded.header.config.table
        if table and table.aligned and self._forgotten_fields():
            advice = "Leave --field out. --to text --output-dir DIR writes a file for each side."
        if status.state == "fresh":
            message = f"{source}: a recorded pipeline runs only if the command names it"
        elif status.state == "missing" and status.recorded:
            other = shortest(status.recorded.location.path)
            message = f"{source} has no such side file, and {other} records a pipeline to keep"
        elif status.state == "missing":
            message = f"{source} has no side file"
        else:
            state = " is stale" if status.state == "stale" else ""
            message = f"{status.location.path}{state}: {'; '.join(status.reasons)}"
        return NotCachedError(message, advice)

    def _command(self, repeats: bool, *, force: bool = False, more: Sequence[str] = ()) -> str:
        """Return a `prep run`, or if it `repeats`, the user's own command with what that lacks."""
        config, settings, recorded = self.config, self.source.settings, self.status.recorded
        specs = [spec for spec in config.preprocessors if spec is not None]
        if len(specs) < len(config.preprocessors) or not specs:
            return "Its pipeline came from Python: name it there, and call Corpus.run()."
        cwd = recorded.cwd if recorded and not settings.names_pipeline else settings.folder
        has_paths = any(":" in spec or "=" in spec for spec in specs)
        if not (has_paths and os.path.isdir(cwd)):
            cwd = os.getcwd()
        is_alone = config.aligned_to and not settings.reference
        if repeats and (typed := self.policy.command) and cwd == os.getcwd() and not is_alone:
            head = [*takewhile(lambda word: word == "-" or word[:1] != "-", typed)]
            lacking = self._flags(more if settings.names_pipeline else [*specs, *more], settings)
            words = [*head, *lacking, *typed[len(head) :]]
        else:
            words = ["run", *self._sources(cwd), *self._flags([*specs, *more], Settings())]
            words += self._side_file_flags(cwd)
        words += ["--force"] * (force and "--force" not in words)
        prefix = "" if cwd == os.getcwd() else f"cd {shlex.quote(relative(cwd, os.getcwd()))} && "
        blanks = [name for name in _BLANKS if any(word.endswith(name) for word in words)]
        return f"{''.join(map(_BLANKS.__getitem__, blanks))}Run: {prefix}prep {shlex.join(words)}"

    def _flags(self, specs: Sequence[str], given: Settings) -> list[str]:
        """Return the flags for these specs, and for the settings that are not among the `given`."""
        config, default = self.config, self.source.settings.by_suffix(PipelineConfig())
        is_default = not (recorded := self.status.recorded) or recorded.header.config.is_default
        is_implied = is_default or not self.source.settings.names_pipeline
        is_implied &= tuple(specs) == default.preprocessors
        words = [] if is_implied else [word for spec in specs for word in ("-p", spec)]
        for name in OUTPUT_SETTINGS:
            is_given = given.names_table if name == "table" else getattr(given, name)
            if config.flags(name) != default.flags(name) and not is_given:
                words += config.flags(name)
        for field in self._forgotten_fields():
            words += ["--field", field]
        has_key = self.source.settings.key_file or os.environ.get(KEY_VARIABLE)
        return words + ["--key-file", "KEY"] * (Template(config.placeholder).keyed and not has_key)

    def _forgotten_fields(self) -> list[str]:
        """Return the recorded fields that --field leaves out, if the recorded pipeline is kept."""
        named, recorded = self.source.settings.fields, self.status.recorded
        then = recorded.header.config if recorded else PipelineConfig()
        is_default = then.preprocessors == PipelineConfig.preprocessors
        if self.source.settings.names_pipeline or is_default or not (named and then.table):
            return []
        return [field for field in then.table.fields if field not in named]

    def _sources(self, cwd: str) -> list[str]:
        if first := self.config.aligned_to:
            sides = shortest(absolute(first, self.source.settings.folder)), self.source.path
            return [*(_seen_from(cwd, side) for side in sides), "--aligned"]
        return [_seen_from(cwd, self.source.settings.found_in or self.source.path)]

    def _side_file_flags(self, cwd: str) -> list[str]:
        settings, format = self.source.settings, self.status.location.format
        values = {
            "--key-file": settings.key_file and _seen_from(cwd, settings.key_file),
            "--store": settings.store,
            "--side-file": settings.side_file and _seen_from(cwd, settings.side_file),
            "--cache-dir": settings.cache_dir and _seen_from(cwd, settings.cache_dir),
            "--format": format if format != "msgpack" else None,
        }
        words = [word for flag, value in values.items() if value for word in (flag, value)]
        return words + ["--no-config"] * ("--no-config" in self.policy.command)


def _seen_from(cwd: str, path: str) -> str:
    return path if cwd == os.getcwd() else relative(path, cwd)
