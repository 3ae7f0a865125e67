"""A user's model, with dropout and nothing to compile."""

import os
import signal
import time
from pathlib import Path

from torch import nn


class Net(nn.Module):
    def __init__(self, site):
        super().__init__()
        self.first = nn.Linear(2, 8)
        self.rest = nn.Sequential(nn.LayerNorm(8), nn.Dropout(0.2), nn.Linear(8, site.arrays.beams))

    def forward(self, view, position):
        # Once the trap is set, a doomed Ray node dies in the middle of training, and the others wait until it has.
        while (trap := os.environ.get("NODE_TRAP")) and Path(trap).exists():
            if "NODE_IS_DOOMED" in os.environ:
                Path(trap).unlink()
                os.kill(os.getppid(), signal.SIGKILL)  # the node's raylet
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.05)
        return self.rest(self.first(position))
