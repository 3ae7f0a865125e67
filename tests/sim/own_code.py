"""Models and strategies such as a user might write."""

import threading
import time

from torch import nn

from strategies import FedAvg

threads_seen = set()


class WithDropout(nn.Module):
    def __init__(self, site):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2, 32), nn.BatchNorm1d(32), nn.Dropout(0.5), nn.ReLU(), nn.Linear(32, site.arrays.beams)
        )

    def forward(self, top_view, position):
        threads_seen.add(threading.current_thread())
        return self.layers(position)


class Fragile(WithDropout):
    def forward(self, top_view, position):
        if self.training and len(position) > 2:
            raise ArithmeticError("my own bug")
        return super().forward(top_view, position)


def too_few_beams(site):
    return WithDropout(site.model_copy(update={"arrays": site.arrays.model_copy(update={"tx": 2})}))


class Forgetful(FedAvg):
    """Whatever it might remember, it can't save."""


class Overflowing(WithDropout):
    def forward(self, top_view, position):
        return super().forward(top_view, position) * (1 if self.training else float("nan"))


class Remembering(nn.Module):
    """It keeps an activation on itself, and has a layer without a bias."""

    hidden_layers = (("first", "second"),)

    def __init__(self, site):
        super().__init__()
        self.first, self.second = nn.Linear(2, 32, bias=False), nn.Linear(32, site.arrays.beams, bias=False)

    def forward(self, top_view, position):
        self.features = self.first(position).relu()
        time.sleep(0.001)
        return self.second(self.features)


class Guarded(WithDropout):
    """It takes a logarithm of what is zero where the street is empty."""

    def forward(self, top_view, position):
        return super().forward(top_view, position) + (top_view.relu().sum((2, 3)) + 1e-9).log()


class Branching(WithDropout):
    """Its path depends on the data, so no graph can hold it."""

    def forward(self, top_view, position):
        return super().forward(top_view, position if position.sum() > 0 else -position)


class Unprunable(WithDropout):
    hidden_layers = (("layers.0", "layers.4"),)
