"""Tells capfilt's files from the user's, which are never overwritten or removed."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from capfilt.errors import UsageError
from capfilt.io.damage import parsed
from capfilt.io.storage import Location
from capfilt.store.statefiles import SPARE, StateFiles

LEDGER = "owned.json"
SUMMARY_FILE, REPORT_FILE, CARD = "summary.json", "report.html", "README.md"
DECISIONS, TOP = "decisions", "."
# A sample's shard has at most seven digits, unlike the date in a phone's 20240131_093000.jpg.
NUMBER, SAMPLE = r"\d{5,}", r"\d{5,7}_\d{6,}(_\d+)?"
FOLDER_SUFFIXES = ("jpg", "jpeg", "png", "webp", "txt")
# By folder of RUN: the pattern of its shards' files, and its files that cover all shards.
RESULT_FILES = {
    DECISIONS: (rf"{NUMBER}\.parquet", ()),
    "webdataset": (rf"{NUMBER}\.tar", ("sizes.json", CARD)),
    "parquet": (rf"{NUMBER}\.parquet", (CARD,)),
    "folder": (rf"{SAMPLE}\.(jpg|png|webp|txt)", ("metadata.jsonl", CARD)),
    "blip-json": (rf"{SAMPLE}\.(jpg|png|webp)", ("annotations.json", CARD)),
    "datacomp": ("(?!)", ("uids.npy", CARD)),
    "embeddings": (rf"{NUMBER}\.parquet", (CARD,)),
    TOP: ("(?!)", (SUMMARY_FILE, REPORT_FILE)),
}
RESULTS = (SUMMARY_FILE, REPORT_FILE, *(name for name in RESULT_FILES if name != TOP))
WORK_FILES = (
    *("run.json", "plan.json", LEDGER, "checked", "reported.json", "listings", "errors"),
    *("captions", "scores", "pictures", "copies", "tags", "human", "answers"),
    *("selected", "exported", "staged", "edited"),
)


def label(folder: str, name: str) -> str | None:
    """What a result is claimed by: its shard's number, or else its whole name."""
    pattern, covering = RESULT_FILES[folder]
    if re.fullmatch(pattern, name):
        return re.split("[._]", name)[0]
    is_kept_name = folder == "folder" and name.rpartition(".")[2].lower() in FOLDER_SUFFIXES
    return name if name in covering or is_kept_name else None


class Ledger:
    """The labels that capfilt has claimed in each folder. A claim is made before the file, and
    only while the name is free, so a file stays known as capfilt's even if its receipt is lost."""

    def __init__(
        self, root: Location, files: StateFiles, presume: Callable[[], dict[str, list[str]]]
    ) -> None:
        """`presume` gives the claims of a run that has no ledger."""
        self.root, self.files, self.presume = root, files, presume

    @cached_property
    def claims(self) -> dict[str, list[str]]:
        stored = self.files.read(LEDGER, lambda claims: {k: [*v] for k, v in claims.items()})
        return self.presume() if stored is None else stored

    def save(self) -> None:
        self.files.write(LEDGER, {k: v for k, v in sorted(self.claims.items()) if v})

    def own_files(self, folder: str, names: Iterable[str]) -> set[str]:
        claimed = set(self.claims.get(folder, ()))
        return {name for name in names if label(folder, name) in claimed}

    def without_receipt(self, folder: str, unlisted: set[str], listed: set[str]) -> set[str]:
        """The shards' files that are there, though no receipt lists them. `unlisted` need not
        cover subfolders."""
        lost = (name for name in self.claims.get(folder, ()) if "/" in name and name not in listed)
        below = {name for name in lost if (self.root / folder / name).info()}
        return self.own_files(folder, unlisted | below).difference(RESULT_FILES[folder][1])

    def require_free(self, folder: str, labels: Iterable[str]) -> None:
        unclaimed = set(labels).difference(self.claims.get(folder, ()))
        place = self.root if folder == TOP else self.root / folder
        for start in ["", *(f"{own}/" for own in subfolders(unclaimed))] if unclaimed else ():
            within = place / start[:-1] if start else place
            if (info := within.info()) and not info.is_folder:
                raise in_the_way(within)
            for name in sorted(within.names()):
                if label(folder, start + name) in unclaimed:
                    raise in_the_way(within / name)

    def claim(self, folder: str, labels: Collection[str]) -> None:
        self.require_free(folder, labels)
        self.settle(folder, {*labels, *self.claims.get(folder, ())})

    def claim_files(self, folder: str, names: Iterable[str]) -> None:
        labels = {str(label(folder, name)) for name in names}
        if not labels.issubset(self.claims.get(folder, ())):
            self.claim(folder, labels)

    def settle(self, folder: str, labels: Iterable[str]) -> None:
        """Claim these and no others."""
        if (ordered := sorted(labels)) != self.claims.get(folder, []):
            self.claims[folder] = ordered
            self.save()
            self.files.keep(LEDGER)  # The files may be there by the time of a refusal.


def subfolders(paths: Iterable[str]) -> list[str]:
    """All on the way to these files, each before those within it."""
    last = {path.rpartition("/")[0] for path in paths} - {""}
    return sorted({*last, *subfolders(last)}) if last else []


def in_the_way(file: Location) -> UsageError:
    return UsageError(
        f"{file} would be overwritten, and capfilt did not write it; "
        "move it, or give -o a new folder"
    )


def has_tables(work: Location) -> bool:
    passes = (work / "captions").names() | (work / "scores").names()
    return any(re.fullmatch("[0-9a-f]{16}", name) for name in passes)


def is_capfilts(work: Location) -> bool:
    """By any one sign, since the others may be damaged, or a kill may have come before them."""
    return bool(
        (work / SPARE).names() & {"run.json", "plan.json", LEDGER, "listings"}
        or parsed(work / "run.json", lambda state: (state["format_version"], state["settings"]))
        or parsed(work / "plan.json", lambda plan: (plan[0]["layout"], plan[0]["version"]))
        or has_tables(work)
    )


def check_free(root: Location) -> None:
    """For a new run."""
    if (info := root.info()) and not info.is_folder:
        raise UsageError(f"{root} is a file; give -o a folder")
    work = root / "work"
    taken = [root / name for name in sorted(root.names().intersection(RESULTS))]
    if (info := work.info()) and not info.is_folder:
        taken.append(work)
    elif not is_capfilts(work):
        taken += [
            info.location
            for name, info in work.children().items()
            if name in WORK_FILES or (name == "lock" and info.size)  # Locking empties the file.
        ]
    if taken:
        raise in_the_way(taken[0])
