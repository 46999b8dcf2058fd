"""The input layouts: how shards are found in them, and samples read from those."""
