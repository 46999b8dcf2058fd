"""A folder of pictures, each with its text in a sidecar, and one `metadata.jsonl` for all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from capfilt.io import images
from capfilt.readers.folder import METADATA
from capfilt.readers.grouping import stem
from capfilt.records import CleanSample
from capfilt.writers.base import Add, OutputShard, Writer


def sidecar(text: str) -> bytes:
    return " ".join(text.split()).encode()


def image_name(sample: CleanSample) -> str:
    """A name that is kept also keeps the spelling of its suffix, if that is true of the bytes."""
    if sample.name is None:
        return f"{sample.id}.{sample.suffix}"
    own = sample.source.key.rpartition(".")[2]
    is_true = own.lower().replace("jpeg", "jpg") == sample.suffix
    is_read_by_kohya = own.islower() or own.isupper()
    return f"{sample.name}.{own if is_true and is_read_by_kohya else sample.suffix}"


def sidecar_name(image: str) -> str:
    return f"{stem(image)}.txt"


class FolderWriter(Writer):
    """Unless told to keep names, it names files by number. `datasets` would take a "test" or "dev"
    in a name for a split."""

    hint = "(for kohya's trainers, pass --caption_extension=.txt)"

    @contextmanager
    def open(self, output: OutputShard) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            text = sidecar_name(image := image_name(sample))
            (self.folder / image).write_bytes(sample.image or b"")
            (self.folder / text).write_bytes(sidecar(sample.main.text))
            rows.write(self.describe_as_json(sample, file_name=image) + b"\n")
            output.files.extend((image, text))
            pictures.append(images.checksum(sample.source.image or b""))

        # These say what an edit of a sidecar means, however the input and settings change.
        pictures: list[str] = []
        output.notes.update(pictures=pictures, trigger=self.settings.trigger)
        with output.fragment.publish() as rows:
            yield add

    def finish(self, outputs: list[OutputShard]) -> list[str]:
        with (self.folder / METADATA).publish() as metadata:
            for output in outputs:
                with output.fragment.open() as rows:
                    shutil.copyfileobj(rows, metadata)
        return [METADATA]

    def instructions(self, outputs: list[OutputShard]) -> str:
        files = 'data_files="**"' if self.settings.keep_names else 'data_dir="."'
        return (
            f'From this folder:\n\n```python\ndatasets.load_dataset("imagefolder", {files}, '
            'split="train")\n```\n\nFor kohya\'s trainers, pass `--caption_extension=.txt`. Their '
            "`--train_data_dir` reads only subfolders with names like `10_name`, and can be this "
            "folder if it has such. Any other folder of pictures has to be the `image_dir` of a "
            "subset in a `--dataset_config` file."
        )
