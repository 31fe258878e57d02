"""An operator's mistakes. Each is mended from Kafka, or stops the app with a remedy that is tried here."""

import re
import shutil

import pytest

from stream_app.batch.columns import Text
from stream_app.errors import HithertoError, InputError
from tests import shop
from tests.kafka.live_app import verified
from tests.kafka.workers import configure, create_topic, delete_topic, expire, produce, read_json, wait_for


class Shop:
    """An app with one customer, so that a payment's count of earlier ones is its number."""

    def __init__(self, workers, topics, model, hitherto):
        self.workers, self.topics, self.model, self._hitherto = workers, topics, model, hitherto
        self.address, self.worker = workers.address, None

    def start(self, *options, fresh=False):
        state_dir = None if fresh or not self.worker else self.worker.state_dir
        self.worker = self.workers.start(self.model.path, *options, state_dir=state_dir)
        return self.worker

    def stop(self):
        assert self.worker.stop() == 0, self.worker.log

    def pay(self, first, stop):
        produce(self.address, self.topics["transactions"], list(map(shop.payment, range(first, stop))))

    def assert_scored(self, count, app=None):
        scores = read_json(self.address, f"{app or self.topics.app}.scores", count)
        assert sorted((score["features"]["payments_1d"], score["id"]) for score in scores) == [
            (number, f"p{number}") for number in range(count)
        ]

    def run(self, *words):
        return self._hitherto(*words, *self.workers.options)

    def assert_all_say(self, words, *options):
        """The worker, running or started now, and `status` and `verify`."""
        worker = self.worker if self.worker.process.returncode is None else self.start(*options)
        assert worker.wait() == 1 and re.search(words, worker.lines[-1]), worker.log
        for command in ["status"], ["verify", "--model", self.model.path]:
            with pytest.raises(HithertoError, match=words):
                self.run(*command)

    def assert_verified(self):
        report = verified(self.address, self.topics.app, self.model.path)
        assert report.passed and report.scores, report


@pytest.fixture
def app(workers, topics, models, hitherto):
    return Shop(workers, topics, models.first, hitherto)


@pytest.mark.parametrize(("shards", "running"), [(1, True), (2, False)])
def test_a_recreated_input_stops_the_app_until_it_is_resumed(app, topics, shards, running):
    app.start("--shards", shards).wait_ready()
    app.pay(0, 30)
    app.assert_scored(30)
    with pytest.raises(InputError, match="nothing to do"):
        app.run("resume")
    if not running:
        app.stop()
    delete_topic(app.address, topics["transactions"])
    create_topic(app.address, topics["transactions"])
    app.pay(30, 80)
    app.assert_all_say(f"topic {topics['transactions']} was deleted")
    app.assert_scored(30)

    assert "from its beginning" in app.run("resume")
    app.start()
    app.assert_scored(80)
    app.assert_verified()


def test_an_input_that_lost_its_end_is_not_scored_again(app, topics, start_broker):
    broker = start_broker()
    app.address = app.workers.address = broker.address
    app.start().wait_ready()
    app.pay(0, 10)
    (segment,) = (broker.folder / "data" / f"{topics['transactions']}-0").glob("*.log")
    kept = segment.read_bytes()
    app.pay(10, 20)
    app.assert_scored(20)
    app.stop()
    broker.stop()
    segment.write_bytes(kept)
    broker.start()

    app.assert_all_say("ends at offset 10, before the 20", "--skip-expired")
    app.pay(20, 45)
    app.assert_all_say("holds another record at offset 19")
    app.run("resume", "--at", f"{topics['transactions']}:0=10")
    app.start()
    app.assert_scored(45)
    app.assert_verified()


def test_a_flipped_bit_among_the_known_ids_is_mended(app, topics):
    app.start().wait_ready()
    app.pay(0, 5000)
    app.assert_scored(5000)
    app.stop()
    file = max(app.worker.state_dir.rglob("intake*/*.sst"), key=lambda path: path.stat().st_size)
    data = bytearray(file.read_bytes())
    data[data.index(Text.of(["p100", "p101"]).keys.tobytes())] ^= 4  # neighbours only among the known ids
    file.write_bytes(data)

    app.pay(0, 5001)
    app.start()
    assert len(read_json(app.address, topics["rejects"], 5000)) == 5000
    app.assert_scored(5001)
    assert "StateDamaged" in app.worker.log


@pytest.mark.parametrize(
    ("role", "mistake", "words"),
    [
        ("history-changelog", "delete", "was deleted, and with it"),
        ("intake-changelog", "recreate", "was deleted and created again"),
        ("history-changelog", "behead", "records of .*history-changelog partition 0 were deleted"),
    ],
)
def test_a_damaged_changelog_stops_the_app_and_a_second_app_takes_over(app, topics, role, mistake, words):
    app.start().wait_ready()
    standby = app.workers.start(app.model.path).wait_ready()
    app.pay(0, 10)
    app.assert_scored(10)
    assert standby.stop() == 0
    app.pay(10, 20)
    app.assert_scored(20)
    if mistake == "recreate":
        app.stop()
    if mistake == "behead":
        wait_for(lambda: '"unsaved_entries":0' in app.run("status", "--json"), "a checkpoint")
        configure(app.address, topics[role], cleanup_policy="compact,delete")
        expire(app.address, topics[role], 1)
        configure(app.address, topics[role], cleanup_policy="compact")
    else:
        delete_topic(app.address, topics[role])
    if mistake == "recreate":
        create_topic(app.address, topics[role], cleanup_policy="compact")
    app.assert_all_say(words)

    app.pay(20, 30)
    stale = app.workers.start(app.model.path, state_dir=standby.state_dir)
    assert stale.wait() == 1 and "Backfill a new --app" in stale.log
    app.assert_scored(20)
    app.start("--app", f"{topics.app}2", "--topic", f"transactions={topics['transactions']}")
    app.assert_scored(30, f"{topics.app}2")


def test_a_stale_copy_catches_up_and_a_lost_manifest_is_written_again(app, topics, tmp_path):
    app.start("--shards", 2).wait_ready()
    app.pay(0, 10)
    app.assert_scored(10)
    app.stop()
    stale = shutil.copytree(app.worker.state_dir, tmp_path / "stale")
    app.start()
    app.pay(10, 20)
    app.assert_scored(20)
    app.stop()
    delete_topic(app.address, topics["manifest"])
    app.workers.start(app.model.path, state_dir=stale)
    app.pay(15, 30)
    app.assert_scored(30)
    app.assert_verified()


@pytest.mark.parametrize("shards", [1, 3])
def test_an_app_that_stopped_cleanly_outlasts_its_journal(app, topics, shards):
    app.start("--shards", shards).wait_ready()
    app.pay(0, 3000)
    app.stop()
    expire(app.address, topics["journal"], -1)
    for number in range(shards**2 if shards > 1 else 0):
        expire(app.address, topics["parts"], -1, number)
    app.pay(3000, 3010)
    app.start(fresh=True)
    app.assert_scored(3010)
