"""Why torch can't use a machine's NVIDIA GPU, and what to do about it."""

import os
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from capfilt.errors import describe

ROOT = Path("/")
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"
# The oldest driver that each major version of CUDA runs on.
OLDEST_DRIVERS = {"12": 525, "13": 580}
# Slurm writes NoDevFiles for a job that has asked for no GPU.
HIDING_VALUES = {
    "CUDA_VISIBLE_DEVICES": ("", "-1", "NoDevFiles"),
    "NVIDIA_VISIBLE_DEVICES": ("none",),
}
BUILDS = "pytorch.org/get-started/locally"  # With https:// in front, messages would hide its path.
SMI_PATIENCE_SECONDS = 10


def hiding() -> list[str]:
    """Return a message for each environment variable that hides the GPUs."""
    return [
        f"{name}={os.environ[name]!r} hides the GPUs; unset it, or ask the scheduler for a GPU"
        for name, values in HIDING_VALUES.items()
        if os.environ.get(name) in values
    ]


def why_unavailable() -> str | None:
    """Explain why CUDA is unavailable. Return None if there is no GPU, or it was hidden on
    purpose."""
    if hiding():
        return None
    reached = driver_by_nvidia_smi()
    driver = reached or driver_in_kernel()
    if not (driver or has_card() or torch.cuda.device_count()):
        return None
    if not (cuda := torch.version.cuda):
        return (
            f"this machine has an NVIDIA GPU, but torch {torch.__version__} was built without "
            f"CUDA; install a CUDA build ({BUILDS})"
        )
    oldest = OLDEST_DRIVERS.get(cuda.partition(".")[0], 0)
    if driver and int(driver.partition(".")[0]) < oldest:
        return (
            f"the NVIDIA driver is {driver}, and this torch, built for CUDA {cuda}, needs {oldest} "
            f"or newer; update the driver, or install a torch for an older CUDA ({BUILDS})"
        )
    if reached or torch.cuda.device_count():
        return (
            f"CUDA does not start ({torchs_complaint()}); check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES"
        )
    if driver:
        return (
            f"the NVIDIA driver is loaded, but this process can't reach a GPU "
            f"({torchs_complaint()}); start a container with `docker run --gpus all` or "
            "`apptainer --nv`, and a Slurm job with --gres=gpu:1"
        )
    return "this machine has an NVIDIA GPU, but no driver is loaded; install NVIDIA's"


def why_unsupported(index: int) -> str | None:
    """Explain that torch has no code for this GPU, or return None if it has. torch calls the GPU
    available either way."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # ROCm names its architectures differently.
        return None
    capability = torch.cuda.get_device_capability(index)
    for kind, major, minor in built:
        # Machine code ("sm") runs within its generation, and PTX on any later card.
        if (int(major), int(minor)) <= capability and (
            kind == "compute" or int(major) == capability[0]
        ):
            return None
    offered = ", ".join(dict.fromkeys(f"{major}.{minor}" for _, major, minor in built))
    return (
        f"cuda:{index} ({torch.cuda.get_device_name(index)}) has compute capability "
        f"{capability[0]}.{capability[1]}, and this torch has code for {offered}; "
        f"install a torch for a CUDA version that supports the card ({BUILDS})"
    )


@cache
def driver_by_nvidia_smi() -> str | None:
    """The driver's version, if this process can reach a GPU."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(
            command, capture_output=True, text=True, timeout=SMI_PATIENCE_SECONDS, check=True
        )
        return version_in(answer.stdout)
    return None


def driver_in_kernel() -> str | None:
    """Return the loaded driver's version. A container sees it even if it was given no GPU."""
    with suppress(OSError):
        return version_in((ROOT / "proc/driver/nvidia/version").read_text())
    return None


def version_in(text: str) -> str | None:
    match = re.search(r"\b\d{3,}(\.\d+)+", text)
    return match[0] if match else None


def has_card() -> bool:
    for device in ROOT.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(NVIDIA_VENDOR) and kind.startswith(DISPLAY_CLASS):
                return True
    return False


def torchs_complaint() -> str:
    try:
        torch.cuda.init()
    except Exception as error:
        return describe(error)[:300]
    return "torch finds no device"
