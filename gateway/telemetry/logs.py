"""The audit line, and the process's own log."""

import logging
import traceback

import msgspec
from msgspec.structs import asdict

from gateway.access.redaction import Redactor
from gateway.store.records import Record, shown, timestamp
from gateway.telemetry.lines import LineWriter


def audit_line(record: Record) -> bytes:
    return msgspec.json.encode(shown(asdict(record))) + b"\n"


class LogHandler(logging.Handler):
    """An exception is logged by its type and where it was raised. Its message may quote a prompt."""

    def __init__(self, writer: LineWriter, redactor: Redactor) -> None:
        super().__init__()
        self.redactor = redactor
        self._writer = writer

    def emit(self, record: logging.LogRecord) -> None:
        text = f"{timestamp(record.created)} {record.levelname.lower()} {record.getMessage()}\n"
        if record.exc_info and (error := record.exc_info[1]):
            text += f"{''.join(traceback.format_tb(error.__traceback__))}{type(error).__qualname__}\n"
        self._writer.write(self.redactor.text(text).encode())
