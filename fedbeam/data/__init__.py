"""Samples: what they hold, where they come from and how vehicles share them."""
