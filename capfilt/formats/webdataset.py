"""WebDataset: tars in which a sample's files share a key."""

import gzip
import io
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from capfilt.errors import DamagedShard
from capfilt.formats import grouping, tar
from capfilt.formats.fields import TOO_LARGE, Record, printable
from capfilt.formats.output import Add, OutputShard, Writer, data_files
from capfilt.io.storage import Location
from capfilt.records import CleanSample, Shard
from capfilt.settings.reading import ReadSettings

SUFFIXES = (".tar", ".tar.gz", ".tgz")
GZIP_MAGIC = b"\x1f\x8b"
SIZES = "sizes.json"


def read(shard: Shard, settings: ReadSettings) -> Iterator[Record]:
    """With `salvage`, what is readable comes first and DamagedShard after it."""
    location, damage = Location(shard.url), list[DamagedShard]()

    def readable(members: Iterable[tar.Member]) -> Iterator[tar.Member]:
        try:
            yield from members
        except DamagedShard as error:
            if not settings.salvage:
                raise
            damage.append(error)

    with location.open() as file:
        compressed = file.peek(2).startswith(GZIP_MAGIC)
        if location.is_local and not compressed:
            # Headers first: damage shows before any work, and members may come in any order.
            families = grouping.reunited(grouping.adjacent_families(readable(tar.members(file))))
            count = sum(map(len, families))
            done = 0.0
            for family in families:
                groups = grouping.split(family, settings.image_field)
                for group in groups:
                    done += len(family) / len(groups)
                    yield to_record(group, file, done / count, settings)
        else:
            stream = gzip.GzipFile(fileobj=file) if compressed else file
            members = readable(tar.members(stream, settings.max_member_bytes))
            adjacent = grouping.require_adjacent(
                group
                for family in grouping.adjacent_families(members)
                for group in grouping.split(family, settings.image_field)
            )
            for group in adjacent:
                yield to_record(
                    group, file, file.tell() / shard.size if shard.size else 0, settings
                )
    if damage:
        raise damage[0]


def to_record(
    group: grouping.Group, file: io.BufferedReader, progress: float, settings: ReadSettings
) -> Record:
    record = Record(group.key, progress, group.image)
    for name, member in group.members.items():
        if member.offset is None:
            record.problem = "a link in place of a file"
        elif member.size > settings.max_member_bytes:
            record.problem = TOO_LARGE
        elif member.data is not None:
            record.files[printable(name)] = member.data
        else:
            file.seek(member.offset)
            record.files[printable(name)] = file.read(member.size)
    return record


class WebDatasetWriter(Writer):
    @contextmanager
    def open(self, output: OutputShard) -> Iterator[Add]:
        from webdataset import TarWriter  # It imports torch.

        output.files.append(f"{output.name}.tar")
        with (
            (self.folder / output.files[0]).publish() as file,
            TarWriter(file, "", "", 0o644, encoder=False, keep_meta=True, mtime=0) as writer,
        ):
            writer.tarstream.format = tarfile.GNU_FORMAT  # TarWriter ignores its `format` argument.
            yield lambda sample: writer.write({"__key__": sample.id, **self.members(sample)})

    def members(self, sample: CleanSample) -> dict[str, bytes]:
        members = {"txt": sample.main.text.encode(), "json": self.describe_as_json(sample)}
        if sample.image is not None:
            for name, data in sample.source.extras.items():
                members[f"source.{name}" if name in ("jpg", "__key__") else name] = data
            members["jpg"] = sample.image
        return members

    def finish(self, outputs: list[OutputShard]) -> list[str]:
        (self.folder / SIZES).write_json({output.files[0]: output.samples for output in outputs})
        return [SIZES]

    def card_header(self) -> str:
        return data_files("*.tar")

    def instructions(self, outputs: list[OutputShard]) -> str:
        shards = brace_ranges([output.name for output in outputs])
        return (
            "From this folder:\n\n```python\n"
            f'webdataset.WebDataset("{shards}", shardshuffle=False)\n'
            'datasets.load_dataset(".", split="train")\n```\n\n'
            f"For open_clip: `--dataset-type webdataset --train-data '{shards}'`. "
            f"It takes the counts from `{SIZES}`."
        )


def brace_ranges(names: list[str]) -> str:
    """A shard in which nothing was kept is not written, so there may be several ranges."""
    runs = groupby(enumerate(names), key=lambda pair: int(pair[1]) - pair[0])
    ranges = [[name for _, name in run] for _, run in runs]
    return "::".join(f"{{{r[0]}..{r[-1]}}}.tar" if r[1:] else f"{r[0]}.tar" for r in ranges)
