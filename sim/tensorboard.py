"""A run's metrics for TensorBoard, which is an optional extra."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sim.server import Row


@contextmanager
def also_logged(watch: Callable[[Row], None], run_folder: Path) -> Iterator[Callable[[Row], None]]:
    """Yields `watch`, extended to write each round into the run's tensorboard/ folder."""
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(run_folder / "tensorboard") as writer:

        def log(row: Row) -> None:
            for name, value in row.items():
                if name != "round" and isinstance(value, int | float):
                    writer.add_scalar(name, value, row["round"])
            writer.flush()
            watch(row)

        yield log
