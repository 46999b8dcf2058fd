"""What a person has said of single pictures: RUN/corrections.jsonl (docs/corrections.md).

The file is the user's. capfilt only ever adds lines to it.
"""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Literal, get_args

from capfilt.errors import UsageError
from capfilt.io.locks import held
from capfilt.io.storage import Location
from capfilt.records import EDITED, SOURCES, fingerprint

CORRECTIONS, VERSION = "corrections.jsonl", 1
PATIENCE_SECONDS = 30

Action = Literal["drop", "keep", "choose", "edit", "write", "undo"]


@dataclass(frozen=True)
class Correction:
    """One line. A wrong one raises ValueError."""

    checksum: str
    """The picture's, as in `decisions`."""
    action: Action
    text: str | None = None
    """Without one, `drop`, `keep` and `undo` are of the whole picture."""
    replaces: str | None = None
    """For `edit`: the text as it was."""
    source: str | None = None
    """Of the text that is kept, chosen or replaced. It matters once that text is gone."""
    key: str | None = None
    """The sample's. It tells people which picture is meant, and tells copies of it apart."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, str | None):
                raise ValueError(f'"{name}" must be in quotes')
            (value or "").encode()  # JSON can spell half of a character, which no table can hold.
        if not re.fullmatch("[0-9a-f]{32}", self.checksum or ""):
            raise ValueError('"checksum" must be the picture\'s 32 hex digits, as in decisions/')
        if self.action not in get_args(Action):
            raise ValueError(f'"action" must be one of {", ".join(get_args(Action))}')
        needs_text = self.action in ("choose", "edit", "write") or self.text is not None
        if needs_text and not (self.text or "").strip():
            raise ValueError(f'"{self.action}" needs a "text" that is not empty')
        if (self.action == "edit") != (self.replaces is not None):
            raise ValueError('"edit" needs "replaces", and no other action takes it')
        if self.source not in (None, *SOURCES, EDITED):
            raise ValueError(f'"source" must be one of {", ".join((*SOURCES, EDITED))}')


class Corrections:
    """All lines, in order."""

    def __init__(self, lines: Iterable[Correction] = ()) -> None:
        self.lines = list(lines)
        self.by_picture: dict[str, list[Correction]] = {}
        for line in self.lines:
            self.by_picture.setdefault(line.checksum, []).append(line)

    def __bool__(self) -> bool:
        return bool(self.lines)

    @cached_property
    def digest(self) -> str | None:
        return fingerprint([vars(line) for line in self.lines]) if self.lines else None

    @cached_property
    def standing_digest(self) -> str | None:
        """The same again after a line has been added and taken back."""
        standing = [vars(line) for picture in sorted(self.by_picture) for line in self.of(picture)]
        return fingerprint(standing) if standing else None

    def of(self, checksum: str, key: str | None = None) -> list[Correction]:
        """A sample's lines, less those that have been undone. Copies of a picture share their
        lines, but from its first line of its own on, a copy no longer follows the others."""
        standing: list[Correction] = []
        has_own = False
        for line in self.by_picture.get(checksum, ()):
            has_own |= key is not None and line.key == key
            if has_own and line.key not in (key, None):
                continue
            if line.action != "undo":
                standing.append(line)
            elif line.text is None:
                standing = []
            else:
                standing = [own for own in standing if wording(own.text) != wording(line.text)]
        return standing


def wording(text: str | None) -> str:
    """Texts that differ only in their spacing are one text."""
    return " ".join((text or "").split())


def read_corrections(root: Location) -> Corrections:
    file = root / CORRECTIONS
    return Corrections(parse(file.read_bytes(), file) if file.info() else ())


def parse(data: bytes, file: Location) -> list[Correction]:
    lines = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            if (text := line.decode("utf-8-sig").strip()) and (own := parse_line(text)):
                lines.append(own)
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
        if said["format_version"] != VERSION:
            raise ValueError(f"this capfilt reads format version {VERSION} only: upgrade it")
        return None
    if unknown := said.keys() - known:
        raise ValueError(f'"{min(unknown)}" is none of {", ".join(known)}')
    return Correction(said.pop("checksum", ""), said.pop("action", ""), **said)


def add_corrections(root: Location, lines: Iterable[Correction]) -> None:
    """Safe while another command works in the run. An object store has no locks, so there two
    writers must not add at the same moment."""
    file = root / CORRECTIONS
    rows = [{k: v for k, v in asdict(line).items() if v is not None} for line in lines]
    if not rows:
        return
    refusal = f"another capfilt is adding to {file}; try again"
    with held(root / "work/corrections.lock", refusal, PATIENCE_SECONDS):
        before = file.read_bytes() if file.info() else b""
        parse(before, file)  # Lines added to a file that can't be read would have no effect.
        rows = rows if before else [{"format_version": VERSION}, *rows]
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
