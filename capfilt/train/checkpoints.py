"""The file that a training resumes from, and the random state that goes into it."""

from typing import Any

import torch
from torch import Tensor

from capfilt.errors import UsageError, describe
from capfilt.io.storage import UNFINISHED, Location
from capfilt.records import fingerprint

# Version 1 has a hash in place of `recipe` and `origin`; see `resuming.migrated`.
FORMAT_VERSION = 2
FILE = "checkpoint.pt"


def save(folder: Location, state: dict[str, Any]) -> None:
    for name in folder.names():
        if name.startswith(UNFINISHED):  # Left by a kill, and perhaps gigabytes.
            (folder / name).remove()
    with (folder / FILE).publish() as file:
        torch.save({"format_version": FORMAT_VERSION, **state}, file)


def load(folder: Location) -> dict[str, Any]:
    """Return the saved state, or {} if there is no checkpoint."""
    if not (saved := folder / FILE).info():
        return {}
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
    return {"began_in": state["format_version"], "start_metrics": {}} | state


def generators(device: torch.device) -> list[torch.Generator]:
    if device.type == "mps":  # torch has no public name for it.
        return [torch.default_generator, torch.mps._get_default_mps_generator()]
    if device.type == "cpu":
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
        if len(state) == len(generator.get_state()):  # Another kind of GPU's state doesn't fit.
            generator.set_state(state)
