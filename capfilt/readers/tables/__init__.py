"""Reads the rows of a table, however it was saved."""
