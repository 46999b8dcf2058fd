"""The file that a training resumes from, and the random state that goes into it."""

from typing import Any

import torch
from torch import Tensor

from capfilt.errors import UsageError, describe
from capfilt.io.storage import UNFINISHED, Location
from capfilt.records import fingerprint

FORMAT_VERSION = 1
FILE = "checkpoint.pt"


def save(folder: Location, identity: str, state: dict[str, Any]) -> None:
    for name in folder.names():
        if name.startswith(UNFINISHED):  # Left by a kill, and perhaps gigabytes.
            (folder / name).remove()
    with (folder / FILE).publish() as file:
        torch.save({"format_version": FORMAT_VERSION, "identity": identity, **state}, file)


def load(folder: Location, identity: str) -> dict[str, Any] | None:
    if not (saved := folder / FILE).info():
        return None
    with saved.open() as file:
        try:
            state: dict[str, Any] = torch.load(file, "cpu", weights_only=True)
        except Exception as error:
            raise UsageError(
                f"{saved} is damaged ({describe(error)[:200]}); "
                f"move or delete {folder.parent} to start again"
            ) from error
    if state["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{saved} was made by a newer capfilt; upgrade to resume it")
    if state["identity"] != identity:
        raise of_other_training(folder)
    return state


def of_other_training(folder: Location) -> UsageError:
    return UsageError(
        f"{folder.parent} was trained on other data or settings, or by another number of "
        "processes; move or delete that folder to start again"
    )


def generators(device: torch.device) -> list[torch.Generator]:
    if device.type != "cuda":
        return [torch.default_generator]
    index = torch.cuda.current_device() if device.index is None else device.index
    return [torch.default_generator, torch.cuda.default_generators[index]]


def seed(device: torch.device, *identity: object) -> None:
    for generator in generators(device):
        generator.manual_seed(int(fingerprint(identity), 16))


def random_state(device: torch.device) -> list[Tensor]:
    return [generator.get_state() for generator in generators(device)]


def restore_random_state(device: torch.device, states: list[Tensor]) -> None:
    for generator, state in zip(generators(device), states, strict=False):
        generator.set_state(state)
