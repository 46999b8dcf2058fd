"""Where a model runs, in which precision, and at which image size."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capfilt import images
from capfilt.config import AUTO, ModelSettings, Precision
from capfilt.errors import UsageError
from capfilt.model.blip import Blip

Model = TypeVar("Model", bound=Blip)
ImageLike = Image.Image | bytes | str | os.PathLike[str]

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: Precision
    batch_size: int
    image_size: int | None

    @staticmethod
    def choose(settings: ModelSettings) -> "Runtime":
        device = choose_device(settings.device)
        on_gpu = device.type == "cuda"
        precision = settings.precision
        if precision == "auto":
            precision = "bf16" if on_gpu else "fp32"
        batch_size = settings.batch_size or (64 if on_gpu else 8)
        return Runtime(device, precision, batch_size, settings.image_size)

    def place(self, model: Model) -> Model:
        if self.image_size:
            if self.image_size % (patch := model.vision.config.patch_size):
                raise UsageError(f"--image-size must be a multiple of the model's {patch} px patch")
            model.vision.resize(self.image_size)
        return model.to(self.device, DTYPES[self.precision]).requires_grad_(False)


def choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name == AUTO:
        return torch.device("cuda" if gpus else "cpu")
    if name not in present:
        raise UsageError(f"there is no --device {name} here; choose from {', '.join(present)}")
    return torch.device(name)


def stack(pixels: Sequence[images.Pixels]) -> Tensor:
    return torch.from_numpy(np.stack(pixels))


def to_pixels(pictures: Sequence[ImageLike], size: int) -> Tensor:
    return stack([images.squash(view(picture), size) for picture in pictures])


def view(picture: ImageLike) -> Image.Image:
    if isinstance(picture, Image.Image):
        return images.as_viewed(picture)
    return images.decode(picture if isinstance(picture, bytes) else Path(picture).read_bytes())
