"""A short fault run, and what else takes three brokers."""

import asyncio
import signal

import pytest

from stream_app.errors import InputError
from stream_app.kafka.cluster import Cluster
from stream_app.kafka.topics import UNCLEAN, Topic, checked_settings, ensure_topics
from tests.kafka.fault_run import BROKER_SETTINGS, fault_run, passed, schedule
from tests.kafka.faults import FAULTS, KILLS
from tests.kafka.links import LinkedCluster
from tests.kafka.workers import create_topic, partitions_of


@pytest.fixture(scope="module")
def three(start_broker):
    return start_broker(kind=LinkedCluster, settings=BROKER_SETTINGS | {UNCLEAN: "true"})


def test_one_shard_survives_kill_at_each_step_and_a_deleted_state_folder(three, models, tmp_path):
    found = fault_run(three, tmp_path, models.everything, [*KILLS, "delete_state"], shards=1, size=2)
    assert passed(*found), found


def test_four_shards_on_three_workers_survive_every_kind_of_fault_but_the_slowest(three, models, tmp_path):
    """The machine may be slow, so the long run judges the 15 s. A stock client takes 49 s or more."""
    faults = [fault for fault in schedule(len(FAULTS), seed=0) if fault != "roll_brokers"]
    report, judged, pauses = fault_run(three, tmp_path, models.everything, faults)
    assert passed(report, judged, pauses, resume_s=30), (report, judged, pauses)
    assert judged["rejects"] >= 10 and pauses.keys() == {"SIGSTOP", "SIGKILL"}


def test_a_topic_that_allows_unclean_election_is_refused(three, topics):
    create_topic(three.address, topics["journal"])
    with pytest.raises(InputError, match=f"set {UNCLEAN}=false"):
        asyncio.run(checked_settings(Cluster(three.address), [Topic(topics["journal"])]))


def test_topics_made_while_a_broker_is_down_are_safe(three, topics):
    three.nodes[3].stop(signal.SIGTERM)
    cluster, wanted = Cluster(three.nodes[1].address), [Topic(name := topics["journal"])]
    asyncio.run(ensure_topics(cluster, wanted))
    settings = asyncio.run(checked_settings(cluster, wanted))[name]
    assert [len(partition["replicas"]) for partition in partitions_of(cluster.broker, name)] == [3]
    assert (settings["min.insync.replicas"], settings[UNCLEAN]) == ("2", "false")
