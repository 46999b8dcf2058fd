"""Decides which texts to keep, from stored scores alone."""
