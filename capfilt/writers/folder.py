"""A folder of pictures, each with its text in a sidecar, and one `metadata.jsonl` for all."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from posixpath import join
from typing import NamedTuple

from capfilt.readers.folder import METADATA
from capfilt.readers.grouping import stem
from capfilt.writers.base import Add, OutputShard, Pair, Writer
from capfilt.writers.one_line import one_line
from capfilt.writers.samples import CleanSample, KeptSample


class FolderPair(NamedTuple):
    """What a receipt says of a picture and its sidecar, so that a change to them has one meaning
    however the input and the settings have changed since."""

    file: str
    """Its path in RUN/folder."""
    id: str
    checksum: str
    """The picture's, in the input."""
    key: str
    shard: str
    source: str
    text: str
    """Without what the trigger or the template puts around it."""


def sidecar(text: str) -> bytes:
    return one_line(text).encode()


def image_name(sample: CleanSample) -> str:
    """A name that is kept also keeps the spelling of its suffix, if that is true of the bytes."""
    if sample.name is None:
        return f"{sample.id}.{sample.suffix}"
    spelling = sample.key.rpartition(".")[2]
    is_true = spelling.lower().replace("jpeg", "jpg") == sample.suffix
    is_read_by_kohya = spelling.islower() or spelling.isupper()
    return f"{sample.name}.{spelling if is_true and is_read_by_kohya else sample.suffix}"


def sidecar_name(image: str) -> str:
    return f"{stem(image)}.txt"


class FolderWriter(Writer):
    """Unless told to keep names, it names files by number. `datasets` would take a "test" or "dev"
    in a name for a split."""

    suffixes = ("jpg", "jpeg", "png", "webp", "txt")
    index_files = (METADATA,)
    hint = "(for kohya's trainers, pass --caption_extension=.txt)"

    @contextmanager
    def open(self, output: OutputShard) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            text = sidecar_name(image := image_name(sample))
            (self.folder / image).write_bytes(sample.image or b"")
            (self.folder / text).write_bytes(sidecar(sample.main.text))
            output.files.extend((image, text))
            output.rows.append(self.describe_as_json(sample, file_name=image))
            origin = sample.checksum, sample.key, sample.shard, sample.main.source
            pairs.append(
                FolderPair(join(output.split, image), sample.id, *origin, sample.decided_text)
            )

        pairs: list[FolderPair] = []
        output.notes.update(pairs=pairs, trigger=self.settings.trigger)
        output.notes.update(template=self.settings.template)
        yield add

    @classmethod
    def stems(cls, shard: str, samples: Iterable[KeptSample]) -> Iterable[str]:
        return (sample.name or sample.id for sample in samples)

    def read_back(self, output: OutputShard) -> list[Pair]:
        return [(row["id"], row["text"]) for row in map(json.loads, output.rows)]

    def finish(self, outputs: list[OutputShard], rows: Iterable[str]) -> None:
        with (self.folder / METADATA).publish() as metadata:
            metadata.writelines(f"{row}\n".encode() for row in rows)

    def data_files(self, outputs: list[OutputShard]) -> list[str]:
        endings = {name.rpartition(".")[2] for output in outputs for name in output.files}
        return [METADATA, *(f"**/*.{ending}" for ending in sorted(endings - {"txt"}))]

    def instructions(self, outputs: list[OutputShard]) -> str:
        return (
            'From this folder:\n\n```python\ndatasets.load_dataset("imagefolder", data_files="**", '
            'split="train")\n```\n\nFor kohya\'s trainers, pass `--caption_extension=.txt`. Their '
            "`--train_data_dir` reads only subfolders with names like `10_name`, and can be this "
            "folder if it has such. Any other folder of pictures has to be the `image_dir` of a "
            "subset in a `--dataset_config` file."
        )
