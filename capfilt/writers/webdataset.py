"""WebDataset tars, with the `sizes.json` that open_clip reads."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby

from capfilt.readers import tar
from capfilt.readers.containers.member_names import safe_names
from capfilt.readers.grouping import stem, suffix
from capfilt.writers.base import Add, OutputShard, Pair, Writer
from capfilt.writers.samples import CleanSample

SIZES = "sizes.json"
LONGEST_TEXT = 2**24


class WebDatasetWriter(Writer):
    suffixes = ("tar",)
    index_files = (SIZES,)

    @contextmanager
    def open(self, output: OutputShard) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            for field, data in sorted(self.members(sample).items()):
                header = tarfile.TarInfo(f"{sample.id}.{field}")
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))

        output.files.append(f"{output.name}.tar")
        # webdataset's own writer gives the same bytes, but each worker would import torch for it.
        with (
            (self.folder / output.files[0]).publish() as file,
            tarfile.TarFile(fileobj=file, mode="w", format=tarfile.GNU_FORMAT) as archive,
        ):
            yield add

    def members(self, sample: CleanSample) -> dict[str, bytes]:
        members = {"txt": sample.main.text.encode(), "json": self.describe_as_json(sample).encode()}
        if sample.image is not None:
            extras = sample.source.extras
            members |= {safe: extras[name] for name, safe in safe_names(extras).items()}
            members["jpg"] = sample.image
        return members

    def read_back(self, output: OutputShard) -> Iterator[Pair]:
        with (self.folder / output.files[0]).open() as file:
            for member in tar.members(file, LONGEST_TEXT):
                if suffix(member.name) == "txt" and "." not in stem(member.name):
                    yield stem(member.name), (member.data or b"").decode()

    def finish(self, outputs: list[OutputShard], rows: Iterable[str]) -> None:
        (self.folder / SIZES).write_json({output.files[0]: output.samples for output in outputs})

    def instructions(self, outputs: list[OutputShard]) -> str:
        shards = brace_ranges([output.name for output in outputs])
        return (
            "From this folder:\n\n```python\n"
            f'webdataset.WebDataset("{shards}", shardshuffle=False)\n'
            'datasets.load_dataset("webdataset", data_files="*.tar", split="train")\n```\n\n'
            f"For open_clip: `--dataset-type webdataset --train-data '{shards}'`. "
            f"It takes the counts from `{SIZES}`."
        )


def brace_ranges(names: list[str]) -> str:
    """A shard in which nothing was kept is not written, so there may be several ranges."""
    runs = groupby(enumerate(names), key=lambda pair: int(pair[1]) - pair[0])
    ranges = [[name for _, name in run] for _, run in runs]
    return "::".join(f"{{{r[0]}..{r[-1]}}}.tar" if r[1:] else f"{r[0]}.tar" for r in ranges)
