"""Settles `--precision auto` for a run, once, so that all of its workers agree."""

import torch

from capfilt.backends.runtime import Runtime, choose_precision
from capfilt.executors import ray
from capfilt.settings.run import Settings
from capfilt.settings.running import Precision


def workers_precision(settings: Settings) -> Precision:
    """The machine that submits a job to a cluster of GPUs often has none itself."""
    running = settings.running
    if (
        settings.sharing.engine == "ray"
        and running.device != "cpu"
        and ray.joined_cluster_has_gpus()
    ):
        return choose_precision(running, torch.device("cuda"))
    return Runtime.choose(running).precision
