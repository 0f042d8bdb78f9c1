"""Which lines are read and in what order: splits, shuffles, shards, batches and exports."""
