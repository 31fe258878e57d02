"""An upgrade under traffic, from a release that is installed from this repository's history.

    python -m tests.release.upgrade_run [--release 7c5890b] [--shards 1 2]

Two workers of the release build state. One is replaced by today's, which is killed while the state moves
over. It exits with 1 unless the other then stops by itself with a reason, and `verify` and the oracle find
nothing lost, repeated or differing.
"""

import argparse
import asyncio
import logging
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.revisions import Revision
from stream_app.control.status import status_of
from stream_app.kafka.local_broker import LocalBroker
from stream_app.kafka.topics import Topics
from stream_app.model import Model
from tests import shop
from tests.kafka.live_app import SPEC, judge, layout_of, verified
from tests.kafka.traffic import PARTITIONS, Traffic, is_valid
from tests.kafka.workers import Workers, create_topic, wait_for

RATE, BUILD_S, KILLS = 1000, 20, 3


def trained_by(release, folder):
    shop.payments(8000).write_parquet(folder / "payments.parquet")
    shop.accounts().write_parquet(folder / "accounts.parquet")
    (folder / "spec.toml").write_text(SPEC + '[audit]\naccept = ["amount"]\n')
    words = "train payments.parquet --spec spec.toml --reference accounts=accounts.parquet -o model"
    subprocess.run([*release.command, *words.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return Model.load(folder / "model")


def upgrade(address, folder, release, model, shards):
    topics = Topics(f"upgrade-{shards}")
    for stream, partitions in ("transactions", PARTITIONS), ("frauds", 2), ("accounts", 1):
        create_topic(address, topics[stream], partitions)

    with Workers(address, topics.app, folder / topics.app) as workers:

        def start(**how):
            return workers.start(model.path, "--shards", shards, **how).wait_ready()

        first, second = (start(program=release.command) for _ in range(2))
        with Traffic(address, topics, 0, RATE):
            time.sleep(BUILD_S)
            assert first.stop() == 0, first.log
            new = start(state_dir=first.state_dir)
            if shards == 1:  # the old worker would keep the only shard, so it must come back to a moved one
                second.kill()
                wait_for(
                    lambda: any(line["stage"] == "intake" for line in new.logged("running")), "a takeover"
                )
                time.sleep(0.5)
                second = start(state_dir=second.state_dir, program=release.command)
                new.kill()
            code, last_words = second.wait(), second.lines[-1].strip()
            print(f"{shards} shard(s): the old worker exited with {code}: {last_words}")
            assert code in (1, 2) and "format" in last_words and "Traceback" not in second.log, second.log
            for _ in range(KILLS):
                new.kill()
                new = start(state_dir=first.state_dir)
                time.sleep(1)

        def drained():
            assert new.alive, new.log
            status = asyncio.run(status_of(layout_of(address, topics.app)))
            return not (status.problems or status.unscored_entries or any(status.lag.values()))

        wait_for(drained, "the backlog to drain")
    report, judged = verified(address, topics.app, model.path), judge(address, topics.app, model, is_valid)
    print(f"verify: {report}\noracle: {judged}", flush=True)
    assert report.passed and report.scores == judged["scores"] > 0
    assert not (judged["lost"] or judged["repeated"] or judged["differing"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", default="7c5890b", help="a git revision")
    parser.add_argument("--shards", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    logging.disable()
    release = Revision(options.release)
    with tempfile.TemporaryDirectory(prefix="hitherto-") as name, LocalBroker(Path(name, "kafka")) as broker:
        model = trained_by(release, Path(name))
        for shards in options.shards:
            upgrade(broker.address, Path(name), release, model, shards)


if __name__ == "__main__":
    main()
