"""Which records the filters drop: within a block, across aligned sides, and across sources."""
