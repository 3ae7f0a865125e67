"""Working copies of a model, whose shared state is one flat vector."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fedbeam.payload import Layout, Vector


def shared_tensors(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers that training changes, tied ones once. Frozen ones never need to travel."""
    saved = model.state_dict().keys() - {
        f"{path}.{name}" for path, module in _frozen_modules(model) for name, _ in module.named_buffers(recurse=False)
    }
    trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
    return trained | {name: tensor for name, tensor in model.named_buffers() if name in saved}


def _frozen_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for path, module in model.named_modules():
        own = list(module.parameters(recurse=False))
        if own and not any(parameter.requires_grad for parameter in own):
            yield path, module


class Replica:
    """A model whose parameters are views of `weights`, so that an optimiser steps them all at once."""

    def __init__(self, model: nn.Module) -> None:
        self.model = copy.deepcopy(model).eval()
        tensors = shared_tensors(self.model)
        self.parameters = [tensor for tensor in tensors.values() if tensor.requires_grad]
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self._stores = [self.weights, *(tensor for tensor in tensors.values() if not tensor.requires_grad)]

    def set_training(self, training: bool) -> None:
        if self.model.training != training:  # Walking the modules takes as long as a small step.
            self.model.train(training)
            for _, module in _frozen_modules(self.model):
                module.training = False  # A frozen BatchNorm keeps its statistics too.

    def load(self, vector: Vector) -> None:
        parts = torch.from_numpy(vector).split([store.numel() for store in self._stores])
        for store, part in zip(self._stores, parts, strict=True):
            store.copy_(part.view_as(store))

    def vector(self) -> Vector:
        return torch.cat([store.flatten().float() for store in self._stores]).cpu().numpy()


class Replicas:
    """Lends each thread a replica, making no more of them than are in use at once."""

    def __init__(self, model: nn.Module) -> None:
        tensors = shared_tensors(model)
        self.layout = Layout({name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()})
        self.buffers = frozenset(name for name, tensor in tensors.items() if not tensor.requires_grad)
        self.model = model
        self._idle = [Replica(model)]
        self.initial = self._idle[0].vector()
        self.parameter_count = len(self._idle[0].weights)
        """Parameters come first in a vector, then buffers."""
        self.frozen_count = sum(parameter.numel() for parameter in model.parameters()) - self.parameter_count

    @contextmanager
    def holding(self, vector: Vector) -> Iterator[Replica]:
        try:
            replica = self._idle.pop()
        except IndexError:
            replica = Replica(self.model)
        replica.load(vector)
        yield replica
        self._idle.append(replica)
