"""Federated averaging under a mask that the server tightens as training goes on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from flwr.app import ArrayRecord, RecordDict
from numpy.typing import NDArray

from fedbeam.payload import ARRAYS, MASK, Mask, Vector, pack_mask
from strategies.averaging import mean_over_holders
from strategies.fedavg import FedAvg, Update, table
from strategies.pruning import Schedule, Selector, zeros_for


@dataclass(frozen=True)
class _Tier:
    """This round's model for the nodes of one density budget."""

    mask: Mask
    mask_id: int
    arrays: ArrayRecord

    @property
    def sparse_mask(self) -> Mask | None:
        return None if self.mask.all() else self.mask


class PruneAware(FedAvg):
    """Clients train under a mask. Only surviving weights travel, and the mask only to nodes that lack it.

    Args:
        schedule, selector: when the server's mask tightens, and what it removes.
        densities: the most of the model that a node can hold; node i has budget i mod len(densities).
        averaging: "holders" averages each weight over the nodes that hold it, and keeps its value if none does.
            "zero-fill" counts it as zero in the others.
        frozen: how many more parameters the model has, which never travel but count towards its sparsity.
    """

    def __init__(
        self,
        schedule: Schedule,
        selector: Selector,
        densities: Sequence[float] = (1.0,),
        averaging: Literal["holders", "zero-fill"] = "holders",
        frozen: int = 0,
        **parts: Any,
    ) -> None:
        super().__init__(**parts)
        self.schedule, self.selector, self.densities, self.averaging = schedule, selector, densities, averaging
        self.frozen = frozen
        self.mask: Mask = np.ones(0, np.bool_)
        self._mask_held_by: dict[int, int] = {}

    def begin_round(self, server_round: int) -> None:
        if not len(self.mask):
            self.mask = np.ones(self.layout.size, np.bool_)
        self.mask = self._tightened(self.schedule.sparsity_in(server_round))
        self._tiers = [self._tier(self._tightened(1 - density)) for density in self.densities]

    def address(self, node: int, content: RecordDict) -> None:
        tier = self._tier_of(node)
        content[ARRAYS] = tier.arrays
        if tier.sparse_mask is not None and self._mask_held_by.get(node) != tier.mask_id:
            content[MASK] = pack_mask(tier.mask)
            self._mask_held_by.pop(node, None)  # Until it answers, nobody knows which mask it has.

    def receive(self, node: int, content: RecordDict, mask: Mask | None = None) -> Update | None:
        tier = self._tier_of(node)
        self._mask_held_by[node] = tier.mask_id
        return super().receive(node, content, tier.sparse_mask)

    def average(self, updates: Sequence[Update]) -> Vector:
        if self.averaging == "zero-fill" or len(self._tiers) == 1:
            return super().average(updates)
        masks = [self._tier_of(update.node).mask for update in updates]
        mean = mean_over_holders([u.weights for u in updates], [u.examples for u in updates], masks)
        return np.where(self._held(updates), mean, self.weights)

    def next_weights(self, updates: Sequence[Update]) -> Vector:
        # Momentum would otherwise move weights that nobody trained, and bring pruned ones back.
        weights = super().next_weights(updates)
        if self.averaging == "holders":
            weights = np.where(self._held(updates), weights, self.weights)
        return np.where(self.mask, weights, np.float32(0))

    def state_dict(self) -> dict[str, NDArray]:
        return super().state_dict() | {"mask": self.mask, "mask_held_by": table(self._mask_held_by)}

    def load_state_dict(self, state: dict[str, NDArray]) -> None:
        super().load_state_dict(state)
        self.mask, self._mask_held_by = state["mask"], dict(state["mask_held_by"].tolist())

    def _tightened(self, sparsity: float) -> Mask:
        zeros = zeros_for(sparsity, int(self.is_parameter.sum()) + self.frozen)
        return self.mask if (~self.mask).sum() >= zeros else self.selector(self.layout, self.weights, self.mask, zeros)

    def _tier(self, mask: Mask) -> _Tier:
        mask_id = int.from_bytes(hashlib.blake2b(mask.tobytes(), digest_size=8).digest())
        return _Tier(mask, mask_id, self.layout.pack(self.weights, None if mask.all() else mask))

    def _tier_of(self, node: int) -> _Tier:
        return self._tiers[node % len(self._tiers)]

    def _held(self, updates: Sequence[Update]) -> Mask:
        tiers = {update.node % len(self._tiers) for update in updates}
        return np.any([self._tiers[tier].mask for tier in tiers], axis=0)
