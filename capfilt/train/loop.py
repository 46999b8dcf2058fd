"""The training loop. What is trained, on what and by which losses is the task's business."""

import io
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from capfilt.errors import CapfiltError, UsageError
from capfilt.progress import Progress
from capfilt.storage import Location

Batch = TypeVar("Batch")
Metrics = dict[str, float]

CHECKPOINT_FORMAT_VERSION = 1
MAX_GRADIENT_NORM = 1.0


class Task(Protocol[Batch]):
    @property
    def model(self) -> nn.Module:
        """Its parameters that require gradients are trained and checkpointed."""

    def batches(self, start: int) -> Iterator[Batch]:
        """The batches from step `start` on: the same ones whether or not earlier steps were run."""

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses, which the loop sums."""

    def validate(self) -> Metrics: ...


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float
    warmup_steps: int
    checkpoint_every: int

    def rate(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.learning_rate * (step + 1) / self.warmup_steps
        decayed = (step - self.warmup_steps) / (self.steps - self.warmup_steps)
        return self.learning_rate * (1 + math.cos(math.pi * decayed)) / 2


class Trainer(Generic[Batch]):
    def __init__(self, task: Task[Batch], schedule: Schedule, folder: Location, identity: str):
        """`identity` stands for the data and settings: a checkpoint must match it to resume."""
        self.task, self.schedule, self.folder, self.identity = task, schedule, folder, identity
        self.trained = {n: p for n, p in task.model.named_parameters() if p.requires_grad}
        matrices = [p for p in self.trained.values() if p.ndim > 1]
        others = [p for p in self.trained.values() if p.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": others, "weight_decay": 0}]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay)
        self.history: list[Metrics] = []

    def fit(self, progress: Progress) -> Metrics:
        """Train to the end of the schedule, and return the last step's metrics."""
        self.resume()
        start, steps = len(self.history), self.schedule.steps
        progress.start("training", steps - start, unit="steps")
        for step, batch in zip(range(start, steps), self.task.batches(start), strict=False):
            self.history.append({"step": step + 1, **self.step(step, batch)})
            if (step + 1) % self.schedule.checkpoint_every == 0 or step + 1 == steps:
                with torch.no_grad():
                    self.task.model.eval()
                    self.history[-1] |= self.task.validate()
                self.checkpoint()
            progress.advance(1, 1)
        return self.history[-1]

    def step(self, step: int, batch: Batch) -> Metrics:
        rate = self.schedule.rate(step)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.task.model.train()
        losses = self.task.losses(batch)
        self.optimizer.zero_grad()
        total = torch.stack(list(losses.values())).sum()
        total.backward()
        norm = nn.utils.clip_grad_norm_(self.trained.values(), MAX_GRADIENT_NORM)
        if not (total + norm).isfinite():
            raise CapfiltError(
                f"the loss is not finite at step {step + 1}; lower --learning-rate or use "
                "--precision fp32. Any earlier checkpoint is untouched"
            )
        self.optimizer.step()
        return {"learning_rate": rate} | {name: loss.item() for name, loss in losses.items()}

    def checkpoint(self) -> None:
        state = {
            "format_version": CHECKPOINT_FORMAT_VERSION,
            "identity": self.identity,
            "weights": {name: weight.detach() for name, weight in self.trained.items()},
            "optimizer": self.optimizer.state_dict(),
            "history": self.history,
        }
        with (self.folder / "checkpoint.pt").publish() as file:
            torch.save(state, file)
        lines = "".join(json.dumps(metrics) + "\n" for metrics in self.history)
        (self.folder / "metrics.jsonl").write_bytes(lines.encode())

    def resume(self) -> None:
        if not (saved := self.folder / "checkpoint.pt").info():
            return
        state: dict[str, Any] = torch.load(io.BytesIO(saved.read_bytes()), "cpu", weights_only=True)
        if state["format_version"] > CHECKPOINT_FORMAT_VERSION:
            raise UsageError(f"{saved} was made by a newer capfilt; upgrade to resume it")
        if state["identity"] != self.identity:
            raise UsageError(
                f"{saved} comes from other data or settings; give -o a new folder, or delete that "
                "file to start again"
            )
        self.task.model.load_state_dict(state["weights"], strict=False)
        self.optimizer.load_state_dict(state["optimizer"])
        self.history = state["history"]
