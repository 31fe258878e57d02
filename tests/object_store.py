"""A real S3-compatible server on loopback: SeaweedFS."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from stream_app.kafka.local_broker import HOST
from tests.tools import program

KEY_ID, SECRET = "dummy-key-id", "dummy-secret"
PARTS = "master", "volume", "filer", "s3"


class Server:
    def __init__(self, folder, bucket):
        self.folder, self.bucket, self.program = folder, bucket, program("weed")
        with ExitStack() as held:
            self.ports = {
                name: held.enter_context(socket.create_server((HOST, 0))).getsockname()[1]
                for part in PARTS
                for name in (f"{part}.port", f"{part}.port.grpc")
            }
        self.address = f"{HOST}:{self.ports['s3.port']}"

    def start(self, again=False):
        """Started `again`, it takes 20 seconds to accept writes, so only reads are waited for."""
        words = [self.program, "server", "-s3", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}"]
        words += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=100"]
        words += ["-master.raftHashicorp", "-master.raftBootstrap"]  # elects itself sooner
        words += [f"-{name}={port}" for name, port in self.ports.items()]
        self.folder.mkdir(exist_ok=True)
        with (log := self.folder / "log").open("w") as file:
            self.process = subprocess.Popen(words, cwd=self.folder, stdout=file, stderr=file)
        self.client = S3Store(
            self.bucket, client_options={"allow_http": True}, retry_config={"max_retries": 0}
        )
        deadline = time.monotonic() + 120
        while True:
            try:
                # This server makes a bucket when it is written to.
                return self.get("ready") if again else self.put("ready", b"." * 2000)
            except BaseError, OSError:
                assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.1)

    def kill(self):
        self.process.kill()
        self.process.wait()
        for port in self.ports.values():
            for name in (f"{part}{kind}" for part in PARTS for kind in ("", "-grpc")):
                Path(f"/tmp/seaweedfs-{name}-{port}.sock").unlink(missing_ok=True)

    def put(self, key, content):
        """Bytes, or a frame as Parquet. Gives the URL."""
        if not isinstance(content, bytes):
            content.write_parquet(file := BytesIO())
            content = file.getvalue()
        self.client.put(key, content)
        return f"s3://{self.bucket}/{key}"

    def get(self, key):
        return bytes(self.client.get(key).bytes())

    def keys(self, prefix):
        return [found["path"] for found in self.client.list(prefix).collect()]


@contextmanager
def object_store(folder, bucket="data"):
    """A running server, which the environment names with credentials and a region, so no other is asked."""
    server = Server(folder, bucket)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://{server.address}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_REGION", "us-east-1")
        try:
            server.start()
            yield server
        finally:
            server.kill()
