"""Worker processes, and a plain Kafka client that shares no code with them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_S = 120


def wait_for(condition, what, timeout=PATIENCE_S):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


class Worker:
    def __init__(self, command, state_dir):
        self.state_dir, self.lines = state_dir, []
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        self._reading = threading.Thread(target=self.lines.extend, args=[self.process.stdout], daemon=True)
        self._reading.start()

    @property
    def log(self):
        return "".join(self.lines)

    @property
    def alive(self):
        return self.process.poll() is None

    def logged(self, message):
        """The structured log lines with this message."""
        lines = [json.loads(line) for line in self.lines[:] if line.startswith("{")]
        return [line for line in lines if line.get("message") == message]

    def wait_logged(self, message, timeout=PATIENCE_S):
        wait_for(
            lambda: self.logged(message) or not self.alive, lambda: f"{message!r} in:\n{self.log}", timeout
        )
        assert self.logged(message), f"the worker exited with {self.wait()}:\n{self.log}"
        return self.logged(message)[-1]

    def wait_ready(self, timeout=PATIENCE_S):
        self.wait_logged("ready", timeout)
        return self

    @property
    def port(self):
        return self.wait_logged("serving the console")["port"]

    def wait(self, timeout=PATIENCE_S):
        """The exit code."""
        code = self.process.wait(timeout)
        self._reading.join()
        self.process.stdout.close()
        self.process.stdin.close()
        return code

    def tell(self, line):
        """Set a trap in a worker that runs as tests.kafka.faulty_worker."""
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.process.kill()
        return self.wait()


class Workers:
    """Starts workers of one app, and kills those that are left at the end of the `with` block."""

    def __init__(self, address, app, folder):
        self.address, self.app, self.folder = address, app, Path(folder)
        self.started = []
        self._numbers = count()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        for worker in self.started:
            worker.kill()
            if kind:
                ours = [line for line in worker.lines if '"logger": "aiokafka' not in line]
                print(f"--- worker {worker.process.pid}\n{''.join(ours[-12:])}")

    @property
    def options(self):
        return ["--broker", self.address, "--app", self.app]

    def start(self, model, *options, state_dir=None, module="hitherto", program=None):
        """Later options override the defaults here: any free port, and the shortest usual session."""
        state_dir = state_dir or self.folder / f"state-{next(self._numbers)}"
        command = [*(program or [sys.executable, "-m", module]), "worker", "--model", model, *self.options]
        command += ["--state-dir", state_dir, "--port", 0, "--session-timeout", 6, *options]
        self.started.append(Worker(list(map(str, command)), state_dir))
        return self.started[-1]


async def _admin(address, action):
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        return await action(admin)
    finally:
        await admin.close()


def _settings(config):
    return {key.replace("_", "."): str(value) for key, value in config.items()}


def configure(address, topic, **config):
    """Replace all of a topic's own settings."""
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, _settings(config))
    (response,) = asyncio.run(_admin(address, lambda admin: admin.alter_configs([resource])))
    assert not response.resources[0][0], response
    time.sleep(0.3)  # the controller has it, and the brokers follow


def create_topic(address, topic, partitions=1, **config):
    replicas = min(3, len(address.split(",")))
    settings = {"min.insync.replicas": str(max(1, replicas - 1))} | _settings(config)
    new = NewTopic(topic, partitions, replicas, topic_configs=settings)
    asyncio.run(_admin(address, lambda admin: admin.create_topics([new])))
    wait_for(lambda: leaders(address, topic), f"{topic} to exist")


def delete_topic(address, topic):
    asyncio.run(_admin(address, lambda admin: admin.delete_topics([topic])))
    wait_for(lambda: not leaders(address, topic), f"{topic} to be gone")


def partitions_of(address, topic):
    described = asyncio.run(_admin(address, lambda admin: admin.describe_topics()))
    return [partition for each in described if each["topic"] == topic for partition in each["partitions"]]


def leaders(address, topic):
    return [partition["leader"] for partition in partitions_of(address, topic)]


def coordinator(address, name, transactional=False):
    return asyncio.run(_admin(address, lambda admin: admin.find_coordinator(name, int(transactional))))


def all_in_sync(address, replicas):
    described = asyncio.run(_admin(address, lambda admin: admin.describe_topics()))
    return all(len(each["isr"]) == replicas for topic in described for each in topic["partitions"])


def expire(address, topic, before, partition=0):
    """Delete a partition's oldest records, as retention would. An offset of -1 deletes them all."""
    records = {TopicPartition(topic, partition): RecordsToDelete(before)}
    asyncio.run(_admin(address, lambda admin: admin.delete_records(records)))


def produce(address, topic, values, keys=None, partitions=None, headers=None, **options):
    """Send dicts as JSON, and anything else as it is; by default to partition 0."""

    async def send():
        async with AIOKafkaProducer(
            bootstrap_servers=address, enable_idempotence=True, **options
        ) as producer:
            sent = []
            for row, value in enumerate(values):
                payload = json.dumps(value).encode() if isinstance(value, dict) else value
                key, partition = keys[row] if keys else None, partitions[row] if partitions else 0
                sent.append(await producer.send(topic, payload, key, partition, headers=headers))
            await asyncio.gather(*sent)

    asyncio.run(send())


def read_topic(address, topic, count=0, timeout=PATIENCE_S):
    """Every committed record of a topic, once there are at least `count`."""

    async def read():
        records, deadline = [], time.monotonic() + timeout
        options = {
            "isolation_level": "read_committed",
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": 50,
        }
        async with AIOKafkaConsumer(topic, bootstrap_servers=address, **options) as consumer:
            while True:
                ends = await consumer.end_offsets(list(consumer.assignment()))
                for fetched in (await consumer.getmany(timeout_ms=100)).values():
                    records += fetched
                positions = [await consumer.position(partition) >= end for partition, end in ends.items()]
                if len(records) >= count and positions and all(positions):
                    return records
                assert time.monotonic() < deadline, f"{topic} has {len(records)} of {count} records"

    return asyncio.run(read())


def read_json(address, topic, count=0, timeout=PATIENCE_S):
    return [json.loads(record.value) for record in read_topic(address, topic, count, timeout)]
