"""Reads RUN/corrections.jsonl, and adds to it (docs/corrections.md).

The file is the user's. capfilt only ever adds lines to it.
"""

import json
import os
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from capfilt.errors import UsageError
from capfilt.io.locks import held
from capfilt.io.storage import Location
from capfilt.rules.corrections import Correction, Corrections

CORRECTIONS, VERSION = "corrections.jsonl", 2
# In RUN/work: as of the last look for edits in RUN/folder, the number of `lines` in the file, and
# the pictures there that were the `users_files`.
LAST_LOOK = "receipts/last-look.json"
PATIENCE_SECONDS = 30


def read_corrections(root: Location) -> Corrections:
    file = root / CORRECTIONS
    return Corrections(parse(file.read_bytes(), file) if file.info() else ())


def parse(data: bytes, file: Location) -> list[Correction]:
    lines = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if (text := line.decode("utf-8-sig").strip()) and (correction := parse_line(text)):
                lines.append(correction)
        except (ValueError, RecursionError) as error:
            causes: dict[type, str] = {
                UnicodeDecodeError: "it is not saved as UTF-8",
                json.JSONDecodeError: f"it is not JSON ({getattr(error, 'msg', '')})",
            }
            cause = causes.get(type(error), error)
            raise UsageError(f"{file}, line {number}: {cause}; mend that line") from None
    return lines


def parse_line(text: str) -> Correction | None:
    """None for the line that gives the format's version."""
    said, known = json.loads(text), [field.name for field in fields(Correction)]
    if not isinstance(said, dict):
        raise ValueError("it must be one JSON object")
    if said.keys() == {"format_version"}:
        if said["format_version"] not in range(1, VERSION + 1):
            raise ValueError(f"this capfilt reads up to format version {VERSION}: upgrade it")
        return None
    if unknown := said.keys() - known:
        raise ValueError(f'"{min(unknown)}" is none of {", ".join(known)}')
    return Correction(said.pop("checksum", ""), said.pop("action", ""), **said)


def add_corrections(root: Location, lines: Iterable[Correction]) -> None:
    """Safe while another command works in the run. An object store has no locks, so there two
    writers must not add at the same moment."""
    file = root / CORRECTIONS
    rows: list[dict[str, Any]] = [
        {k: v for k, v in vars(line).items() if v is not None} for line in lines
    ]
    if not rows:
        return
    refusal = f"another capfilt is adding to {file}; try again"
    with held(root / "work/corrections.lock", refusal, PATIENCE_SECONDS):
        before = file.read_bytes() if file.info() else b""
        parse(before, file)  # Lines added to a file that can't be read would have no effect.
        if json.dumps(version := {"format_version": VERSION}).encode() not in before:
            rows = [version, *rows]
        added = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
        if before and not before.endswith(b"\n"):
            added = b"\n" + added
        if file.is_local:
            with open(file.url, "ab") as end:
                end.write(added)
                end.flush()
                os.fsync(end.fileno())
        else:
            file.write_bytes(before + added)
