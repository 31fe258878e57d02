"""Connection and topic settings, as far as they need no broker."""

import asyncio
import socket
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock

import pytest
import typer
from aiokafka import errors
from typer.testing import CliRunner

from hitherto.commands._kafka import kafka_command
from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster, ConnectionFailed
from stream_app.kafka.local_broker import BrokerUnavailable, LocalBroker
from stream_app.kafka.topics import Topic, Topics, ensure_topics
from stream_app.spec import load_spec

SASL = ["--sasl-mechanism", "scram-sha-512", "--sasl-username", "ann"]


def parse(*arguments, **variables):
    parsed = []

    @kafka_command
    def command(cluster: Cluster, topics: Topics):
        parsed.extend([cluster, topics])

    app = typer.Typer()
    app.command()(command)
    environment = {"HITHERTO_BROKER": "one:1, two:2", "HITHERTO_APP": "shop", **variables}
    CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)
    return parsed


def test_options_come_from_variables_and_topics_can_be_renamed():
    cluster, topics = parse(HITHERTO_TOPIC="scores=risk.out rejects=risk.bad")
    assert cluster.client_options()["bootstrap_servers"] == ["one:1", "two:2"]
    assert (topics["transactions"], topics["scores"]) == ("shop.transactions", "risk.out")


def test_a_password_comes_from_a_file_or_variable_stays_hidden_and_turns_tls_on(tmp_path):
    (file := tmp_path / "password").write_text("from a file\n")
    cluster, _ = parse(*SASL, "--sasl-password-file", str(file))
    assert cluster.client_options()["sasl_plain_password"] == "from a file"
    assert cluster.client_options()["security_protocol"] == "SASL_SSL"
    assert "from a file" not in str(cluster)
    cluster, _ = parse(*SASL, "--sasl-plaintext", HITHERTO_SASL_PASSWORD="from a variable")
    assert cluster.client_options()["security_protocol"] == "SASL_PLAINTEXT"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--broker", "kafka"], "HOST:PORT"),
        (["--broker", "kafka:99999"], "HOST:PORT"),
        (["--app", "../shop"], "cannot name an app"),
        (["--topic", "scores"], "ROLE=TOPIC"),
        (SASL, "HITHERTO_SASL_PASSWORD"),
        ([*SASL, "--sasl-password-file", "absent"], "cannot read a secret from absent"),
        (["--sasl-mechanism", "SCRAM-512"], "SCRAM-SHA-512"),
        (["--tls-key", "key.pem"], "needs --tls-cert"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        parse(*arguments)


def test_a_misspelt_role_or_a_shared_topic_is_refused():
    with pytest.raises(InputError, match="did you mean 'scores'"):
        Topics("shop", {"score": "out"}).check(load_spec("cards"), ["scores"])
    with pytest.raises(InputError, match="both transactions and scores"):
        Topics("shop", {"scores": "shop.transactions"}).check(load_spec("cards"), ["scores"])
    with pytest.raises(InputError, match="both transactions and frauds unless events has a `where`"):
        Topics("shop", {"frauds": "shop.transactions"}).check(load_spec("cards"), ["scores"])


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr("stream_app.kafka.cluster.CONNECT_TIMEOUT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ConnectionFailed, match="no answer"):
        asyncio.run(Cluster(f"127.0.0.1:{silent.getsockname()[1]}").check())


def created_on(brokers, forbidden=()):
    """The topic that is made on a service with so many brokers, whose policy refuses some settings."""
    admin, created = AsyncMock(), []
    admin.describe_topics.side_effect = lambda: (
        [{"topic": "new", "partitions": [{"replicas": []}]}] * len(created)
    )

    def create(topics, validate_only=False):
        code = 0
        if topics[0].replication_factor > brokers:
            code = errors.InvalidReplicationFactorError.errno
        elif topics[0].topic_configs.keys() & set(forbidden):
            code = errors.PolicyViolationError.errno
        elif not validate_only:
            created.extend(topics)
        return Mock(topic_errors=[("new", code, None)])

    admin.create_topics.side_effect = create

    @asynccontextmanager
    async def connect():
        yield admin

    topic = Topic("new", compact=True, tuning={"segment.ms": "1000", "segment.bytes": "2000000"})
    asyncio.run(ensure_topics(Mock(admin=connect, servers=["one"]), [topic]))
    return created[0]


@pytest.mark.parametrize(("brokers", "replicas", "in_sync"), [(1, 1, "1"), (2, 2, "1"), (5, 3, "2")])
def test_replication_follows_the_size_of_the_cluster(brokers, replicas, in_sync):
    created = created_on(brokers)
    assert (created.replication_factor, created.topic_configs["min.insync.replicas"]) == (replicas, in_sync)


def test_a_setting_that_only_tunes_is_left_out_if_the_service_refuses_it():
    assert created_on(3, ["segment.ms"]).topic_configs == {
        "cleanup.policy": "compact",
        "min.insync.replicas": "2",
        "unclean.leader.election.enable": "false",
        "segment.bytes": "2000000",
    }
    with pytest.raises(InputError, match="ask an administrator"):
        created_on(3, ["cleanup.policy"])


def test_the_local_broker_says_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BrokerUnavailable, match="java is not on the PATH"):
        LocalBroker(tmp_path).start()
