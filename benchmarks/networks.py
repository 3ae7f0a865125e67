"""Each network on one core, against the same definition on PyTorch's own operators with channels-last tensors.

python -m benchmarks.networks
"""

import copy
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedbeam import twin
from fedbeam.models.architecture import Architecture
from fedbeam.models.inputs import batch, inputs_for
from fedbeam.models.layers import has_kernels, pytorch_operators
from fedbeam.workers import Workers

BATCHES = (8, 16, 32, 100, 256)
NETWORKS = {
    **{f"paper, {kind}": (Architecture(attention=kind), BATCHES) for kind in ("embedded", "gaussian", "dot", "none")},
    **{name: (Architecture(name=name), BATCHES) for name in ("mashhadi", "hybrid", "position")},
    "klautau": (Architecture(name="klautau"), BATCHES[:3]),
}


def gradients(model: nn.Module, inputs: list[Tensor], labels: Tensor) -> Callable[[], object]:
    parameters = list(model.train().parameters())
    return lambda: torch.autograd.grad(functional.cross_entropy(model(*inputs), labels), parameters)


def scores(model: nn.Module, inputs: list[Tensor], labels: Tensor) -> Callable[[], object]:
    return torch.inference_mode()(partial(model.eval(), *inputs))


def race(*calls: Callable[[], object], seconds: float = 0.4) -> list[float]:
    """Each call's median seconds. They take turns, so that noise falls on all alike.

    A turn starts with an untimed call: in a run, a step follows one of its own kind, not one that emptied the caches.
    """
    times: list[list[float]] = [[] for _ in calls]
    while len(times[0]) < 5 or sum(map(sum, times)) < seconds:
        for call, taken in zip(calls, times, strict=True):
            call()
            started = time.perf_counter()
            call()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in times]


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def compare() -> None:
    torch.manual_seed(0)
    samples = twin.generate(twin.load_scenario("s010"), max(BATCHES), seed=7)
    print("| Network | Task |", " | ".join(f"Batch {size}" for size in BATCHES), "|\n|---|---|" + "---|" * len(BATCHES))
    for name, (architecture, sizes) in NETWORKS.items():
        ours = architecture.build(samples.site)
        with torch.no_grad():
            for parameter in ours.parameters():
                parameter += 0.01 * torch.randn_like(parameter)  # as after the first step
        plain = copy.deepcopy(ours).to(memory_format=torch.channels_last)
        for task, work in {"train": gradients, "score": scores}.items():
            cells = []
            for size in sizes:
                inputs, labels = batch(inputs_for(ours, samples), slice(size)), torch.tensor(samples.best_beam[:size])
                with pytorch_operators(plain):
                    mine, theirs = race(work(ours, inputs, labels), work(plain, [*map(channels_last, inputs)], labels))
                cells.append(f"{size / mine:,.0f}/s" + (f", {theirs / mine:.1f}×" if has_kernels(ours) else ""))
            print(f"| {name} | {task} |", " | ".join(cells + [""] * (len(BATCHES) - len(sizes))), "|", flush=True)


if __name__ == "__main__":
    with Workers(1):
        compare()
