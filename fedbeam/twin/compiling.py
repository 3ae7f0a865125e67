"""How the street's geometry is compiled."""

from fedbeam.caching import compiler

_SOURCES = "twin/*.py", "data/lidar.py"

compiled = compiler(*_SOURCES, nogil=True)
compiled_dividing = compiler(*_SOURCES, nogil=True, error_model="numpy")
"""For code in which a division by zero must give infinity."""
