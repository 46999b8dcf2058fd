"""Which precision suits the machines that are about to run the models."""

from functools import partial

from capfilt.executors import ray
from capfilt.settings.run import Settings
from capfilt.settings.running import InferenceSettings, Precision


def best_precision(settings: Settings) -> Precision:
    """The machine that submits a job to Ray is often unlike those that do it, so they are asked."""
    running = settings.running
    if settings.sharing.engine != "ray" or not ray.is_joining():
        return of_this_machine(running)[0]
    question = partial(of_this_machine, running)
    answers = ray.ask_workers(question, settings.sharing.workers, running.device != "cpu")
    if len(answers) == 1:
        return answers.pop()[0]
    return "fp16" if all(is_gpu for _, is_gpu in answers) else "fp32"  # They can all run that.


def of_this_machine(running: InferenceSettings) -> tuple[Precision, bool]:
    """Return its precision, and whether it has a GPU."""
    from capfilt.backends.devices import choose_device  # These import torch.
    from capfilt.backends.runtime import choose_precision

    device = choose_device(running.device)
    return choose_precision(running, device), device.type != "cpu"
