"""Drawing curves and writing video."""
