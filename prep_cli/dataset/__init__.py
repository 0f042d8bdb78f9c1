"""Which records are read, and in what order: splits, shuffles, shards and batches."""
