"""The output formats: a file for each, listed in `registry.py`."""
