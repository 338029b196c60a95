"""Appends lines to a file or a pipe, so that a write which is cut short never damages the next line."""

import os
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

_FULL_PIPE_PAUSE = 0.05


class Loss(NamedTuple):
    lines: int
    reason: str


class LineFile:
    def __init__(self, descriptor: int, reader: int | None = None) -> None:
        """It owns both descriptors. Through `reader` it sees a line that another process left unfinished."""
        self._descriptor, self._reader = descriptor, reader
        self._is_mid_line = False

    @classmethod
    def open(cls, path: Path) -> Self:
        """Raises OSError."""
        # Not blocking: opening a pipe that nobody reads would otherwise hang.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o640)
        try:
            is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
            return cls(descriptor, os.open(path, os.O_RDONLY) if is_file else None)
        except PermissionError:  # it may be written but not read
            return cls(descriptor)
        except OSError:
            os.close(descriptor)
            raise

    def append(self, lines: bytes, *, wait: bool) -> Loss | None:
        """`wait` says whether to wait for the reader of a pipe that is full."""
        lead = b"\n" if self._ends_mid_line() else b""
        data, written = lead + lines, 0
        while written < len(data):
            try:
                written += os.write(self._descriptor, memoryview(data)[written:])
            except OSError as error:
                if wait and isinstance(error, BlockingIOError):
                    time.sleep(_FULL_PIPE_PAUSE)
                    continue
                if written:
                    fragment = written - (data.rfind(b"\n", 0, written) + 1)
                    self._is_mid_line = fragment > 0 and not self._take_back(fragment)
                return Loss(data.count(b"\n", max(written, len(lead))), error.strerror or "the write failed")
        self._is_mid_line = False
        return None

    def close(self) -> None:
        for descriptor in (self._descriptor, self._reader):
            if descriptor is not None:
                with suppress(OSError):  # a network file system reports a full disk again here
                    os.close(descriptor)

    def _ends_mid_line(self) -> bool:
        if self._reader is not None:
            with suppress(OSError):
                size = os.fstat(self._reader).st_size
                return size > 0 and os.pread(self._reader, 1, size - 1) != b"\n"
        return self._is_mid_line

    def _take_back(self, length: int) -> bool:
        """Removes the last bytes written, so that every line parses. A pipe or an append-only file keeps them."""
        try:
            end = os.lseek(self._descriptor, 0, os.SEEK_CUR)
            if os.fstat(self._descriptor).st_size != end:  # another process has written since
                return False
            os.ftruncate(self._descriptor, end - length)
            os.lseek(self._descriptor, end - length, os.SEEK_SET)
        except OSError:
            return False
        return True
