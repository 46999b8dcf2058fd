"""`plan`: from the inputs to the list of shards."""
