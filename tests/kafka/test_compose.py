"""docker-compose.yml as Compose reads it, with its services' own commands run as local processes."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from stream_app.kafka.local_broker import HOST, free_port
from tests.tools import program, unavailable
from tests.web_client import call

ROOT = Path(__file__).parents[2]
ROWS = 20_000


@pytest.fixture(scope="module")
def services():
    compose = [path] if (path := shutil.which("docker-compose")) else [program("docker"), "compose"]
    if subprocess.run([*compose, "version"], capture_output=True).returncode:
        unavailable("Docker has no Compose plugin, and docker-compose is not on the PATH")
    sizes = {"DEMO_ROWS": str(ROWS), "DEMO_RATE": "20000"}
    config = subprocess.check_output([*compose, "config", "--format=json"], cwd=ROOT, env=os.environ | sizes)
    return json.loads(config)["services"]


def test_ports_stay_on_loopback_and_nothing_runs_as_root(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {HOST}
    assert not any("user" in service for service in services.values())
    assert int(re.findall(r"^USER (\d+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[-1]) > 0
    for service in services.values():
        assert service["volumes"]
        for name, dependency in service.get("depends_on", {}).items():
            assert dependency["condition"] != "service_healthy" or services[name]["healthcheck"]


def test_the_image_installs_the_tested_versions():
    recipe = (ROOT / "Dockerfile").read_text()
    assert re.search(r"pip install .*-c /src/constraints.txt '/src\[formats]'", recipe)
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", recipe, re.MULTILINE) for name in line.split()}
    assert "constraints.txt" in copied
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    pinned = re.findall(r"^([\w.-]+)==", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {re.match(r"[\w.-]+", requirement)[0] for requirement in needed} <= set(pinned)


def test_the_services_train_score_and_lead_to_the_console(services, start_broker, tmp_path):
    ports = {port: str(free_port()) for port in ("19092", "19093", "9092", "6066")}

    def environment(name):
        """The service's variables, with its hosts and ports moved to free ones on loopback."""
        text = re.sub(r"\bkafka(?=:)|0\.0\.0\.0", HOST, json.dumps(services[name].get("environment", {})))
        return json.loads(re.sub(r"\b(1909[23]|9092|6066)\b", lambda port: ports[port[0]], text))

    def start(name, command=None, **options):
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        variables = os.environ | path | environment(name)
        return subprocess.Popen(command or services[name]["command"], cwd=tmp_path, env=variables, **options)

    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert worker.poll() is None and time.monotonic() < deadline
            time.sleep(0.3)

    def scored():
        state = call(f"http://{HOST}:{ports['6066']}/console.json", Authorization=f"Bearer {token}").json
        return sum(state["decisions"].values())

    settings = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): value
        for name, value in environment("kafka").items()
        if name != "KAFKA_LOG_DIRS"
    }
    with start("train") as training:
        start_broker(port=int(ports["19092"]), settings=settings)
    assert training.returncode == 0
    token = (tmp_path / "token").read_text().strip()

    with start("worker") as worker:
        try:
            probe = services["worker"]["healthcheck"]["test"][1:]
            wait_until(lambda: start("worker", probe, stderr=subprocess.DEVNULL).wait() == 0)
            assert call(f"http://{HOST}:{ports['6066']}/").status == 401
            assert start("feed").wait() == 0
            wait_until(lambda: scored() == ROWS)

            # A second `up` neither replaces the token nor sends anything twice.
            assert (start("train").wait(), start("feed").wait()) == (0, 0)
            assert (scored(), (tmp_path / "token").read_text().strip()) == (ROWS, token)
        finally:
            worker.terminate()
    assert worker.returncode == 0
