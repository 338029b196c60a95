"""Writes lines from a thread, so that a stalled reader or disk never stalls a call."""

import logging
import os
import threading
from collections import deque
from pathlib import Path

from gateway.common.supervision import TaskHealth
from gateway.telemetry.line_file import LineFile

log = logging.getLogger("gateway")

_MOST_WAITING = 20_000
_FLUSH_EVERY = 0.05  # waking the thread for each line would cost more than the line


class LineWriter:
    """A line is dropped and counted when too many are waiting, or when it cannot be written."""

    def __init__(self, descriptor: int, name: str = "log") -> None:
        self.health = TaskHealth(f"{name}_writer")
        self._name = name
        self._overflowed = self._unwritten = 0  # two counts, since two threads add to them
        self._is_losing = False
        self._standard = descriptor
        self._destinations = deque([LineFile(os.dup(descriptor))])
        self._lines: deque[bytes] = deque()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lines", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._overflowed + self._unwritten

    def write(self, line: bytes) -> None:
        if len(self._lines) < _MOST_WAITING:
            self._lines.append(line)
        else:
            self._overflowed += 1

    def redirect(self, path: Path | None) -> None:
        """Opens `path` afresh, which also follows a log rotation. Raises OSError."""
        self._destinations.append(LineFile.open(path) if path else LineFile(os.dup(self._standard)))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(2)

    def _run(self) -> None:
        is_closing = False
        while not is_closing:
            is_closing = self._closing.wait(_FLUSH_EVERY)
            with self.health.supervise():
                self._flush()
        self._destinations[0].close()

    def _flush(self) -> None:
        while len(self._destinations) > 1:
            self._destinations.popleft().close()
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        if not lines:
            return
        try:
            loss = self._destinations[0].append(b"".join(lines), wait=True)
        except Exception:
            self._unwritten += len(lines)
            raise
        if loss:
            self._unwritten += loss.lines
            if not self._is_losing:
                log.error("%s lines are being lost: %s", self._name, loss.reason)
        self._is_losing = loss is not None
