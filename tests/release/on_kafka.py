"""What is done to an app: by a release when its fixtures are written, and again by the tests."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.kafka.workers import PATIENCE_S, ROOT, Workers, produce, read_topic, wait_for

APPS = {"stopped-1": 1, "killed-1": 1, "stopped-2": 2, "killed-2": 2}  # with their shard counts


def hitherto(*words, cwd=ROOT, check=True):
    command = [sys.executable, "-m", "hitherto", *map(str, words)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=2 * PATIENCE_S)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done.stdout


def for_each_app(action):
    """Run `action(name)` for all apps side by side. Returns the finished futures, by name."""
    with ThreadPoolExecutor(len(APPS)) as pool:
        return {name: pool.submit(action, name) for name in APPS}


class App(Workers):
    """One app of an unpacked fixture."""

    def __init__(self, address, name, folder):
        super().__init__(address, name, folder)
        self.models = self.folder / "models"
        self.story = json.loads((self.folder / "story.json").read_text())

    def run(self, *words, **options):
        return hitherto(*words, *self.options, **options)

    def start_worker(self, state_dir, *options):
        """Always with the first model, which must not displace the one that was deployed since."""
        return self.start(self.models / "trees", "--models", self.models, *options, state_dir=state_dir)

    def read(self, role):
        return read_topic(self.address, f"{self.app}.{role}")

    def outcomes(self):
        """Each score and reject with its Kafka key, by the input record that it answers."""
        found = {}
        for record in self.read("scores") + self.read("rejects"):
            message = json.loads(record.value)
            source = message["source"]
            role = source.pop("topic", "transactions").removeprefix(f"{self.app}.")
            place = f"{role} {source['partition']} {source['offset']}"
            assert place not in found, f"{place} has two outcomes"
            found[place] = message | {"key": record.key and record.key.decode()}
        return found

    def send(self, step):
        keys, values = zip(*step["records"], strict=True)
        produce(
            self.address,
            f"{self.app}.{step['role']}",
            [value.encode() for value in values],
            [key and key.encode() for key in keys],
            [step["partition"]] * len(keys),
        )

    def wait_until(self, condition, what):
        worker = self.started[-1]
        wait_for(lambda: not worker.alive or condition(), lambda: f"{what}:\n{worker.log}")
        assert worker.alive, worker.log

    def steps_read(self):
        return sum(json.loads(record.value)["cause"] == "not_json" for record in self.read("rejects"))

    def feed(self, steps):
        """Send each step once the one before is in the recorded order, and wait for every outcome."""
        for count, step in enumerate(steps, self.steps_read() + 1):
            self.send(step)
            self.wait_until(lambda count=count: self.steps_read() >= count, "a step to be read")
        sent = {f"transactions {record.partition} {record.offset}" for record in self.read("transactions")}
        self.wait_until(lambda: sent <= self.outcomes().keys(), "every outcome")

    def go_on(self, state_dir):
        """Start a worker on what was stored. Returns the new outcomes, and what `verify` says of them all."""
        before, read = self.outcomes(), self.steps_read()
        waiting, *others = self.story["upgraded"]
        self.send(waiting)
        worker = self.start_worker(state_dir)
        self.wait_until(lambda: self.steps_read() > read, "the input that waited")
        self.feed(others)
        self.run("deploy", "--rollback")
        self.feed(self.story["last"])
        assert worker.stop() == 0, worker.log
        outcomes = {place: outcome for place, outcome in self.outcomes().items() if place not in before}
        return outcomes, json.loads(self.run("verify", "--models", self.models, "--json"))
