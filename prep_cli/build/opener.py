"""A job's sources with what opens them. Each is opened once, and filters see them all."""

import shlex
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from prep_cli.build.configured import ConfiguredSource, Group
from prep_cli.build.observer import Observer
from prep_cli.build.opening import Opened, open_if_fresh, open_source, stream_source
from prep_cli.build.runtime import Runtime
from prep_cli.build.schedule import Outcome, open_groups
from prep_cli.cache.freshness import recorded_sides
from prep_cli.cache.history import Receipt
from prep_cli.cache.manifest import Alignment, Inputs
from prep_cli.cache.side_file import Render, Rendered, SideFile
from prep_cli.stages.settings import PipelineConfig, Policy, Settings
from prep_cli.system.paths import same_file
from prep_cli.system.threads import ordered_map
from preprocessors.errors import NotCachedError, PrepError, UsageError

if TYPE_CHECKING:
    from prep_cli.filtering.drops import FilterResults
    from prep_cli.filtering.reasons import Explainer


@dataclass(frozen=True)
class Opener:
    """Groups of sources that are read one after the other, under one policy, on one runtime."""

    groups: Sequence[Group]
    policy: Policy
    runtime: Runtime
    opened: dict[ConfiguredSource, Opened] = field(default_factory=dict)
    """Those that have been opened, or streamed to their end. A `part` shares it."""
    receipt: Receipt | None = None
    """What to note for `restore`, while masked text is `giving_out`."""

    @classmethod
    def of(cls, groups: Sequence[Group], policy: Policy, observer: Observer) -> "Opener":
        """Return one with a new runtime, and new settings, which equal sources share."""
        copies: dict[str, Settings] = {}

        def renewed(source: ConfiguredSource) -> ConfiguredSource:
            given, reference = source.settings.preprocessors, source.reference
            specs = PipelineConfig.preprocessors if policy.is_run and given is None else given
            settings = replace(source.settings, preprocessors=specs)
            identities = [item if isinstance(item, str) else id(item) for item in specs or ()]
            key = repr({**vars(settings), "preprocessors": specs and identities})
            shared = copies.setdefault(key, settings)
            return ConfiguredSource(source.path, shared, reference and renewed(reference))

        groups = [list(map(renewed, group)) for group in groups]
        return cls(groups, policy, Runtime.of([*chain(*groups)], policy, observer))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"runtime": None}  # A task has its own.

    @property
    def sources(self) -> list[ConfiguredSource]:
        return [*chain(*self.groups)]

    @property
    def names(self) -> list[list[str]]:
        return [[source.path for source in group] for group in self.groups]

    @property
    def aligned(self) -> bool:
        return len(self.groups[0]) > 1

    @property
    def inputs(self) -> Inputs:
        """What the records that have been read depend on."""
        opened = filter(None, map(self.opened.get, self.sources))
        return {path: digest for one in opened for path, digest in one.inputs.items()}

    def private_files(self, *, originals: bool) -> list[str]:
        return [
            path for source in self.sources for path in source.private_files(originals=originals)
        ]

    def part(self, *groups: Group) -> "Opener":
        return replace(self, groups=groups)

    def open_each(self, groups: Sequence[Group]) -> Generator[tuple[Group, PrepError | None]]:
        """Open these of its groups, several at once, and yield each in order, with any error."""
        with closing(open_groups(groups, self.policy, self.runtime)) as outcomes:
            for outcome, group in zip(outcomes, groups, strict=True):
                yield group, self._keep(group, outcome)

    def open_all(self) -> list[list[SideFile]]:
        """Return each group's side files, with their drops."""
        if closed := [group for group in self.groups if not all(map(self._saved, group))]:
            with closing(self.open_each(closed)) as outcomes:
                for failure in filter(None, (failure for _, failure in outcomes)):
                    raise failure
        opened = [self.opened[source] for source in self.sources]
        if any(one.manifest.filters and not one.drops for one in opened):
            self._find_drops()
        return [[self.opened[source].records() for source in group] for group in self.groups]

    def if_fresh(self, source: ConfiguredSource) -> Opened | None:
        """Open a source if that takes no build."""
        if source not in self.opened:
            found = open_if_fresh(source, self.policy, self.runtime.observer)
            if isinstance(found, Opened):
                self.opened[source] = found.closed() if len(self.groups) > 1 else found
        return self.opened.get(source)

    def blocks(self, source: ConfiguredSource, render: Render[Rendered]) -> Generator[Rendered]:
        """Yield a source's blocks from its side file, or else as they are built."""
        saved, known = self._saved(source), None
        with suppress(NotCachedError):  # If another prep has replaced it since, it is opened anew.
            known = saved and saved.reopened()
        opened = yield from stream_source(
            source, self.policy, self.runtime, render, known, self.receipt
        )
        self.opened[source] = opened if saved and saved.side_file else opened.closed()

    def is_filtered_together(self) -> bool:
        """Tell whether no record can be read until all the sources have been built."""
        return any(s.is_filtered_with_others(cache=self.policy.cache) for s in self.sources)

    def apply_filters(self) -> None:
        """Open all the sources now if that is needed to tell which records any one keeps."""
        if self.is_filtered_together():
            self.open_all()

    def explainer(self) -> "Explainer":
        """Return the reasons for the drops."""
        from prep_cli.filtering.reasons import Explainer

        self.open_all()
        return Explainer([self.opened[first].sides for first, *_ in self.groups])

    @contextmanager
    def giving_out(self, reading: Mapping[str, Any]) -> Iterator["Opener"]:
        """Provide itself, and keep receipts for `restore` of the text that is read to its end."""
        receipt = Receipt.now(reading)
        yield replace(self, receipt=receipt)
        for source in self.sources:
            if (opened := self._saved(source)) and not source.file.is_stream:
                source.receipts.add(receipt, opened.manifest)

    def _saved(self, source: ConfiguredSource) -> Opened | None:
        return opened if (opened := self.opened.get(source)) and opened.is_saved else None

    def _keep(self, group: Group, outcome: Outcome) -> PrepError | None:
        if isinstance(outcome, PrepError):
            return outcome
        self.opened.update(zip(group, outcome, strict=True))
        return None

    def _find_drops(self) -> None:
        from prep_cli.filtering.drops import find_drops

        files = {source: self.opened[source].records() for source in self.sources}
        named = [[(source.path, files[source]) for source in group] for group in self.groups]
        if not self.aligned:
            named = [self._with_other_sides(source, files[source]) for (source,) in self.groups]
        known = {}
        if self.runtime.shares_storage and (workers := self.runtime.workers):
            results = ordered_map(self._filter_results_on_worker, self.sources, 4 * workers)
            known = dict(zip(files.values(), results, strict=True))
        found = find_drops([[file for _, file in sides] for sides in named], known)
        for group, drops, sides in zip(self.groups, found, named, strict=True):
            sides = [(path, file.with_drops(drops)) for path, file in sides]
            for source in group:
                opened = self.opened[source].with_summary(dropped=drops.counts)
                self.opened[source] = replace(
                    opened, side_file=files[source], drops=drops, sides=sides
                )

    def _filter_results_on_worker(self, source: ConfiguredSource) -> "FilterResults":
        return self.runtime.call(partial(_filter_results, self.opened[source]), [source])

    def _with_other_sides(
        self, source: ConfiguredSource, ours: SideFile
    ) -> list[tuple[str, SideFile]]:
        """Add the other sides of a source that was filtered as one, so that their lines match."""
        if not (paths := recorded_sides(ours.path, ours.manifest.header)):
            return [(source.path, ours)]
        if len(self.groups) > 1:
            message = f"{source.path} was filtered as a side of a parallel corpus"
            raise UsageError(message, "Add --aligned, or read each side on its own.")
        settings = Settings(cache_dir=source.settings.cache_dir)
        policy = Policy(cached=True, as_is=self.policy.as_is)
        sides = [
            (source.path, ours)
            if same_file(path, source.path)
            else (
                path,
                open_source(ConfiguredSource(path, settings), policy, self.runtime).records(),
            )
            for path in paths
        ]
        first, *later = (side_file.manifest for _, side_file in sides)
        is_among = any(side_file is ours for _, side_file in sides)
        if not is_among or any(manifest.alignment != Alignment.to(first) for manifest in later):
            advice = f"Run them together again: prep run {shlex.join(paths)} --aligned -p ..."
            raise NotCachedError(f"{source.path}: its other sides have been run without it", advice)
        return sides


def _filter_results(opened: Opened, _: Runtime) -> "FilterResults":
    from prep_cli.filtering.drops import FilterResults

    return FilterResults.of(opened.records()).in_memory()
