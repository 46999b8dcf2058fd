"""The commands, as functions.

Settings come from the run directory, if there is one, then from `config`, then from the keyword
arguments. Mistakes raise UsageError.
"""
