"""The parts of `sim.sweep`: its plan, its pre-training, its folder and its estimate of time."""
