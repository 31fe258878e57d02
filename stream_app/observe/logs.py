"""Structured logs: one JSON object per line on standard error, without payloads."""

import json
import logging
import traceback
from datetime import UTC, datetime

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from stream_app.errors import HithertoError, InputError, nearest

LEVELS = ("debug", "info", "warning", "error")
REPEAT_AFTER_S = 5
OURS = ("stream_app", "hitherto")
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    """`log.info("text", extra={"shard": 1})` adds fields to the line."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if record.name.startswith(OURS):
            line["message"] = record.getMessage()
            line |= {key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES}
        else:
            line["message"] = _library_message(record)
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = _harmless(error)
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line, default=_harmless)


class Repeats(logging.Filter):
    """While a broker is down, each connection reports it many times a second. One line in a while will do."""

    def __init__(self) -> None:
        super().__init__()
        self._last_passed: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith(OURS):
            return True
        place = record.pathname, record.lineno
        if record.created - self._last_passed.get(place, 0) < REPEAT_AFTER_S:
            return False
        self._last_passed[place] = record.created
        return True


def _library_message(record: logging.LogRecord) -> str:
    """Faust and aiokafka pass whole records as arguments, so only plain values are filled in."""
    if record.args and isinstance(record.args, tuple):
        return str(record.msg) % tuple(map(_harmless, record.args))
    return str(record.msg)


def _harmless(value: object) -> object:
    """The value, or just its type if it might hold a payload, as the text of most exceptions might."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, KafkaError | TopicPartition | type):
        return str(value)
    if isinstance(value, HithertoError | OSError):
        return f"{type(value).__name__}: {value}"
    return f"<{type(value).__name__}>"


def configure_logging(level: str = "info") -> None:
    """Our own messages from `level` up. Libraries log warnings only: their debug output quotes secrets."""
    if level not in LEVELS:
        raise InputError(f"unknown log level {level!r}: {nearest(level, LEVELS)}")
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    handler.addFilter(Repeats())
    logging.basicConfig(handlers=[handler], level="ERROR" if level == "error" else "WARNING", force=True)
    logging.captureWarnings(True)
    for name in OURS:
        logging.getLogger(name).setLevel(level.upper())
