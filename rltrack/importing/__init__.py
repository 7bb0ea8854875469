"""Making runs of what was trained elsewhere."""
