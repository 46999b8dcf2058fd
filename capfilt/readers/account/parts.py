"""The account itself: what will be read, and what becomes of each kind of file, column and key."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from capfilt.display import plain
from capfilt.readers import contents, fields
from capfilt.readers.account.choosing import Choice, has_picture
from capfilt.readers.containers.entry_files import path_of
from capfilt.readers.discovery import Inventory
from capfilt.readers.finding import left_out
from capfilt.readers.grouping import suffix
from capfilt.readers.sidecars import name_of
from capfilt.readers.values.embedded import EMBEDDED
from capfilt.redaction import redacted

PICTURE, TEXT, CARRIED, LEFT_OUT = ROLES = ("picture", "text", "carried along", "left out")
EXAMPLE_WIDTH, KINDS_SHOWN = 100, 4


@dataclass(frozen=True)
class Part:
    """A kind of file, a column or a key."""

    name: str
    role: str
    count: int
    example: str = ""
    why: str = ""


@dataclass(frozen=True)
class Account:
    samples: int
    pictures: int
    with_text: int
    looked_at: int
    """If that is fewer than `samples`, the counts of fields and texts are estimates."""
    parts: list[Part]

    def brief(self) -> Iterator[str]:
        """The few lines that `run` prints."""
        about = "about " * (self.looked_at < self.samples)
        texts = [part for part in self.parts if part.role == TEXT and part.count]
        names = plain(", ".join(part.name for part in texts), EXAMPLE_WIDTH)
        described = f"{about}{self.with_text:,} with a text from {names}"
        basis = f" (from a sample of {self.looked_at:,})" if about else ""
        pictures = about + counted(self.pictures, "picture")
        yield f"reading {pictures}, {described if texts else 'none with a text'}{basis}"
        if texts:
            yield f'for example: "{texts[0].example}"'
        lacks_texts = self.with_text < self.pictures
        for part in self.parts:
            if part.role == CARRIED and part.why and (lacks_texts or EMBEDDED not in part.name):
                yield f"not the text: {plain(part.name, fields.NAME_WIDTH)}, which {part.why}"
        lacking = [p for p in self.parts if p.role == LEFT_OUT and p.why not in left_out.SURPRISING]
        for part in lacking[:KINDS_SHOWN]:
            yield left_out_line(part)
        if lacking[KINDS_SHOWN:]:
            yield f"and {len(lacking) - KINDS_SHOWN} more kinds; `capfilt inspect` lists them"


def left_out_line(part: Part) -> str:
    return f"left out: {plain(part.name, 60)} ({part.count:,}, such as {part.example}): {part.why}"


def account_of(choices: list[Choice], inventory: Inventory, scale: float) -> Account:
    """`scale` makes up for the batches from which nothing was drawn."""
    counts: defaultdict[tuple[str, str, str], float] = defaultdict(float)
    examples: dict[tuple[str, str, str], str] = {}
    for name, role, why, count, example in (row for choice in choices for row in rows_of(choice)):
        counts[name, role, why] += count * scale
        earlier = examples.setdefault((name, role, why), example)
        if role == TEXT and " " in example and " " not in earlier:  # Show words, not a file name.
            examples[name, role, why] = example
    parts = [
        Part(name, role, round(count), shortened(examples[name, role, why]), why)
        for (name, role, why), count in counts.items()
    ]
    parts += files_left_out(inventory)
    with_text = (
        drawn.weight
        for choice in choices
        for drawn, sample in zip(choice.pictures, choice.samples, strict=True)
        if sample.texts
    )
    return Account(
        samples=round(scale * sum(d.weight for c in choices for d in c.batch.drawn)),
        pictures=round(scale * sum(d.weight for c in choices for d in c.pictures)),
        with_text=round(scale * sum(with_text)),
        looked_at=sum(len(choice.batch.drawn) for choice in choices),
        parts=sorted(parts, key=lambda part: ROLES.index(part.role)),
    )


def rows_of(choice: Choice) -> Iterator[tuple[str, str, str, float, str]]:
    """Yield a name, its role and the reason for that, a count, and an example."""
    for drawn, sample in zip(choice.pictures, choice.samples, strict=True):
        yield drawn.record.image or "", PICTURE, "", drawn.weight, sample.key
        for name in sample.text_fields if sample.texts else ():
            yield name, TEXT, "", drawn.weight, sample.texts[0]
        if sample.problem:
            yield "samples", LEFT_OUT, sample.problem, drawn.weight, sample.key
    for drawn in choice.batch.drawn:
        if not has_picture(drawn):
            problem = drawn.record.problem or "no image"
            yield "samples", LEFT_OUT, problem, drawn.weight, drawn.record.key
    average = sum(drawn.weight for drawn in choice.pictures) / max(len(choice.pictures), 1)
    taken = choice.taken
    for name, field in choice.fields.items():
        count = average * field.kinds.total()
        if name in choice.passed_over:
            is_close = field.holds == contents.NAMES
            advice = f"; --text-field {field.name} takes it anyway" if is_close else ""
            yield field.name, CARRIED, f"holds {field.holds}{advice}", count, field.example
        elif name.startswith(f"{EMBEDDED}.") and not {name, EMBEDDED} & {*taken}:
            why = f"is inside the pictures; --text-field {field.name} reads it"
            yield field.name, CARRIED, why, count, field.example
        elif name in taken and field.holds == contents.NOTHING:
            yield field.name, TEXT, "", 0, ""
        elif name not in taken and not name.startswith(EMBEDDED):
            yield field.name, CARRIED, "", count, field.example


def files_left_out(inventory: Inventory) -> Iterator[Part]:
    """By their suffix, if no other reason is known."""
    for (name, why), paths in inventory.left_out.paths.items():
        yield Part(name, LEFT_OUT, len(paths), shortened_path(next(iter(paths))), why)
    by_suffix: dict[str, dict[str, None]] = {}
    for listing in (listing for listing in inventory.listings if listing.is_whole):
        lone_texts = {
            f for entry in listing.entries if not entry.image for f in entry.files.values()
        }
        for path, file in inventory.unused(listing).items():
            if file not in lone_texts:
                kind = f"*.{suffix(path)}" if "." in name_of(path) else "files with no suffix"
                by_suffix.setdefault(kind, {})[path_of(file)] = None
    for kind, paths in sorted(by_suffix.items(), key=lambda item: -len(item[1])):
        yield Part(kind, LEFT_OUT, len(paths), shortened_path(next(iter(paths))), left_out.UNUSED)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str) -> str:
    return plain(" ".join(text.split()), EXAMPLE_WIDTH)


def shortened_path(url: str) -> str:
    return plain("/".join(redacted(url).split("/")[-2:]), EXAMPLE_WIDTH)
