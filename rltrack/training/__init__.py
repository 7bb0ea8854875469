"""How one job is trained. Start with `loop.py`, then `trainer.py` and `runner.py`."""
