"""Networks that rank beam pairs, and the files that hold their weights."""
