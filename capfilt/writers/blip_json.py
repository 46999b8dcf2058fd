"""What BLIP and ALBEF pretrain from: image files, and one JSON array with a row per pair."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from capfilt.records import CleanSample
from capfilt.writers.base import Add, OutputShard, Writer

ANNOTATIONS = "annotations.json"


class BlipJsonWriter(Writer):
    @contextmanager
    def open(self, output: OutputShard) -> Iterator[Add]:
        def add(sample: CleanSample) -> None:
            image = f"{sample.image_id}.{sample.suffix}"
            if image not in output.files[-1:]:  # An image's pairs are adjacent.
                (self.folder / image).write_bytes(sample.image or b"")
                output.files.append(image)
            for text in sample.texts:
                rows.write(json.dumps({"image": image, "caption": text.text}).encode() + b"\n")

        with output.fragment.publish() as rows:
            yield add

    def finish(self, outputs: list[OutputShard]) -> list[str]:
        with (self.folder / ANNOTATIONS).publish() as array:
            array.write(b"[")
            separator = b"\n"
            for output in outputs:
                for row in output.fragment.read_bytes().splitlines():
                    array.write(separator + row)
                    separator = b",\n"
            array.write(b"\n]\n")
        return [ANNOTATIONS]

    def instructions(self, outputs: list[OutputShard]) -> str:
        return (
            f"List `{ANNOTATIONS}` under `train_file` in a BLIP or ALBEF pretraining config. "
            "Its image paths are relative to this folder, so train from here or put the folder in "
            "front of them."
        )
