"""A user's model, with dropout and nothing to compile."""

import os
import signal
from pathlib import Path

from torch import nn


class Net(nn.Module):
    def __init__(self, site):
        super().__init__()
        self.first = nn.Linear(2, 8)
        self.rest = nn.Sequential(nn.LayerNorm(8), nn.Dropout(0.2), nn.Linear(8, site.arrays.beams))

    def forward(self, view, position):
        if (trap := os.environ.get("DOOMED_ONCE_THIS_EXISTS")) and Path(trap).exists():
            Path(trap).unlink()
            os.kill(os.getppid(), signal.SIGKILL)  # This worker's raylet, which is to say its node.
            os.kill(os.getpid(), signal.SIGKILL)
        return self.rest(self.first(position))
