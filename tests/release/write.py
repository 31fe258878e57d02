"""Write the fixtures of a release: what its users store, and the results that it gave from there on.

    git worktree add ../released TAG
    python -m tests.release.write ../released

This writes tests/release/VERSION.tar.xz, which the tests find by themselves. The release's dependencies
must be installed. Add an archive for each release, and never write an old one again to make a test pass.
RocksDB and Kafka record the host's name, so give it a neutral one: `unshare -ru`, then `hostname localhost`.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from contextlib import ExitStack
from pathlib import Path

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from tests.kafka.conftest import started
from tests.kafka.workers import create_topic
from tests.release import traffic
from tests.release.on_kafka import APPS, App, for_each_app, hitherto

HERE = Path(__file__).resolve().parent
SET_ON_THE_TOPIC = 1  # a setting's source, in Kafka's description of it


def write_inputs(folder):
    past = traffic.BACKFILLED
    tables = {"payments": traffic.PAYMENTS, "past": traffic.PAYMENTS[:past]}
    tables |= {"accounts": traffic.ACCOUNTS, "past-accounts": traffic.ACCOUNTS[: past // 10]}
    for name, rows in tables.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "export.csv").write_bytes(traffic.export())
    (folder / "story.json").write_text(json.dumps(traffic.story()))

    (folder / "specs").mkdir()
    parts = {name: ["shop", name] for name in ("trees", "linear", "words")}
    parts |= {"strict": ["shop", "trees", "decisions"], "shop": ["shop"], "export": ["export"]}
    for name, names in parts.items():
        texts = [(HERE / "specs" / f"{part}.toml").read_bytes() for part in names]
        (folder / "specs" / f"{name}.toml").write_bytes(b"\n".join(texts))


def write_files(folder, checkout):
    def in_python(action):
        subprocess.run([sys.executable, HERE / "in_python.py", action, checkout], cwd=folder, check=True)

    (folder / "results").mkdir()
    hitherto(
        "init", "past.jsonl", "--time", "at", "--label-delay", "2d", "-o", "specs/drafted.toml", cwd=folder
    )
    in_python("train")
    hitherto("revise", "models/trees", "--spec", "specs/strict.toml", "-o", "models/strict", cwd=folder)
    in_python("record")


async def abort_a_payment(app):
    async with AIOKafkaProducer(
        bootstrap_servers=app.address, transactional_id=f"till-{app.app}"
    ) as producer:
        await producer.begin_transaction()
        payment = json.dumps(traffic.PAYMENTS[traffic.UPGRADED]).encode()
        await producer.send_and_wait(f"{app.app}.transactions", payment, partition=1)
        await producer.abort_transaction()


def unsaved_entries(app):
    return [
        shard["unsaved_entries"] for shard in json.loads(app.run("status", "--json", check=False))["shards"]
    ]


def live_until_the_upgrade(app):
    create_topic(app.address, f"{app.app}.transactions", 2)
    past = ["past.jsonl", "--reference", "accounts=past-accounts.jsonl", "--model", "models/trees"]
    app.run("backfill", *past, "--until", traffic.moment(traffic.BACKFILLED), cwd=app.folder)
    worker = app.start_worker(app.folder / "states" / app.app, "--shards", APPS[app.app]).wait_ready()
    app.feed(app.story["first"])
    app.run("deploy", app.models / "strict")
    app.run("deploy", app.models / "linear", "--shadow")
    asyncio.run(abort_a_payment(app))
    app.feed(app.story["second"])
    app.wait_until(lambda: not any(unsaved_entries(app)), "a checkpoint")
    app.feed(app.story["tail"])
    if app.app.startswith("killed"):
        worker.kill()
        ahead = min(unsaved_entries(app))
        assert ahead >= len(app.story["tail"]), f"the journal is only {ahead} entries ahead: run this again"
    else:
        app.wait_until(lambda: not any(unsaved_entries(app)), "a checkpoint")
        assert worker.stop() == 0, worker.log


async def keep_for_ever(address):
    """Neither retention nor compaction may touch the records, however long from now they are read."""
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    for topic in await admin.list_topics():
        if not topic.startswith("__"):
            (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
            described = response.resources[0][4]
            settings = {name: value for name, value, _, source, *_ in described if source == SET_ON_THE_TOPIC}
            compacted = settings.get("cleanup.policy") == "compact"
            settings |= {"min.compaction.lag.ms": str(1 << 60)} if compacted else {"retention.ms": "-1"}
            (response,) = await admin.alter_configs(
                [ConfigResource(ConfigResourceType.TOPIC, topic, settings)]
            )
            assert not response.resources[0][0], response
    await admin.close()


def write_apps(folder, scratch):
    def go_on(name):
        with App(broker.address, name, folder) as app:
            return app.go_on(scratch / "states" / name)

    with ExitStack() as stack:
        broker = started(stack, scratch / "kafka")
        for name in APPS:  # in turn, since a checkpoint falls due if a worker is kept waiting
            with App(broker.address, name, folder) as app:
                live_until_the_upgrade(app)
        asyncio.run(keep_for_ever(broker.address))
        broker.stop(signal.SIGTERM)  # which trims its index files
        shutil.copytree(scratch / "kafka/data", folder / "kafka/data")
        shutil.copytree(folder / "states", scratch / "states")
        broker.start()
        first, *others = [future.result() for future in for_each_app(go_on).values()]
    assert all(outcomes == first[0] for outcomes, _ in others), "the apps disagree"
    (folder / "results/apps.json").write_text(json.dumps({"outcomes": first[0], "verify": first[1]}))


def pack(folder, archive, private):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz", preset=9) as tar:
        # RocksDB's LOG files are only a diary, full of paths. Files of one name compress well side by side.
        files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("LOG")]
        for path in sorted(files, key=lambda path: (path.suffix, path.name, path)):
            assert not any(os.fsencode(word) in path.read_bytes() for word in private), f"a path is in {path}"
            tar.add(path, path.relative_to(folder), filter=anonymous)


def main(checkout):
    checkout = Path(checkout).resolve()
    version = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    os.environ |= {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}  # every command is now the release's
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        (folder := scratch / "fixture").mkdir()
        write_inputs(folder)
        write_files(folder, checkout)
        write_apps(folder, scratch)
        pack(folder, HERE / f"{version}.tar.xz", [scratch, checkout, HERE, sys.prefix])


if __name__ == "__main__":
    main(*sys.argv[1:])
