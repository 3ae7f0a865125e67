"""The parts of `sim.sweep`: its plan, its folder and its estimate of time."""
