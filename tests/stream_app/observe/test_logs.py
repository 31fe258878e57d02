import json
import logging

from aiokafka.errors import KafkaConnectionError

from stream_app.observe.logs import JsonFormatter, Repeats

CARD = "4111-1111"


def line(logger, message, *arguments, error=None, **extra):
    details = error and (type(error), error, error.__traceback__)
    record = logging.getLogger().makeRecord(
        logger, logging.WARNING, "", 0, message, arguments, details, extra=extra
    )
    text = JsonFormatter().format(record)
    assert "\n" not in text and "\x1b" not in text and CARD not in text
    return json.loads(text)


def test_fields_and_control_characters_stay_on_one_line():
    logged = line("stream_app.worker", "took over\n\x1b[2J", shard=3, lags={"intake": 2})
    assert (logged["level"], logged["message"]) == ("warning", "took over\n\x1b[2J")
    assert (logged["shard"], logged["lags"]) == (3, {"intake": 2})


def test_a_library_cannot_log_a_record():
    logged = line("faust.app", "offset %d of %s: %r %r", 7, "shop.scores", CARD.encode(), {"card": CARD})
    assert logged["message"] == "offset 7 of shop.scores: '<bytes>' '<dict>'"


def test_an_exception_shows_where_it_happened_but_not_the_value_that_it_quotes():
    try:
        float(CARD)
    except ValueError as error:
        logged = line("stream_app.worker", "crashed", error=error)
    assert logged["error"] == "<ValueError>" and "test_logs.py" in logged["stack"][-1]
    assert "no route" in line("aiokafka", "failed", error=KafkaConnectionError("no route"))["error"]


def test_only_a_librarys_repeats_are_held_back():
    repeats = Repeats()

    def passed(logger):
        records = [logging.makeLogRecord({"name": logger, "created": 1000 + second}) for second in range(12)]
        return sum(map(repeats.filter, records))

    assert (passed("aiokafka"), passed("stream_app.worker")) == (3, 12)
