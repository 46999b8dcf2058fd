"""Records what capfilt writes for the cases of cases.py, for test_recorded.py to compare with.

    python -m tests.recorded.record CASE...         record these cases again
    python -m tests.recorded.record --all
    python -m tests.recorded.record --show CASE...  print what is recorded, and by which commit

Record a case again only when its output is meant to change, and after reading the test's diff.
To record with another checkout, run this there, with this checkout last in PYTHONPATH.
"""

import argparse
import json
import logging
import lzma
import subprocess
import tempfile
from pathlib import Path

import capfilt
from tests.recorded.cases import CASES
from tests.recorded.comparing import lines
from tests.recorded.contents import contents
from tests.recorded.inputs import write_inputs
from tests.recorded.models import save_tiny_models

RECORDS = Path(__file__).with_name("records.json.xz")


def read_records():
    """By case: the `commit` that it was recorded with, and the `files` that it wrote."""
    return json.loads(lzma.decompress(RECORDS.read_bytes()))


def play(case, data, run_dir):
    for step in CASES[case]:
        step(data, run_dir)
    return contents(run_dir, data)


def current_commit():
    """That of the capfilt which is imported, with a mark if its code has been changed since."""

    def git(*arguments):
        folder = Path(capfilt.__file__).parent
        return subprocess.check_output(["git", *arguments], cwd=folder, text=True).strip()

    is_changed = git("status", "--porcelain", ".")
    return git("rev-parse", "--short", "HEAD") + (" with changes" if is_changed else "")


def record(cases, commit):
    records = read_records() if RECORDS.exists() else {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        write_inputs(data := folder / "data")
        save_tiny_models(data)
        for case in cases:
            records[case] = {"commit": commit, "files": play(case, data, folder / "runs" / case)}
    current = {case: records[case] for case in CASES if case in records}
    RECORDS.write_bytes(lzma.compress(json.dumps(current).encode()))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--show", action="store_true")
    arguments = parser.parse_args()
    cases = list(CASES) if arguments.all else arguments.cases
    if not cases or set(cases) - set(CASES):
        parser.error(f"give --all, or some of: {' '.join(CASES)}")
    if arguments.show:
        records = read_records()
        for case in cases:
            print(f"{case}, recorded with commit {records[case]['commit']}")
            print(*lines(records[case]["files"], "  "), sep="\n")
    else:
        logging.getLogger("capfilt").setLevel(logging.ERROR)
        record(cases, commit := current_commit())
        print(f"recorded {len(cases)} of {len(CASES)} cases with commit {commit}")


if __name__ == "__main__":
    main()
