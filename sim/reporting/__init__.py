"""The parts of `sim.report`: runs → study → statistics → tables and figures → page."""
