"""Executors run one callable over many shards. They know nothing of models or formats."""
