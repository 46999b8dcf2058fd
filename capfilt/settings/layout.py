"""The names at the top of a run directory. Readers need them too, to pass over a run's files."""

from typing import get_args

from capfilt.settings.exporting import Format

WORK, DECISIONS = "work", "decisions"
SUMMARY_FILE, REPORT_FILE = "summary.json", "report.html"
STATE, PLAN = "run.json", "plan.json"  # In `work`.
RESULTS = (SUMMARY_FILE, REPORT_FILE, DECISIONS, *get_args(Format))
