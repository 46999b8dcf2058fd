"""Makes this machine seem to have GPUs. What is sent to them stays on the CPU."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from capfilt.executors import Seat
from capfilt.executors.local import run_here
from capfilt.pipeline.annotate import dispatch

V100, T4, A100 = (7, 0), (7, 5), (8, 0)


class OnTheCpu(TorchFunctionMode):
    """Refuses what `mps` can't do, or does wrongly."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.transfers = kind, 0

    def moved(self, value):
        if isinstance(value, torch.device | str) and str(value).partition(":")[0] == self.kind:
            self.transfers += 1
            return torch.device("cpu")
        return value

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function is torch.device:
            return function(*arguments, **options)
        if function is torch.Tensor.pin_memory:
            assert self.kind == "cuda"
            return arguments[0]
        before = self.transfers
        moved = {name: self.moved(value) for name, value in options.items()}
        result = function(*map(self.moved, arguments), **moved)
        if self.kind == "mps" and self.transfers > before and isinstance(result, torch.Tensor):
            assert not options.get("non_blocking")
            assert result.dtype != torch.float64
        return result


def in_this_process(factory, jobs, workers, progress, *on_success):
    return run_here(factory(Seat(0, 1), progress), jobs, *on_success)


@contextmanager
def with_cards(*capabilities, built_for=("sm_75", "sm_80", "sm_90")):
    def capability(device):
        return capabilities[device if isinstance(device, int) else int(str(device)[5:] or 0)]

    answers = {
        "is_available": lambda: True,
        "device_count": lambda: len(capabilities),
        "get_arch_list": lambda: list(built_for),
        "get_device_capability": capability,
        "get_device_name": lambda _: "Some Card",
        "get_device_properties": lambda _: SimpleNamespace(total_memory=2**34),
        "set_device": lambda _: None,
        "synchronize": lambda _: None,
    }
    with pytest.MonkeyPatch.context() as patch, OnTheCpu("cuda") as mode:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, answer)
        patch.setattr(dispatch, "run_in_processes", in_this_process)
        yield mode


@contextmanager
def with_mps():
    generator = torch.Generator()
    with pytest.MonkeyPatch.context() as patch, OnTheCpu("mps") as mode:
        patch.setattr(torch.backends.mps, "is_available", lambda: True)
        patch.setattr(torch.mps, "synchronize", lambda: None)
        patch.setattr(torch.mps, "manual_seed", lambda seed: generator.manual_seed(seed))
        patch.setattr(dispatch, "run_in_processes", in_this_process)
        patch.setattr(torch.mps, "_get_default_mps_generator", lambda: generator)
        yield mode
