"""Experiments: settings, engines, the round loop, run folders, sweeps, reports and the commands."""
