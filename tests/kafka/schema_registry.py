"""A real schema registry on loopback, behind a door that can be shut and asks for a password over TLS."""

import os
import ssl
import subprocess
import tarfile
import tempfile
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from stream_app.kafka.local_broker import HOST, free_port
from tests.kafka.workers import wait_for
from tests.tools import program

ARTIFACT = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
API = "/apis/ccompat/v6"


def _jar():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hitherto", "apicurio-2.3.1")
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fetch = [
                program("mvn"),
                "-q",
                "-B",
                "dependency:copy",
                f"-Dartifact={ARTIFACT}",
                "-DoutputDirectory=.",
            ]
            subprocess.run(fetch, cwd=scratch, check=True)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(scratch, "files"))
            Path(scratch, "files").rename(folder)
    return next(folder.glob("*-runner.jar"))


def _get(port, path):
    connection = HTTPConnection(HOST, port, timeout=30)
    try:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, answer.read()
    finally:
        connection.close()


@contextmanager
def registry():
    """Its port. The schemas are kept in memory."""

    def answers():
        assert process.poll() is None, "the registry has exited"
        with suppress(OSError):
            return _get(port, f"{API}/subjects")[0] == 200

    options = [
        "-XX:TieredStopAtLevel=1",
        f"-Dquarkus.http.host={HOST}",
        f"-Dquarkus.http.port={(port := free_port())}",
    ]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program("java"), *options, "-jar", _jar()], **quiet) as process:
        try:
            wait_for(answers, "the registry")
            yield port
        finally:
            process.kill()


@contextmanager
def served(answer, pem=None, port=0):
    """The port of an HTTP server whose `answer` gives a status and a body for each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, port), Handler) as server:
        if pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def signed_in(request, user, password):
    return request.headers["Authorization"] == f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"


def door(registry_port, pem, user, password, port):
    return served(
        lambda r: _get(registry_port, r.path) if signed_in(r, user, password) else (401, b""), pem, port
    )
