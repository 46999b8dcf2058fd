"""From shards to shuffled, augmented batches."""
