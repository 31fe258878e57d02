import pytest

from tests.kafka.fault_run import BROKER_SETTINGS, FAULTS, KILLS, fault_run, passed, schedule


@pytest.fixture(scope="module")
def own_broker(start_broker):
    return start_broker(settings=BROKER_SETTINGS)


def test_one_shard_survives_kill_at_each_step_and_a_deleted_state_folder(own_broker, models, tmp_path):
    report, judged = fault_run(own_broker, tmp_path, models.first, [*KILLS, "delete_state"], shards=1, size=2)
    assert passed(report, judged), (report, judged)


def test_four_shards_on_three_workers_survive_every_kind_of_fault(own_broker, models, tmp_path):
    report, judged = fault_run(own_broker, tmp_path, models.first, schedule(len(FAULTS), seed=0))
    assert passed(report, judged), (report, judged)
    assert judged["rejects"] >= 10
