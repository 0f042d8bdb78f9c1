"""Fingerprints, by which prep tells whether a preprocessor's cached results still hold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from prep_cli.stages.dependency_paths import DependencyPath, dependency_paths
from prep_cli.stages.stage import Stage
from prep_cli.system.paths import shortest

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

    def dump(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "key": self.key,
            "revision": self.revision,
            "files": [[d.base, d.path, d.primary, digest] for d, digest in self.files.items()],
            "seconds": self.seconds,
            "kind": self.kind,
            "ids": self.ids,
        }

    @classmethod
    def load(cls, data: dict[str, Any]) -> "Fingerprint":
        files = {
            DependencyPath(str(base), str(path), primary): digest
            for base, path, primary, digest in data["files"]
        }
        name, seconds, ids = str(data["name"]), float(data["seconds"]), dict(data["ids"])
        return cls(name, data["key"], data["revision"], files, seconds, data["kind"], ids)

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
