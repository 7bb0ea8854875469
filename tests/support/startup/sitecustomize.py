"""Python runs this at the start of every process that a test starts."""

import atexit
import gc
import os
import sys

# A short process spends a quarter of its time looking for garbage among its libraries' objects.
gc.set_threshold(50_000)
atexit.register(gc.freeze)

if os.environ.get("WORKERS_SKIP_PLOTS") and "rltrack.execution.worker" in sys.orig_argv:
    from rltrack.training.callbacks import results

    results.log_plots = lambda *_: None
