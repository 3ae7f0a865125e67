"""Keys for whatever is cached and depends on fedbeam's own code, so that nothing outlives an edit or an upgrade."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def code_fingerprint(*patterns: str) -> str:
    """A hash of the source files that match `patterns`, from the folder of the `fedbeam` package."""
    paths = [path for pattern in patterns for path in sorted(Path(__file__).parent.glob(pattern))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:16]


def compiler(*patterns: str, **options: Any) -> Callable[[Callable], Any]:
    """Numba's `njit` with its disk cache, for functions that are built from the source files that match `patterns`.

    Numba watches only a function's own file, but it also names the cache entry after the function.
    """
    from numba import njit

    fingerprint = code_fingerprint(*patterns)

    def decorate(function: Callable) -> Any:
        function.__qualname__ += f"_{fingerprint}"
        return njit(function, cache=True, **options)

    return decorate
