"""Sorts a tar's members into samples.

WebDataset's rule, that the key ends at the first dot, merges `photo.v1.jpg` with `photo.v2.jpg`.
So that rule only gathers a family here, and the family is then split by its images.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from capfilt.errors import ShardError
from capfilt.io.images import SUFFIXES
from capfilt.readers.containers import file_limits
from capfilt.readers.fields import SIDECARS
from capfilt.readers.paths import CLUTTER, is_hidden
from capfilt.readers.tar import Member
from capfilt.settings.group import AUTO
from capfilt.settings.reading import ReadSettings

# In `frame.0001.jpg` onward a whole tar is one family, and a stream can't hold that in memory.
LARGE_FAMILY = 64


class Group(NamedTuple):
    key: str
    image: str | None
    members: dict[str, Member]
    """By field: the lower-case part of the name that follows the key."""


def stem(name: str) -> str:
    return name.rpartition(".")[0]


def suffix(name: str) -> str:
    return name.rpartition(".")[2].lower()


def prefixes(name: str) -> Iterator[str]:
    """`a/b.c.d` -> `a/b.c`, `a/b`"""
    while "." in name.rpartition("/")[2]:
        name = stem(name)
        yield name


def family(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def is_clutter(name: str) -> bool:
    """Whether a member was left by a file manager, or has no suffix to say what it is."""
    *folders, base = name.split("/")
    return is_hidden(base) or "." not in base or any(map(CLUTTER.fullmatch, folders))


class Family:
    """Adjacent members whose names start alike. It holds the data of a few samples at most."""

    def __init__(self, settings: ReadSettings, members: Iterable[Member] = ()) -> None:
        self.image_ending = f".{settings.image_field.lower()}"
        self.most_bytes = file_limits.most_bytes(settings)
        self.members: list[Member] = []
        self.places: dict[str, int] = {}
        self.pictures = self.bytes_held = 0
        for member in members:
            self.add(member)

    def add(self, member: Member) -> None:
        if self.bytes_held > 2 * self.most_bytes:
            member = member._replace(data=None)
        name = member.name
        self.places.setdefault(name, len(self.members))
        self.members.append(member)
        self.pictures += suffix(name) in SUFFIXES or name.lower().endswith(self.image_ending)
        self.bytes_held += len(member.data or b"")

    def boundary(self, name: str) -> int | None:
        """If `name` shows that a new family has started, return the index of its first member."""
        end, last = len(self.members), self.members[-1].name
        if family(name) != family(last):
            return end
        if name in self.places:
            # The key repeats. If a second image has come since this name was first seen, it belongs
            # to the repeat.
            pictures = [
                at
                for at, member in enumerate(self.members)
                if suffix(member.name) in SUFFIXES and stem(member.name) == stem(name)
            ]
            late = len(pictures) > 1 and pictures[-1] > self.places[name]
            return pictures[-1] if late and suffix(name) not in SUFFIXES else end
        if self.pictures > 1 and (end >= LARGE_FAMILY or self.bytes_held > self.most_bytes):
            related = set(prefixes(name)) & set(prefixes(last))
            return None if related & {stem(name), stem(last)} else end
        return None


def adjacent_families(members: Iterable[Member], settings: ReadSettings) -> Iterator[list[Member]]:
    current = Family(settings)
    for member in members:
        if is_clutter(member.name):
            continue
        if current.members and (cut := current.boundary(member.name)):
            yield current.members[:cut]
            current = Family(settings, current.members[cut:])
        current.add(member)
    if current.members:
        yield current.members


def reunited(families: Iterable[list[Member]]) -> list[list[Member]]:
    """Join the scattered parts of each family. A name that comes again starts a new one."""
    joined: list[list[Member]] = []
    latest: dict[str, tuple[list[Member], set[str]]] = {}
    for part in families:
        key, names = family(part[0].name), {member.name for member in part}
        if key not in latest or latest[key][1] & names:
            latest[key] = ([], set())
            joined.append(latest[key][0])
        latest[key][0].extend(part)
        latest[key][1].update(names)
    return joined


def split(members: list[Member], image_field: str) -> list[Group]:
    """One sample for each image of a family, and one for each key that has none."""
    keys = image_keys([member.name for member in members], image_field)
    known = set(keys.values())
    others: dict[str, dict[str, Member]] = {}
    for member in members:
        if member.name not in keys:
            fallback = stem(member.name) if suffix(member.name) in SIDECARS else family(member.name)
            key = next((prefix for prefix in prefixes(member.name) if prefix in known), fallback)
            fields, name = others.setdefault(key, {}), field_name(member, key)
            if name in fields:  # `x.npy` after `x.NPY`.
                fields[f"{len(fields)}.{name}"] = fields[name]
            fields[name] = member
    groups = []
    for member in members:
        if member.name in keys:
            name = field_name(member, key := keys[member.name])
            # Take just enough files to tell that there are too many.
            shared = islice(others.get(key, {}).items(), file_limits.MAX_FILES)
            # Some tools write `a.txt` for `a.jpg`, and others `a.jpg.txt`.
            rest = {k.removeprefix(f"{name}."): other for k, other in shared}
            groups.append(Group(key, name, {name: member} | rest))
    return groups + [Group(key, None, loose) for key, loose in others.items() if key not in known]


def field_name(member: Member, key: str) -> str:
    return member.name[len(key) + 1 :].lower()


def image_keys(names: list[str], image_field: str) -> dict[str, str]:
    """Image name -> its sample's key. `x.seg.png` beside `x.jpg` is an extra, and has none."""
    if image_field != AUTO:
        ending = f".{image_field.lower()}"
        return {name: name[: -len(ending)] for name in names if name.lower().endswith(ending)}
    pictures = [name for name in names if suffix(name) in SUFFIXES]
    stems = {stem(name) for name in pictures}
    described = {stem(name) for name in names if suffix(name) in SIDECARS}
    described |= {stem(name) for name in described.intersection(pictures)}
    if len(pictures) == 1 and has_labelled_fields(pictures[0], described):
        return {pictures[0]: family(pictures[0])}
    return {
        name: next((prefix for prefix in prefixes(name) if prefix in described), stem(name))
        for name in pictures
        if stem(name) in described or stems.isdisjoint(prefixes(stem(name)))
    }


def has_labelled_fields(picture: str, described: set[str]) -> bool:
    """`k.input.jpg` and `k.outputs.txt` are one sample. `p.v1.jpg` and `p.v2.txt` are not."""
    if not described or not described.isdisjoint(prefixes(picture)):
        return False
    labels = (name.removeprefix(family(picture)) for name in (stem(picture), *described))
    # `k.jpg.txt` is the text of a `k.jpg`.
    return all(
        label and suffix(label) not in SUFFIXES and not any(map(str.isdigit, label))
        for label in labels
    )


def require_adjacent(groups: Iterable[Group]) -> Iterator[Group]:
    """Refuse a stream in which a sample's files are apart, since it can't go back for them."""
    seen: dict[str, tuple[str | None, ...]] = {}
    for group in groups:
        if earlier := seen.get(group.key):
            image, *fields = earlier
            if not (image and group.image) and group.members.keys().isdisjoint(fields):
                raise ShardError(
                    f"the files of sample {group.key} are not adjacent, as they must be in a "
                    "compressed or remote tar; pack it with `tar --sort=name`"
                )
        seen[group.key] = (group.image, *group.members)
        yield group
