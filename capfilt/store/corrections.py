"""Reads RUN/corrections.jsonl, and adds to it (docs/corrections.md).

The file is the user's. capfilt only ever adds lines to it.
"""

import json
import os
import secrets
import threading
from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

from capfilt.errors import UsageError
from capfilt.io.locks import held
from capfilt.io.storage import Location
from capfilt.rules.corrections import Correction, Corrections, Undo

CORRECTIONS, VERSION = "corrections.jsonl", 2
# In RUN/work: as of the last look for edits in RUN/folder, the number of `lines` in the file, and
# the pictures there that were the `users_files`.
LAST_LOOK = "receipts/last-look.json"
PATIENCE_SECONDS = 30
KEYS = [field.name for field in fields(Correction)]


class Parser:
    """Remembers the file that it saw last, and parses only what has been added to it. One change
    of many samples adds a line for each, and every later command or click reads them all."""

    def __init__(self) -> None:
        self._lock, self._data = threading.Lock(), b""
        self._lines: list[Correction | Undo | None] = []
        self._corrections = Corrections()

    def __call__(self, data: bytes, file: Location) -> Corrections:
        with self._lock:
            if data != self._data:
                has_grown = self._data.endswith(b"\n") and data.startswith(self._data)
                known, rest = (self._lines, data[len(self._data) :]) if has_grown else ([], data)
                self._lines = [*known, *parse_lines(rest, file, len(known) + 1)]
                self._data, self._corrections = data, Corrections(filter(None, self._lines))
            return self._corrections


parse = Parser()


def read_corrections(root: Location) -> Corrections:
    file = root / CORRECTIONS
    return parse(file.read_bytes() if file.info() else b"", file)


def parse_lines(data: bytes, file: Location, first: int) -> Iterator[Correction | Undo | None]:
    for number, line in enumerate(data.splitlines(), first):
        try:
            text = line.decode().removeprefix("\ufeff").strip()
            yield parse_line(text) if text else None
        except (ValueError, RecursionError) as error:
            causes: dict[type, str] = {
                UnicodeDecodeError: "it is not saved as UTF-8",
                json.JSONDecodeError: f"it is not JSON ({getattr(error, 'msg', '')})",
            }
            cause = causes.get(type(error), error)
            raise UsageError(f"{file}, line {number}: {cause}; mend that line") from None


def parse_line(text: str) -> Correction | Undo | None:
    """None for the line that gives the format's version."""
    said = json.loads(text)
    if not isinstance(said, dict):
        raise ValueError("it must be one JSON object")
    if said.keys() == {"format_version"}:
        if said["format_version"] not in range(1, VERSION + 1):
            raise ValueError(f"this capfilt reads up to format version {VERSION}: upgrade it")
        return None
    if said.keys() == {"undo"} and isinstance(said["undo"], str):
        return Undo(**said)
    if unknown := said.keys() - KEYS:
        raise ValueError(f'"{min(unknown)}" is none of {", ".join(KEYS)}')
    return Correction(said.pop("checksum", ""), said.pop("action", ""), **said)


def add_change(root: Location, lines: Iterable[Correction]) -> str:
    """Add the lines as one change, made now. Return its name, which an `Undo` takes."""
    change = secrets.token_hex(6)
    add_corrections(root, lines, change=change, time=datetime.now(UTC).isoformat())
    return change


def add_corrections(root: Location, lines: Iterable[Correction | Undo], **of_all: str) -> None:
    """Safe while another command works in the run. An object store has no locks, so there two
    writers must not add at the same moment."""
    file = root / CORRECTIONS
    rows: list[dict[str, Any]] = [
        {k: v for k, v in vars(line).items() if v is not None} | of_all for line in lines
    ]
    if not rows:
        return
    refusal = f"another capfilt is adding to {file}; try again"
    with held(root / "work/corrections.lock", refusal, PATIENCE_SECONDS):
        before = file.read_bytes() if file.info() else b""
        parse(before, file)  # Lines added to a file that can't be read would have no effect.
        if json.dumps(version := {"format_version": VERSION}).encode() not in before:
            rows = [version, *rows]
        encode = json.JSONEncoder(ensure_ascii=False).encode
        added = "".join(encode(row) + "\n" for row in rows).encode()
        if before and not before.endswith(b"\n"):
            added = b"\n" + added
        if file.is_local:
            with open(file.url, "ab") as end:
                end.write(added)
                end.flush()
                os.fsync(end.fileno())
        else:
            file.write_bytes(before + added)
