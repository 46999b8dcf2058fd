"""A frozen ViT's output, kept on disk so that each image passes through it once."""

from collections.abc import Sequence

import torch
from safetensors.torch import load, save
from torch import Tensor

from capfilt.hub import Checkpoint
from capfilt.inference.prefetch import Decoded
from capfilt.inference.runtime import Runtime
from capfilt.model.vit import VisionTower
from capfilt.storage import Location

FORMAT_VERSION = 1


class FeatureCache:
    """One fp16 file an image, named by its checksum, in a folder named by all else that matters."""

    def __init__(
        self, root: Location, vision: VisionTower, checkpoint: Checkpoint, runtime: Runtime
    ) -> None:
        self.vision, self.runtime, self.size = vision, runtime, vision.config.image_size
        kind = f"{self.size}px-{runtime.precision}-v{FORMAT_VERSION}"
        self.folder = root / f"{checkpoint.digest[:16]}-{kind}"
        self.present = self.folder.names()

    @torch.no_grad()
    def add(self, images: Sequence[Decoded]) -> None:
        new = {
            name: image for image in images if (name := file(image.checksum)) not in self.present
        }
        if new:
            pixels = [image.pixels[self.size] for image in new.values()]
            features = self.runtime.features(self.vision, pixels)
            for name, own in zip(new, features.half().cpu(), strict=True):
                (self.folder / name).write_bytes(save({"features": own}))
                self.present.add(name)

    def load(self, checksums: Sequence[str | None]) -> Tensor:
        files = [(self.folder / file(checksum)).read_bytes() for checksum in checksums]
        return torch.stack([load(data)["features"] for data in files])


def file(checksum: str | None) -> str:
    return f"{checksum}.safetensors"
