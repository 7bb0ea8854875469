"""The machine's use of its processor, memory and GPUs, measured by MLflow's own monitors."""

import time
from contextlib import suppress

from rltrack import Point

SECONDS_BETWEEN_SAMPLES = 10


class SystemMonitor:
    def __init__(self, start_time: float) -> None:
        from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
        from mlflow.system_metrics.metrics.gpu_monitor import GPUMonitor

        self._start_time = start_time
        self._monitors: list[CPUMonitor | GPUMonitor] = [CPUMonitor()]
        with suppress(ImportError, RuntimeError):  # there is no NVIDIA driver
            self._monitors.append(GPUMonitor())
        self._read()  # the processor's use is measured from one reading to the next
        # The first comes early, so that a short run has one too.
        self._due_at = time.monotonic() + SECONDS_BETWEEN_SAMPLES / 10

    def due_points(self) -> list[Point]:
        """Their step is the seconds since the run began."""
        if time.monotonic() < self._due_at:
            return []
        self._due_at = time.monotonic() + SECONDS_BETWEEN_SAMPLES
        now = time.time()
        step = round(now - self._start_time)
        return [Point(f"system/{key}", value, step, now) for key, value in self._read().items()]

    def _read(self) -> dict[str, float]:
        values: dict[str, float] = {}
        for monitor in self._monitors:
            monitor.collect_metrics()
            values |= monitor.aggregate_metrics()
            monitor.clear_metrics()
        return values
