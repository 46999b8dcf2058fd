"""One of two processes, started as `torchrun` would. It saves what it ends up with."""

import sys
from contextlib import suppress
from pathlib import Path

import torch
from torch import distributed as dist

import capfilt
from capfilt.train import trainings
from tests import tiny
from tests.train.test_bootstrap import write_recipe

data, folder = map(Path, sys.argv[1:])
report = {"state": {}}


class Reporting(trainings.Trainer):
    last = None

    def step(self, step, batches):
        if step == self.last:
            raise KeyboardInterrupt
        if "images" not in report:
            report["images"] = [image for batch in batches for image in batch.ids.tolist()]
        return super().step(step, batches)

    def fit(self):
        metrics = super().fit()
        state = {"weights": self.task.model.state_dict(), "task": self.task.shared_state()}
        report["state"][self.job.output.name] = state
        return metrics


original, trainings.Trainer = trainings.Trainer, Reporting
dist.init_process_group("gloo")
options = tiny.PRETRAINING | {"accumulate": 2, "checkpoint_every": 2}
capfilt.pretrain(data, folder / "unbroken", **options)
capfilt.pretrain(
    data, folder / "albef", architecture="albef", gradient_checkpointing=True, **options
)
Reporting.last = 3
with suppress(KeyboardInterrupt):
    capfilt.pretrain(data, folder / "resumed", **options)
Reporting.last = None
dist.barrier()
capfilt.pretrain(data, folder / "resumed", **options)
capfilt.finetune_filter(data, folder / "adapter", captioner=folder / "resumed", adapter=True)
torch.save(report, folder / f"{dist.get_rank()}.pt")

trainings.Trainer = original
capfilt.bootstrap(folder / "cycle", config=write_recipe(folder / f"{dist.get_rank()}.toml", data))
dist.destroy_process_group()
assert not any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))
