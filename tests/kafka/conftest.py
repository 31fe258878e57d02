"""Real Apache Kafka for the tests in this folder."""

import os
import subprocess
import uuid
from contextlib import ExitStack

import pytest

from stream_app.kafka.cluster import Cluster
from stream_app.kafka.local_broker import BrokerUnavailable, LocalBroker, java
from stream_app.kafka.topics import Topics
from tests.tools import unavailable


def started(stack, folder, kind=LocalBroker, **options):
    """A broker or cluster that ends with `stack`."""
    try:
        return stack.enter_context(kind(folder, **options))
    except BrokerUnavailable as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The address of a broker shared by all tests: HITHERTO_TEST_BROKER, or a new one on a free port."""
    with ExitStack() as stack:
        named = os.environ.get("HITHERTO_TEST_BROKER")
        yield named or started(stack, tmp_path_factory.mktemp("kafka")).address


@pytest.fixture(scope="module")
def start_broker(tmp_path_factory):
    """Start a `LocalBroker` that the calling module may configure, stop and restart."""
    with ExitStack() as stack:
        yield lambda **options: started(stack, tmp_path_factory.mktemp("kafka"), **options)


@pytest.fixture(scope="session")
def cluster(broker):
    return Cluster(broker)


@pytest.fixture
def topics():
    """The topics of an app that no other test uses."""
    return Topics(f"test-{uuid.uuid4().hex[:10]}")


@pytest.fixture
def console_producer(broker):
    """Send lines with Kafka's own console producer."""

    def produce(topic, lines, *options):
        tool = "org.apache.kafka.tools.ConsoleProducer"
        command = java(tool, "--bootstrap-server", broker, "--topic", topic, *options)
        subprocess.run(command, input="\n".join(lines), text=True, check=True, timeout=120)

    return produce


@pytest.fixture
def console_consumer(broker):
    """Read the first `count` committed records with Kafka's own console consumer."""

    def consume(topic, count):
        tool = "org.apache.kafka.tools.consumer.ConsoleConsumer"
        command = java(tool, "--bootstrap-server", broker, "--topic", topic, "--from-beginning")
        command += ["--isolation-level=read_committed", f"--max-messages={count}", "--timeout-ms=60000"]
        return subprocess.check_output(command, text=True, timeout=120).splitlines()

    return consume
