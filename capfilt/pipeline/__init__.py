"""The steps of a run, in order: plan, resolve, annotate, edits, select, export.

Each is a folder that starts at `step.py`. A step reads what earlier ones have stored, and calls no
other: `api/cleaning.py` runs them. The modules beside the folders serve several steps.
"""
