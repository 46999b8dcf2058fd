"""WebDataset: tars in which a sample's files share a key."""

import gzip
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from capfilt.errors import DamagedShard
from capfilt.io.storage import Location, is_gzip
from capfilt.readers import grouping, tar
from capfilt.readers.containers import file_limits
from capfilt.readers.fields import SIDECARS, TOO_LARGE, Record, match, printable
from capfilt.readers.finding.excluding import Exclusions
from capfilt.records import Shard, evenly
from capfilt.settings.group import AUTO
from capfilt.settings.reading import ReadSettings

SUFFIXES = (".tar", ".tar.gz", ".tgz")
NAMES_OF_A_FILE, NAMES_OF_A_STREAM = 30_000, 200


def read(
    shard: Shard, settings: ReadSettings, as_stream: bool = False, spread: int = 0
) -> Iterator[Record]:
    """With `salvage`, yield the readable records, and only then raise DamagedShard.

    With `spread`, a tar that allows it gives about so many records, from all over it.
    """
    location, damage = Location(shard.url), list[DamagedShard]()
    exclusions = Exclusions(settings.exclude)

    def readable(members: Iterable[tar.Member]) -> Iterator[tar.Member]:
        try:
            yield from members
        except DamagedShard as error:
            if not settings.salvage:
                raise
            damage.append(error)

    def groups_of(family: list[tar.Member]) -> list[grouping.Group]:
        groups = grouping.split(family, settings.image_field)
        return [kept for group in groups if (kept := without_excluded(group, exclusions))]

    with location.open() as file:
        compressed = is_gzip(file)
        if location.is_local and not (compressed or as_stream):
            # Headers first: damage shows before any work, and members may come in any order.
            members = readable(tar.members(file))
            families = grouping.reunited(grouping.adjacent_families(members, settings))
            every, families = len(families), evenly(families, spread) if spread else families
            count = sum(map(len, families))
            done = 0.0
            for family in families:
                for group in (groups := groups_of(family)):
                    done += len(family) / len(groups)
                    record = to_record(group, file, done / count, settings)
                    record.stands_for = every / len(families)
                    yield record
        else:
            stream = gzip.GzipFile(fileobj=file) if compressed else file
            members = readable(tar.members(stream, settings.max_member_bytes))
            adjacent = grouping.adjacent_families(members, settings)
            for group in grouping.require_adjacent(chain.from_iterable(map(groups_of, adjacent))):
                progress = file.tell() / shard.size if shard.size else 0
                yield to_record(group, None, progress, settings)
    if damage:
        raise damage[0]


def first_names(location: Location) -> list[str]:
    return [member.name for member in first_members(location)]


def first_members(location: Location, read_up_to: int = -1) -> list[tar.Member]:
    """A compressed or remote tar has to be read through to list it, so it gives far fewer. They
    come with their data, if that has at most `read_up_to` bytes."""
    found: list[tar.Member] = []
    with suppress(DamagedShard, OSError), location.open() as file:
        if (compressed := is_gzip(file)) or not location.is_local:
            stream = gzip.GzipFile(fileobj=file) if compressed else file
            members = islice(tar.members(stream, read_up_to), NAMES_OF_A_STREAM)
            found.extend(member._replace(offset=None) for member in members)
        else:
            found.extend(islice(tar.members(file), NAMES_OF_A_FILE))
    return [member for member in found if not grouping.is_clutter(member.name)]


def start_of(location: Location, member: tar.Member, size: int) -> bytes:
    """Read the start of one of the `first_members`."""
    if member.offset is None:
        return (member.data or b"")[:size]
    with location.open() as file:
        file.seek(member.offset)
        return file.read(min(size, member.size))


def without_excluded(group: grouping.Group, exclusions: Exclusions) -> grouping.Group | None:
    """An excluded image takes its sample with it."""
    kept = {k: member for k, member in group.members.items() if not exclusions.match(member.name)}
    return group._replace(members=kept) if kept and group.image in (None, *kept) else None


def to_record(
    group: grouping.Group, file: io.BufferedReader | None, progress: float, settings: ReadSettings
) -> Record:
    """`file` is None for a stream, whose members already hold their data."""
    record = Record(group.key, progress, group.image)
    record.problem = file_limits.excess([m.size for m in group.members.values()], settings)
    if record.problem:
        return record
    for name, member in with_plain_sidecars(group, settings).items():
        if member.offset is None:
            record.problem = "a link in place of a file"
        elif member.size > settings.max_member_bytes:
            record.problem = TOO_LARGE
        elif member.data is not None:
            record.files[printable(name)] = member.data
        elif file:
            file.seek(member.offset)
            record.files[printable(name)] = file.read(member.size)
        else:
            record.problem = file_limits.TOO_MANY_BYTES
    return record


def with_plain_sidecars(group: grouping.Group, settings: ReadSettings) -> dict[str, tar.Member]:
    """Beside `input.jpg`, a lone `outputs.txt` is the `txt`, and a lone `meta.json` the `json`."""
    members = group.members
    is_labelled = settings.image_field == AUTO and "." in (group.image or "")
    if not is_labelled or not members.keys().isdisjoint(SIDECARS):
        return members
    endings = Counter(map(grouping.suffix, members))
    plain = {
        name: ending
        for name in members
        if (ending := grouping.suffix(name)) in SIDECARS
        and endings[ending] == 1
        and not match(settings.named_text_fields, [name])
    }
    return {plain.get(name, name): member for name, member in members.items()}
