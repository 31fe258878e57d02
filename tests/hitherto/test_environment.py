"""The variables that Kubernetes adds to every pod for the services beside it."""

import pytest
from typer.testing import CliRunner

from hitherto.cli import application

WORKER = ["worker", "--model", "model", "--state-dir", "state", "--broker", "127.0.0.1:1", "--app", "shop"]
SERVICES = ["HITHERTO", *(f"HITHERTO_{x}" for x in ("BROKER", "APP", "WORKER", "MODELS", "TLS", "TOKEN"))]
LINK = "tcp://127.0.0.1:7"
LINKS = {
    f"{service}_{name}": value
    for service in SERVICES
    for name, value in {
        "PORT": LINK,
        "SERVICE_HOST": "127.0.0.1",
        "SERVICE_PORT": "7",
        "SERVICE_PORT_HTTP": "7",
        "PORT_7_TCP": LINK,
        "PORT_7_TCP_PROTO": "tcp",
        "PORT_7_TCP_PORT": "7",
        "PORT_7_TCP_ADDR": "127.0.0.1",
    }.items()
}


@pytest.fixture
def started(monkeypatch):
    """What the worker is started with, or else the exit code."""
    calls = []

    async def work(cluster, topics, settings, serve):
        calls.append((cluster, topics, settings, *serve.args))

    monkeypatch.setattr("stream_app.worker.service.work", work)
    monkeypatch.setattr("stream_app.observe.logs.configure_logging", lambda _: None)

    def start(*words, **variables):
        result = CliRunner().invoke(application("worker"), [*WORKER, *words], env=variables)
        return result.exit_code or calls.pop()

    return start


def test_service_links_change_no_setting_of_a_worker(started):
    cluster, _, settings, listener = started()
    linked = started(**LINKS)
    assert (linked[0], linked[2], linked[3]) == (cluster, settings, listener)
    assert started("--port", "7000", **LINKS)[3].port == 7000


def test_a_port_that_a_user_set_is_still_read_and_checked(started):
    assert started(**LINKS | {"HITHERTO_PORT": "7000"})[3].port == 7000
    assert started(HITHERTO_PORT="seven") == 2
    assert started("--port", LINK) == 2
