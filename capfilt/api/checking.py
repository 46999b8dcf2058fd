"""The check of a new machine."""

from typing import TYPE_CHECKING, Any

from capfilt.progress import SILENT, Progress
from capfilt.settings.checking import DeviceCheckSettings

if TYPE_CHECKING:
    from capfilt.speed.device_check import DeviceCheck


def check_device(*, progress: Progress = SILENT, **options: Any) -> "DeviceCheck":
    """Compare each backend on a device with the CPU. The result's `failed` names any that fail."""
    settings = DeviceCheckSettings.build(options)
    from capfilt.speed import device_check

    return device_check.check_device(settings, progress)
