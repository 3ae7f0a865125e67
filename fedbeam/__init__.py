"""Beam selection from LIDAR and position, and one vehicle's part in learning it."""

__version__ = "0.1.0"
