"""Fast CPU operators, each with its backward pass. `fedbeam.models.layers` puts them behind ordinary modules.

Numba compiles them on first use and caches the result on disk. They release the GIL, so threads scale.
"""
