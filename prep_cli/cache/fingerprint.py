"""Fingerprints, by which prep tells whether a preprocessor's cached results still hold."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from prep_cli.cache.container import from_map
from prep_cli.stages.dependency_paths import DependencyPath, dependency_paths
from prep_cli.stages.kinds import KINDS, FilterInfo
from prep_cli.stages.stage import Stage
from prep_cli.system.paths import shortest
from preprocessors.breaks import BREAKS

Digester = Callable[[str], str | None]


@dataclass
class Fingerprint:
    """Everything that one preprocessor's cached results depend on, apart from the lines."""

    name: str
    key: str | None
    revision: str | None
    files: dict[DependencyPath, str | None] = field(default_factory=dict)
    """Code and data, with their digests. None is a file that was looked for and not found."""
    seconds: float = 0.0
    """What the spans cost. The costliest are kept after their extractor has left the pipeline."""
    kind: str | None = None
    """Known once it has been loaded, in this build or an earlier one."""
    ids: dict[str, int | None] = field(default_factory=dict)
    """An encoder's `pad_id`, `unknown_id`, `id_count` and, since format 2, `end_id`."""
    filter: FilterInfo | None = None
    score_key: str | None = None
    """A filter's key without its thresholds."""

    def dump(self) -> dict[str, Any]:
        fields = dict(vars(self), files=[[*path, digest] for path, digest in self.files.items()])
        del fields["filter"], fields["score_key"]
        if self.filter:
            fields["filter"] = self.filter._asdict() | {"score_key": self.score_key}
        return fields

    @classmethod
    def load(cls, data: dict[str, Any]) -> "Fingerprint":
        files = {DependencyPath(*path): digest for *path, digest in data["files"]}
        loaded = from_map(cls, data, files=files)
        if info := data.get("filter"):
            loaded.filter, loaded.score_key = from_map(FilterInfo, info), info["score_key"]
        return loaded

    @property
    def breaks(self) -> bytes:
        """Where a table's rows are cut into the texts by which its results are cached."""
        if self.filter and self.filter.sees == "pair":
            return b""
        return KINDS[self.kind].breaks if self.kind else BREAKS

    def is_reusable_by(self, stage: Stage, digest_of: Digester) -> bool:
        """Tell whether these results are what `stage` would give. Scores outlast a threshold."""
        if self.filter and stage.key_without(self.filter.thresholds) == self.score_key:
            return not replace(self, key=stage.key).differences(stage, digest_of)
        return not self.differences(stage, digest_of)

    def differences(self, stage: Stage, digest_of: Digester) -> list[str]:
        """Say why these results may not be what `stage` would give now."""
        if stage.key is None:
            return [f"the identity of {stage.name} cannot be established"]
        if stage.key != self.key:
            return [f"the preprocessor was {self.key} and is now {stage.key}"]
        if (revision := stage.revision()) not in (None, self.revision):
            return [f"{stage.name} was {self.revision or 'unversioned'} and is now {revision}"]
        declared = (dependency_paths(stage, path)[0] for path in stage.declared_files())
        files = dict.fromkeys(declared) | self.files
        changes = []
        for dependency, then in files.items():
            path = dependency.locate(stage)
            if (now := digest_of(path)) != then and (dependency.primary or now is not None):
                change = "is gone" if now is None else "is new" if then is None else "has changed"
                changes.append(f"{shortest(path)}, which {stage.name} depends on, {change}")
        return list(dict.fromkeys(changes))

    @property
    def identity(self) -> tuple[str | None, ...]:
        """What decides the results, wherever the files lie."""
        return self.key, self.revision, *sorted(set(filter(None, self.files.values())))

    def agrees_with(self, other: "Fingerprint") -> bool:
        """Tell whether both can hold at once, so that their spans may share a column."""
        return (self.key, self.revision) == (other.key, other.revision) and all(
            self.files.get(dependency, digest) == digest
            for dependency, digest in other.files.items()
        )

    def absorb(self, other: "Fingerprint") -> None:
        self.revision, self.kind, self.ids = other.revision, other.kind, other.ids
        self.files |= other.files
        self.seconds = max(self.seconds, other.seconds)


def encoder_among(fingerprints: Iterable[Fingerprint]) -> Fingerprint | None:
    return next((found for found in fingerprints if found.kind == "encoder"), None)


def filters_among(fingerprints: Iterable[Fingerprint]) -> dict[str, int]:
    """Return the filters' stage numbers by name. A name's second use is as in `dedup#2`."""
    filters, uses = {}, Counter[str]()
    for number, stage in enumerate(fingerprints):
        if stage.filter:
            uses[stage.name] += 1
            filters[f"{stage.name}#{uses[stage.name]}".removesuffix("#1")] = number
    return filters
