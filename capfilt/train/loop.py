"""The training loop. What is trained, on what and by which losses is the task's business."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from capfilt.errors import CapfiltError
from capfilt.records import fingerprint
from capfilt.settings.training import TrainSettings
from capfilt.train import checkpoints
from capfilt.train.job import Job

Batch = TypeVar("Batch")
Metrics = dict[str, float]

MAX_GRADIENT_NORM = 1.0
# A training that has diverged may go on from its checkpoint with others of these.
REMEDIES = ("learning_rate", "precision")

log = logging.getLogger("capfilt")


class Task(nn.Module, Generic[Batch]):
    model: nn.Module
    """Its parameters that require gradients are trained and checkpointed."""
    batches_per_epoch: float
    """In each process."""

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
        """What else to checkpoint that is the same in all processes."""
        return {}

    def own_state(self) -> Any:
        """What to checkpoint of this process alone."""

    def restore(self, shared: dict[str, Any], own: Any) -> None:
        pass


@dataclass(frozen=True)
class Schedule:
    steps: int
    steps_per_epoch: float
    learning_rate: float
    warmup_steps: int
    epoch_decay: float | None = None

    @staticmethod
    def of(settings: TrainSettings, batches_per_epoch: float) -> "Schedule":
        assert settings.learning_rate
        per_epoch = batches_per_epoch / settings.accumulate
        steps = settings.steps or math.ceil(settings.epochs * per_epoch)
        return Schedule(
            steps, per_epoch, settings.learning_rate, settings.warmup_steps, settings.epoch_decay
        )

    def rate(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        if self.epoch_decay:
            return self.learning_rate * self.epoch_decay ** (step // self.steps_per_epoch)
        decayed = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return self.learning_rate * (1 + math.cos(math.pi * decayed)) / 2


class Trainer(Generic[Batch]):
    def __init__(self, task: Task[Batch], job: Job[TrainSettings], identity: object) -> None:
        """`identity` stands for the data and the first weights: a checkpoint must match it."""
        self.task, self.job, settings = task, job, job.settings
        self.schedule = Schedule.of(settings, task.batches_per_epoch)
        recipe = job.recipe
        self.remedies = {name: recipe.pop(name) for name in REMEDIES}
        self.identity = fingerprint(identity, recipe)
        self.trained = {n: p for n, p in task.model.named_parameters() if p.requires_grad}
        matrices = [p for p in self.trained.values() if p.ndim > 1]
        others = [p for p in self.trained.values() if p.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0}]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
        self.device, self.precision = job.runtime.device, job.runtime.precision
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")
        self.history: list[Metrics] = []
        job.save_memory(task.model)
        self.parallel: Any = task
        if job.ranks.count > 1:
            self.parallel = DistributedDataParallel(task, find_unused_parameters=True)

    def fit(self) -> Metrics:
        """Train to the end of the schedule, and return the last step's metrics."""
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
        return self.history[-1]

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

    def validate(self) -> Metrics:
        """With the same masks and negatives each time, and no effect on those of training."""
        training = checkpoints.random_state(self.device)
        checkpoints.seed(self.device, self.job.settings.seed)
        with torch.no_grad(), self.job.mixed_precision():
            self.task.eval()
            metrics = self.task.validate()
            self.task.train()
        checkpoints.restore_random_state(self.device, training)
        return {f"validation_{name}": value for name, value in metrics.items()}

    def open_board(self, stack: ExitStack) -> Any:
        if not (self.job.settings.tensorboard and self.job.ranks.is_first):
            return None
        from torch.utils.tensorboard.writer import SummaryWriter

        folder = (self.job.work / "tensorboard").url
        return stack.enter_context(SummaryWriter(folder, purge_step=len(self.history) + 1))

    def checkpoint(self) -> None:
        own = {"random": checkpoints.random_state(self.device), "task": self.task.own_state()}
        processes = self.job.ranks.collect(own)
        if not self.job.ranks.is_first:
            return
        lines = "".join(json.dumps(metrics) + "\n" for metrics in self.history)
        (self.job.work / "metrics.jsonl").write_bytes(lines.encode())
        state = {
            "remedies": self.remedies,
            "weights": {name: weight.detach() for name, weight in self.trained.items()},
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "task": self.task.shared_state(),
            "processes": processes,
            "history": self.history,
        }
        checkpoints.save(self.job.work, self.identity, state)

    def resume(self) -> None:
        self.task.train()
        if not (state := checkpoints.load(self.job.work, self.identity)):
            checkpoints.seed(self.device, self.job.settings.seed, self.job.ranks.rank)
            return
        if state["remedies"] != self.remedies:
            if len(state["history"]) == self.schedule.steps:
                raise checkpoints.of_other_training(self.job.work)
            log.warning("going on with another --learning-rate or --precision than at the start")
        own = state["processes"][self.job.ranks.rank]
        self.task.model.load_state_dict(state["weights"], strict=False)
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(self.scaler.state_dict() | state["scaler"])
        self.task.restore(state["task"], own["task"])
        checkpoints.restore_random_state(self.device, own["random"])
        self.history = state["history"]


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
    except torch.OutOfMemoryError as error:
        raise CapfiltError(
            "the GPU is out of memory; give --gradient-checkpointing, or a smaller --batch-size "
            "with --accumulate"
        ) from error
