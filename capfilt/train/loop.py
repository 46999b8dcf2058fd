"""The training loop. A task supplies the model, the batches and the losses."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from capfilt.backends.devices import is_out_of_memory
from capfilt.errors import CapfiltError
from capfilt.settings.group import flag
from capfilt.settings.training import FinetuneSettings, TrainSettings
from capfilt.train import checkpoints, resuming
from capfilt.train.job import Job
from capfilt.train.resuming import LENGTHS, REMEDIES, Origin
from capfilt.train.schedule import Schedule

Batch = TypeVar("Batch")
Metrics = dict[str, float]

MAX_GRADIENT_NORM = 1.0


class Task(nn.Module, Generic[Batch]):
    model: nn.Module
    """Its parameters that require gradients are trained and checkpointed."""
    batches_per_epoch: float
    """The number of batches that each process takes in an epoch."""

    def batches(self, start: int) -> Iterator[Batch]:
        """This process's batches, from number `start` on."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses, which the loop sums."""
        raise NotImplementedError

    def validate(self) -> Metrics:
        raise NotImplementedError

    def after_step(self, epochs_done: float) -> None:
        pass

    def shared_state(self) -> dict[str, Any]:
        """Return further state to checkpoint that is the same in all processes."""
        return {}

    def process_state(self) -> Any:
        """Return the state to checkpoint that is this process's alone."""

    def restore(self, shared: dict[str, Any], of_process: Any) -> None:
        pass


class Trainer(Generic[Batch]):
    def __init__(self, task: Task[Batch], job: Job[TrainSettings], origin: Origin) -> None:
        self.task, self.job, self.origin, settings = task, job, origin, job.settings
        self.schedule = Schedule.of(settings, task.batches_per_epoch)
        self.trained = {n: p for n, p in task.model.named_parameters() if p.requires_grad}
        matrices = [p for p in self.trained.values() if p.ndim > 1]
        others = [p for p in self.trained.values() if p.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0}]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
        self.device, self.precision = job.runtime.device, job.runtime.precision
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")
        self.history: list[Metrics] = []
        self.start_metrics: Metrics = {}
        """A fine-tune's validation before its first step."""
        job.save_memory(task.model)
        self.parallel: Any = task
        if job.ranks.count > 1:
            self.parallel = DistributedDataParallel(task, find_unused_parameters=True)

    def fit(self) -> Metrics:
        """Train to the end of the schedule, and return the last step's metrics and the start's."""
        settings, progress, steps = self.job.settings, self.job.progress, self.schedule.steps
        self.resume()
        start = len(self.history)
        progress.start("training", steps - start, unit="steps")
        batches = self.task.batches(start * settings.accumulate)
        with ExitStack() as stack:
            stack.enter_context(advice_on_memory())
            board = self.open_board(stack)
            for step in range(start, steps):
                losses = self.step(step, list(islice(batches, settings.accumulate)))
                metrics = {"step": step + 1, "learning_rate": self.schedule.rate(step), **losses}
                self.history.append(metrics)
                if (step + 1) % settings.checkpoint_every == 0 or step + 1 == steps:
                    metrics |= self.validate()
                    require_finite(sum(metrics.values()), step)
                    self.checkpoint()
                for name in metrics.keys() - {"step"} if board else ():
                    board.add_scalar(name, metrics[name], step + 1)
                progress.measure(losses)
                progress.advance(1, 1)
        return self.history[-1] | self.start_metrics

    def step(self, step: int, batches: Sequence[Batch]) -> Metrics:
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.rate(step)
        self.optimizer.zero_grad()
        means = []
        for batch in batches:
            alone = self.parallel is not self.task and batch is not batches[-1]
            with self.parallel.no_sync() if alone else nullcontext():
                with self.job.mixed_precision():
                    losses = self.parallel(batch)
                shares = torch.stack(list(losses.values())) / len(batches)
                self.scaler.scale(shares.sum()).backward()
            means.append(shares.detach())
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.trained.values(), MAX_GRADIENT_NORM)
        mean = self.job.ranks.concatenate(torch.stack(means).sum(0)[None]).mean(0)
        # In fp16, overflowing gradients are how the scaler finds its scale.
        require_finite((mean.sum() + (0 if self.scaler.is_enabled() else norm)).item(), step)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.task.after_step((step + 1) / self.schedule.steps_per_epoch)
        return dict(zip(losses, mean.tolist(), strict=True))

    def validate(self, prefix: str = "validation") -> Metrics:
        """Validate with the same masks and negatives each time, and leave the training's random
        state alone."""
        training = checkpoints.random_state(self.device)
        checkpoints.seed(self.device, self.job.settings.seed)
        with torch.no_grad(), self.job.mixed_precision():
            self.task.eval()
            metrics = self.task.validate()
            self.task.train()
        checkpoints.restore_random_state(self.device, training)
        return {f"{prefix}_{name}": value for name, value in metrics.items()}

    def open_board(self, stack: ExitStack) -> Any:
        if not (self.job.settings.tensorboard and self.job.ranks.is_first):
            return None
        from torch.utils.tensorboard.writer import SummaryWriter

        folder = (self.job.work / "tensorboard").url
        return stack.enter_context(SummaryWriter(folder, purge_step=len(self.history) + 1))

    def checkpoint(self) -> None:
        of_process = {
            "random": checkpoints.random_state(self.device),
            "task": self.task.process_state(),
        }
        processes = self.job.ranks.collect(of_process)
        if not self.job.ranks.is_first:
            return
        lines = "".join(json.dumps(metrics) + "\n" for metrics in self.history)
        (self.job.work / "metrics.jsonl").write_bytes(lines.encode())
        state = {
            "began_in": self.job.began_in,
            "origin": self.origin.fingerprints(),
            "recipe": self.job.recipe,
            "start_metrics": self.start_metrics,
            "weights": {name: weight.detach() for name, weight in self.trained.items()},
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "task": self.task.shared_state(),
            "processes": processes,
            "history": self.history,
        }
        checkpoints.save(self.job.work, state)

    def resume(self) -> None:
        job = self.job
        self.task.train()
        if not job.saved:
            if isinstance(job.settings, FinetuneSettings):
                self.start_metrics = self.validate("start")
            checkpoints.seed(self.device, job.settings.seed, job.ranks.rank)
            return
        state = resuming.migrated(job.saved, self.origin, job, self.schedule.steps)
        self.check_changes(state)
        of_process = state["processes"][job.ranks.rank]
        self.task.model.load_state_dict(state["weights"], strict=False)
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(self.scaler.state_dict() | state["scaler"])
        self.task.restore(state["task"], of_process["task"])
        checkpoints.restore_random_state(self.device, of_process["random"])
        self.history, self.start_metrics = state["history"], state["start_metrics"]
        job.saved.clear()  # It may be gigabytes.

    def check_changes(self, state: dict[str, Any]) -> None:
        """Refuse changes to settings that must stay the same, and warn of the other changes."""
        job, steps, done, then = (
            self.job,
            self.schedule.steps,
            len(state["history"]),
            state["recipe"],
        )
        lengths = {name: then.get(name, getattr(TrainSettings, name)) for name in LENGTHS}
        planned = Schedule.of(replace(job.settings, **lengths), self.task.batches_per_epoch).steps
        free = (LENGTHS if steps >= planned else ()) + (REMEDIES if steps > done else ())
        resuming.require_same(state, self.origin, job, free)
        if steps > planned:
            job.warn(self.schedule.after_lengthening(done, planned))
        if changed := [flag(name) for name in REMEDIES if then[name] != job.recipe[name]]:
            job.warn(f"going on with another {' and '.join(changed)} than before")


def require_finite(value: float, step: int) -> None:
    if not math.isfinite(value):
        raise CapfiltError(
            f"the loss is not finite at step {step + 1}; with a lower --learning-rate or "
            "--precision fp32, the same command goes on from the last checkpoint"
        )


@contextmanager
def advice_on_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise CapfiltError(
            "the GPU is out of memory; give --gradient-checkpointing, or a smaller --batch-size "
            "with --accumulate"
        ) from error
