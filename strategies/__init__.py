"""The server's rules: Flower strategies over named arrays. They know nothing of beams.

A strategy is composed of a cohort, an averaging rule and a server optimiser; `PruneAware` adds a mask.
"""

from strategies.fedavg import FedAvg, FedProx, Update
from strategies.local import Local
from strategies.prune_aware import PruneAware
from strategies.scaffold import Scaffold

__all__ = ["FedAvg", "FedProx", "Local", "PruneAware", "Scaffold", "Update"]
