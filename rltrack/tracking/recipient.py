"""A logger, and the place that it sends to."""

import hashlib
from pathlib import Path

from rltrack.config.schema import Component
from rltrack.plugin.logger import Logger, RunInfo
from rltrack.tracking.cursor import CURSORS


class Recipient:
    def __init__(self, component: Component, home: Path) -> None:
        self._class, self._config = component.load("logger")
        self.name = component.name
        self.interval: float = self._class.interval
        self.destination: str = self._class.destination(self._config, home)
        digest = hashlib.sha256(f"{self.name} {self.destination}".encode()).hexdigest()
        self._cursor = f"{CURSORS}/{digest[:16]}"

    def cursor_in(self, folder: Path) -> Path:
        return folder / self._cursor

    def start_logger(self, run: RunInfo) -> Logger:
        logger: Logger = self._class(self._config, run)
        logger.start()
        return logger
