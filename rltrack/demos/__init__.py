"""Demonstrations: playing a controller or a run for them, reading datasets, and storing them."""
