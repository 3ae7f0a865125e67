"""Fast CPU operators, each with its backward pass. `fedbeam.models.layers` puts them behind ordinary modules.

Numba compiles them on first use and caches the result on disk. They release the GIL, so threads scale.
"""

import logging

from numba.core import event


class _Announcement(event.Listener):
    """Explains the pause, the first time that anything of ours is missing from Numba's cache."""

    made = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.made and compilation.data["dispatcher"].py_func.__module__.startswith("fedbeam."):
            self.made = True
            logging.getLogger("fedbeam").info("Compiling kernels for this processor, once")

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _Announcement())
