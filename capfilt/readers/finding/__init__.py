"""Finds the shards and samples among the files that a user names."""
