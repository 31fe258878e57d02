"""Real Apache Kafka on loopback, for development and tests. Needs Java 25 and Maven."""

import base64
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from stream_app.errors import HithertoError

HOST = "127.0.0.1"
POM = Path(__file__).with_name("pom.xml")
START_TIMEOUT_S = 120

SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    # After a crash the node must wait out its own previous session.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


class BrokerUnavailable(HithertoError):
    """The local broker cannot be installed or started."""


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def jars() -> Path:
    """The folder of Kafka's jars in the user's cache, which Maven fills on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hitherto"
    folder = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if not folder.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            shutil.copy(POM, scratch)
            maven = [_program("mvn"), "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            _run("fetch Kafka with Maven", maven, cwd=scratch)
            if not folder.is_dir():
                Path(scratch, "jars").rename(folder)
    return folder


def java(main_class: str, *arguments: str, frugal: bool = True) -> list[str]:
    """The command line that runs one of Kafka's classes. A `frugal` one starts sooner and runs slower."""
    options = ["-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    options += ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"] * frugal
    return [_program("java"), *options, "-cp", f"{jars()}/*", main_class, *arguments]


class LocalBroker:
    """One KRaft node whose data and log live in `folder`. It can be stopped and started again.

    `listeners` adds listeners by name, each with its security protocol and a free port (see `ports`).
    `settings` overrides server properties, and `format_options` go to Kafka's storage tool.
    """

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        *,
        listeners: Mapping[str, str] | None = None,
        settings: Mapping[str, object] | None = None,
        format_options: tuple[str, ...] = (),
    ) -> None:
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.ports = {name: free_port() for name in protocols}
        self.ports["PLAINTEXT"] = port or self.ports["PLAINTEXT"]
        self.address = f"{HOST}:{self.ports['PLAINTEXT']}"
        self.folder = folder
        self.process: subprocess.Popen[bytes] | None = None
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self._format_options = format_options
        self.settings: dict[str, object] = {
            **SETTINGS,
            **_replication(1),
            "node.id": 1,
            "log.dirs": folder / "data",
            "controller.quorum.voters": f"1@{HOST}:{self.ports['CONTROLLER']}",
            "listeners": ",".join(f"{name}://{HOST}:{port}" for name, port in self.ports.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            **(settings or {}),
        }

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start the node, and return once it accepts connections."""
        self.launch()
        self.wait()

    def launch(self) -> None:
        if self._listening():
            raise BrokerUnavailable(f"cannot start Kafka: {self.address} is already in use")
        self.folder.mkdir(parents=True, exist_ok=True)
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        if not (self.folder / "data").exists():
            options = [f"--cluster-id={self.cluster_id}", f"--config={properties}", *self._format_options]
            _run("format Kafka's storage", java("kafka.tools.StorageTool", "format", *options))
        has_peers = "," in str(self.settings["controller.quorum.voters"])
        command = java("kafka.Kafka", str(properties), frugal=has_peers)
        with (self.folder / "broker.log").open("ab") as output:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def wait(self) -> None:
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not self._listening():
                if not self.process or self.process.poll() is not None or time.monotonic() > deadline:
                    log = (self.folder / "broker.log").read_text()
                    raise BrokerUnavailable(f"Kafka did not start:\n{log[-2000:]}")
                time.sleep(0.1)
        except BaseException:
            self.stop()
            raise

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        """End the node: at once by default, or cleanly with SIGTERM. Its data stays."""
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
            self.process = None

    def restart(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.stop(how)
        self.start()

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.ports["PLAINTEXT"])) == 0


class LocalCluster:
    """Nodes that replicate to each other, numbered from 1. The options are those of each `LocalBroker`."""

    def __init__(self, folder: Path, size: int = 3, port: int | None = None, **options: Any) -> None:
        self.nodes = {
            number: LocalBroker(folder / str(number), port and port + number - 1, **options)
            for number in range(1, size + 1)
        }
        self.address = ",".join(node.address for node in self.nodes.values())
        voters = ",".join(f"{n}@{HOST}:{node.ports['CONTROLLER']}" for n, node in self.nodes.items())
        for number, node in self.nodes.items():
            node.cluster_id = self.nodes[1].cluster_id
            node.settings |= {"node.id": number, "controller.quorum.voters": voters, **_replication(size)}
            # How long a coordinator waits for a frozen peer to end a transaction.
            node.settings.setdefault("request.timeout.ms", 3000)

    def __enter__(self) -> Self:
        with ExitStack() as started:
            for node in self.nodes.values():  # none is ready until most are running
                started.callback(node.stop)
                node.launch()
            for node in self.nodes.values():
                node.wait()
            self._started = started.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()


def _replication(nodes: int) -> dict[str, int]:
    """For Kafka's own topics. Few partitions start faster, and one for each node spreads the coordinators."""
    replicas = min(nodes, 3)
    return {
        "offsets.topic.replication.factor": replicas,
        "offsets.topic.num.partitions": nodes,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": max(1, replicas - 1),
        "transaction.state.log.num.partitions": nodes,
        "share.coordinator.state.topic.replication.factor": replicas,
        "share.coordinator.state.topic.min.isr": 1,
    }


def _program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BrokerUnavailable(f"a local Kafka needs Java 25 and Maven, but {name} is not on the PATH")


def _run(purpose: str, command: list[str], cwd: str | None = None) -> None:
    result = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise BrokerUnavailable(f"could not {purpose}:\n{result.stdout[-2000:]}")


def main(port: int = 9092, size: int = 1) -> None:
    """Run brokers on consecutive ports in the foreground until interrupted, then delete their data."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="hitherto-kafka-") as folder,
            LocalCluster(Path(folder), size, port) as kafka,
        ):
            print(f"Kafka is listening on {kafka.address}. Ctrl-C stops it and deletes its data.", flush=True)
            statuses = [node.process.wait() for node in kafka.nodes.values() if node.process]
            sys.exit(f"error: Kafka exited with status {statuses[0]}")
    except BrokerUnavailable as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
