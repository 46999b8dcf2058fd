"""CUDA graphs: a whole decoding loop, thousands of small kernels, launched as one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Replay = Callable[[], Sequence[Tensor]]


class FixedBatch:
    """Runs a function on the same buffers every time, as a CUDA graph requires.

    The function's inputs and results have a row for each image. A short batch leaves stale rows in
    the buffers, and their results are cut off.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], rows: int) -> None:
        self.function, self.rows = function, rows
        self.ready: tuple[list[Tensor], Replay] | None = None

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        if self.ready is None:
            buffers = [tensor.new_zeros(self.rows, *tensor.shape[1:]) for tensor in inputs]
            self.ready = buffers, record(lambda: self.function(*buffers), inputs[0].device)
        buffers, replay = self.ready
        for buffer, tensor in zip(buffers, inputs, strict=True):
            buffer[: len(tensor)] = tensor
        return [result[: len(inputs[0])].clone() for result in replay()]


def record(call: Replay, device: torch.device) -> Replay:
    if device.type != "cuda":
        return call
    with torch.cuda.device(device):
        # Libraries set themselves up on first use, which a recording must not contain.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            call()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            result = call()

    def replay() -> Sequence[Tensor]:
        graph.replay()
        return result

    return replay
