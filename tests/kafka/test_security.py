"""A real worker and `send` over TLS, mutual TLS, PLAIN and SCRAM; and one clear line when refused."""

import asyncio
import json
import subprocess
import sys
import time

import pytest

from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster, ConnectionFailed
from stream_app.kafka.local_broker import HOST, free_port, java
from stream_app.kafka.producer import open_producer
from stream_app.kafka.topics import Topic, checked_settings, ensure_topics
from tests import shop
from tests.kafka.workers import Workers, read_topic
from tests.tools import program

PASSWORD = "correct-horse-battery"
LOGIN = "org.apache.kafka.common.security.{} required {};"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Self-signed certificates for the broker, a client that it trusts and one that it does not."""
    folder = tmp_path_factory.mktemp("keys")
    for name in "broker", "client", "stranger":
        command = [program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{HOST}", "-days", "2"]
        command += ["-passout", f"pass:{PASSWORD}"] if name == "client" else ["-nodes"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "broker.pem").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.crt").read_text()
    )
    (folder / "password").write_text(PASSWORD + "\n")
    return folder


@pytest.fixture(scope="module")
def secured(start_broker, keys):
    scram = LOGIN.format("scram.ScramLoginModule", "")
    return start_broker(
        listeners={"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL"},
        settings={
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keys / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": keys / "client.crt",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl.plain.sasl.jaas.config": LOGIN.format(
                "plain.PlainLoginModule", f'user_ann="{PASSWORD}"'
            ),
            "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:ann;User:CN=client",
        },
        format_options=(
            f"--add-scram=SCRAM-SHA-256=[name=ann,password={PASSWORD}]",
            f"--add-scram=SCRAM-SHA-512=[name=bob,password={PASSWORD}]",
        ),
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shop.fit_model(tmp_path_factory.mktemp("models") / "shop").path


def options_for(way, keys, user="ann"):
    trust = ["--tls-ca", keys / "broker.crt"]
    if way == "TLS":
        return trust
    if way == "MUTUAL":
        certificate = ["--tls-cert", keys / "client.crt", "--tls-key", keys / "client.key"]
        return [*trust, *certificate, "--tls-key-password-file", keys / "password"]
    return [
        *trust,
        "--sasl-mechanism",
        way,
        "--sasl-username",
        user,
        "--sasl-password-file",
        keys / "password",
    ]


def address_of(broker, way):
    return f"{HOST}:{broker.ports.get(way, broker.ports['SASL'])}"


def hitherto(*arguments):
    command = [sys.executable, "-m", "hitherto", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


async def produce(cluster, topic, codec, events):
    async with open_producer(cluster, compression_type=codec) as producer:
        batch = producer.create_batch()
        for event in events:
            batch.append(timestamp=None, key=None, value=json.dumps(event).encode())
        await (await producer.send_batch(batch, topic, partition=0))


@pytest.mark.parametrize(
    ("way", "codec"), [("TLS", "gzip"), ("MUTUAL", "snappy"), ("PLAIN", "lz4"), ("SCRAM-SHA-256", "zstd")]
)
def test_a_worker_scores_compressed_input_securely(secured, keys, model, topics, tmp_path, way, codec):
    with Workers(address_of(secured, way), topics.app, tmp_path) as workers:
        worker = workers.start(model, *options_for(way, keys))
        worker.wait_ready()
        events = [shop.payment(number, merchant="a-private-name") for number in range(50)]
        asyncio.run(produce(Cluster(secured.address), topics["transactions"], codec, events))
        scores = read_topic(secured.address, topics["scores"], 50)
    assert [json.loads(score.value)["features"]["payments_1d"] for score in scores] == list(range(50))
    log = worker.log
    assert PASSWORD not in log and "a-private-name" not in log
    assert [json.loads(line)["level"] for line in log.splitlines()]


def test_the_documented_rights_and_an_administrators_topics_are_enough(
    secured, keys, model, topics, tmp_path
):
    tool = java("org.apache.kafka.tools.AclCommand", "--bootstrap-server", secured.address, "--add")
    tool += ["--allow-principal=User:bob", "--resource-pattern-type=prefixed"]
    grants = [
        [f"--topic={topics.app}.", "--operation=Read", "--operation=Write"],
        [f"--group={topics.app}", "--operation=Read"],
        [f"--transactional-id={topics.app}.", "--operation=Write"],
    ]
    granting = [subprocess.Popen([*tool, *grant], stdout=subprocess.DEVNULL) for grant in grants]
    assert [process.wait() for process in granting] == [0, 0, 0]

    shop.payments(10).write_csv(tmp_path / "payments.csv")
    (tmp_path / "spec.toml").write_text(shop.SPEC)
    login = options_for("SCRAM-SHA-512", keys, "bob")
    with Workers(address_of(secured, "SASL"), topics.app, tmp_path) as workers:
        send = ["send", tmp_path / "payments.csv", "--spec", tmp_path / "spec.toml", *workers.options, *login]
        refused = hitherto(*send)
        assert refused.returncode == 2 and "ask an administrator" in refused.stderr

        public = [
            Topic(topics[role], 3) for role in ("transactions", "frauds", "accounts", "scores", "rejects")
        ]
        logs = [Topic(topics[role]) for role in ("journal", "commands")]
        compacted = ("manifest", "intake-changelog", "history-changelog")
        state = [Topic(topics[role], compact=True) for role in compacted]
        asyncio.run(ensure_topics(Cluster(secured.address), [*public, *logs, *state]))
        blind = workers.start(model, *login)
        assert blind.wait() == 2 and "could not check the settings of topic" in blind.log
        subprocess.run([*tool, f"--topic={topics.app}.", "--operation=DescribeConfigs"], check=True)
        worker = workers.start(model, *login)
        assert hitherto(*send).returncode == 0
        worker.wait_ready()
        assert len(read_topic(secured.address, topics["scores"], 10)) == 10


def test_a_state_topic_that_would_expire_is_refused(secured, topics):
    cluster = Cluster(secured.address)
    assert asyncio.run(ensure_topics(cluster, [Topic(topics["state"], 2)])) == {topics["state"]: 2}
    with pytest.raises(InputError, match=r"set cleanup\.policy=compact"):
        asyncio.run(checked_settings(cluster, [Topic(topics["state"], compact=True)]))


@pytest.mark.parametrize("fault", ["wrong user name or password", "connection refused"])
def test_a_worker_that_cannot_connect_says_why_in_one_line(secured, keys, model, tmp_path, fault):
    (tmp_path / "wrong").write_text("not-the-password")
    address = address_of(secured, "SASL") if "password" in fault else f"{HOST}:{free_port()}"
    options = [*options_for("SCRAM-SHA-256", keys)[:-1], tmp_path / "wrong", "--broker", address]
    started = time.monotonic()
    result = hitherto(
        "worker", "--model", model, "--app", "shop", "--state-dir", tmp_path / "state", *options
    )
    assert time.monotonic() - started < 15
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and fault in line and "not-the-password" not in line


def test_other_mismatches_are_named(secured, keys):
    trust = {"tls_ca": keys / "broker.crt"}
    stranger = {"tls_cert": keys / "stranger.crt", "tls_key": keys / "stranger.key"}
    login = {"sasl_mechanism": "PLAIN", "sasl_username": "ann", "sasl_password": "wrong"}
    for way, settings, cause in [
        ("TLS", {"tls": True}, "certificate is not trusted"),
        ("TLS", {}, "closed our PLAINTEXT connection"),
        ("TLS", trust | login, "does not use SASL"),
        ("MUTUAL", trust, "closed our SSL connection"),
        ("MUTUAL", trust | stranger, "closed our SSL connection"),
        ("SASL", trust, "closed our SSL connection"),
        ("SASL", trust | login, "wrong user name or password"),
    ]:
        with pytest.raises(ConnectionFailed, match=cause):
            asyncio.run(Cluster(address_of(secured, way), **settings).check())
