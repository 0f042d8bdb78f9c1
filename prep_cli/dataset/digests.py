"""The digest by which a state of batches knows its corpus."""

from collections.abc import Iterator, Sequence
from itertools import product

import xxhash

from prep_cli.cache.container import pack
from prep_cli.cache.side_file import SideFile
from prep_cli.stages.stage import older_keys


def corpus_digests(groups: Sequence[Sequence[SideFile]]) -> Iterator[str]:
    """Yield digests of the corpus and its pipeline. A copy or another format has the same ones.

    The first is the present one. The others are what older versions of the built-ins gave, if they
    found as many entities and ids in each block: so a state outlives such an upgrade.
    """
    manifests = [side_file.manifest for group in groups for side_file in group]
    drops = [first.drops.digest for first, *_ in groups if first.drops]
    keys = list({fingerprint.key for manifest in manifests for fingerprint in manifest.active})
    for versions in product(*([key, *older_keys(key)] for key in keys)):
        then = dict(zip(keys, versions, strict=True))
        facts = [
            (
                manifest.source_digest,
                manifest.header.config.placeholder,
                manifest.header.config.encoding,
                [(then[stage.key], *stage.identity[1:]) for stage in manifest.active],
                [(block.lines, block.totals.dump(), block.key) for block in manifest.blocks],
            )
            for manifest in manifests
        ]
        yield xxhash.xxh3_128_hexdigest(pack([*facts, *drops]))
