"""Vehicles as they really are: slow, out of reach, with poor sensors, and sometimes wrong."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod
from numpy.typing import NDArray

from fedbeam.data.samples import Samples
from fedbeam.payload import ARRAYS, record
from fedbeam.seeding import stream
from sim import config

FORGERIES = {
    "nan": lambda sent, trained: np.full_like(trained, np.nan),
    "sign-flip": lambda sent, trained: sent - 5 * (trained - sent),
    "free-rider": lambda sent, trained: sent,
}
ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Fleet:
    """Every trait of every vehicle follows from the seed, so all strategies meet the same fleet."""

    settings: config.Fleet
    vehicles: int
    seed: int

    def reachable(self, round_number: int) -> NDArray[np.bool_]:
        return stream(self.seed, "dropout", round_number).random(self.vehicles) >= self.settings.dropout

    def seconds(self, vehicles: Sequence[int], samples: NDArray, payload_bytes: NDArray) -> NDArray:
        """Simulated time for each of `vehicles` to train on so many samples and to move so many bytes."""
        factors = stream(self.seed, "speeds").lognormal(0, self.settings.spread, (self.vehicles, 2))[list(vehicles)]
        speed, rate = (factors * [self.settings.samples_per_second, self.settings.megabits_per_second * 1e6 / 8]).T
        return np.divide(samples, speed) + np.divide(payload_bytes, rate)

    def faulty(self) -> tuple[str | None, list[int]]:
        """The kind of fault, and the vehicles that have it: at least one, unless their share is zero."""
        if self.settings.faulty is None:
            return None, []
        kind, share = config.parse_fault(self.settings.faulty)
        count = max(round(share * self.vehicles), int(share > 0))
        return kind, sorted(stream(self.seed, "faulty").permutation(self.vehicles)[:count].tolist())

    def mods(self, buffers: Collection[str]) -> list[Mod]:
        """Flower mods that make the faulty vehicles forge their parameters."""
        kind, faulty = self.faulty()
        if kind not in FORGERIES:
            return []
        forge, forgers = FORGERIES[kind], set(faulty)

        def forging(message: Message, context: Context, train: ClientAppCallable) -> Message:
            reply = train(message, context)
            if context.node_config["partition-id"] in forgers and ARRAYS in reply.content:
                sent, trained = message.content.array_records[ARRAYS], reply.content.array_records[ARRAYS]
                reply.content[ARRAYS] = record(
                    {
                        name: array.numpy() if name in buffers else forge(sent[name].numpy(), array.numpy())
                        for name, array in trained.items()
                    }
                )
            return reply

        return [forging]

    def mislabelled(self, samples: Samples, shards: dict[int, NDArray]) -> Samples:
        """`samples`, in which each vehicle with the `labels` fault has every row's beams rotated at random."""
        kind, faulty = self.faulty()
        if kind != "labels":
            return samples
        beams = samples.site.arrays.beams
        shift = np.zeros(len(samples), np.int64)
        for vehicle in shards.keys() & faulty:
            shift[shards[vehicle]] = stream(self.seed, "labels", vehicle).integers(1, beams, len(shards[vehicle]))
        wrong = {"best_beam": (samples.require("best_beam", "training") + shift) % beams}
        for name in samples.arrays().keys() & {"gains", "soft_labels"}:
            wrong[name] = np.take_along_axis(
                samples.arrays()[name], (np.arange(beams) - shift[:, None]) % beams, axis=1
            )
        return replace(samples, **wrong)

    def sensed(self, samples: Samples, split: str) -> Samples:
        """`samples` as the fleet's GPS and LIDAR would record them. Labels stay those of the true position."""
        if error := self.settings.gps_error:
            noise = stream(self.seed, f"gps {split}").normal(0, [error, error, 0], samples.position.shape)
            samples = replace(samples, position=samples.position + noise)
        if self.settings.lidar_loss:
            rng, columns = stream(self.seed, f"lidar {split}"), samples.require("lidar", "fleet.lidar_loss").copy()
            for part in np.split(columns, range(ROWS_AT_ONCE, len(columns), ROWS_AT_ONCE)):
                part[rng.random(part.shape, np.float32) < self.settings.lidar_loss] = 0
            samples = replace(samples, lidar=columns)
        return samples
