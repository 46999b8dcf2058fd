"""Reads samples out of zips, rows and joined tables, within bounds."""
