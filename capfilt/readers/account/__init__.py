"""Accounts for all that an input holds, before any model loads. Start at `survey.py`."""
