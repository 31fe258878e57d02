"""History in partitions, here and on a Dask cluster, has the bits of history in one engine."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import distributed
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import hitherto
from hitherto.training import cluster, partitioned
from hitherto.training.partitioned import Executor, in_partitions
from stream_app.engine import Sequencer, partitions
from stream_app.kafka.local_broker import HOST, free_port
from tests import shop
from tests.kafka.live_app import SPEC
from tests.stream_app.engine.support import run, to_batch, to_rows
from tests.stream_app.engine.test_properties import batches, clocked_case

REFERENCES = {"accounts": shop.accounts()}


@pytest.mark.parametrize("seed", range(700, 716))
def test_partitions_change_no_bit(seed, monkeypatch):
    rng, spec, events = clocked_case(seed, 1500)
    monkeypatch.setattr(partitioned, "MIN_PARTITIONS", rng.choice([1, 3, 7]))
    monkeypatch.setattr(partitions, "_BATCH_ROWS", rng.choice([50, 5000]))
    sequencer = Sequencer(spec)
    admitted = (sequencer.admit(to_batch(spec, batch))[0] for batch in batches(rng, events))
    results = in_partitions(spec, admitted, len(events), Executor(width=1))
    assert [row for rows in results for row in to_rows(rows, [*spec.features, "late"])] == run(spec, events)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_large_file_is_partitioned_by_itself_with_the_same_result(monkeypatch, tmp_path, shuffled):
    payments = shop.payments(3000).sample(fraction=1, shuffle=shuffled, seed=0)
    pl.concat([payments, payments[-1:]]).write_csv(file := tmp_path / "payments.csv")
    spec = f'{SPEC}[derived]\ninitial = "left(customer, 2)"\n[history.alike]\nby = "initial"\nagg = "count"'
    calls, whole = [], partitioned.in_partitions
    monkeypatch.setattr(partitioned, "in_partitions", lambda *given: calls.append(given[2]) or whole(*given))
    results = []
    for limit in partitioned.MEMORY_EVENTS, 10_000:
        monkeypatch.setattr(partitioned, "MEMORY_EVENTS", limit)
        with pytest.warns(UserWarning, match="left out 1 repeated row"):
            results.append(hitherto.replay(file, spec, references=REFERENCES))
    assert calls == [3001 + 300]
    assert_frame_equal(*results, check_exact=True)


def test_a_full_disk_is_named_and_leaves_no_output(tmp_path):
    hitherto.simulate(20_000).write_parquet(tmp_path / "in.parquet")
    script = (
        "from hitherto.training import partitioned; partitioned.MEMORY_EVENTS = 0; import hitherto.__main__"
    )

    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    words = [sys.executable, "-c", script, "replay", "in.parquet", "--spec", "paysim", "-o", "out.parquet"]
    done = subprocess.run(words, cwd=tmp_path, preexec_fn=limited, capture_output=True, text=True)
    assert done.returncode == 2 and "set TMPDIR to a disk with room" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.parquet"]


@contextmanager
def dask(folder, workers):
    """A scheduler and its workers as separate processes on loopback."""
    address = f"tcp://{HOST}:{free_port()}"
    scheduler = ["scheduler", "--host", address, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
    worker = [
        "worker",
        address,
        "--host",
        HOST,
        "--nthreads=1",
        "--no-nanny",
        "--no-dashboard",
        "--dashboard-address",
        f"{HOST}:0",
    ]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *words], cwd=folder, stderr=subprocess.DEVNULL)
        for words in [scheduler, *[worker] * workers]
    ]
    try:
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(workers, 120) if workers else None
            yield address, client, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def until_busy(client, job):
    """Gives the address of a worker that has a task."""
    while not (busy := [worker for worker, tasks in client.processing().items() if tasks]):
        assert not job.done(), job.result()
        time.sleep(0.01)
    return busy[0]


def test_a_cluster_gives_the_same_bits_although_a_worker_is_killed_and_says_when_it_is_lost(tmp_path):
    shop.payments(20_000).write_parquet(file := tmp_path / "payments.parquet")
    REFERENCES["accounts"].write_csv(accounts := tmp_path / "accounts.csv")
    model = shop.fit_model(tmp_path / "model", SPEC)
    with dask(tmp_path, 2) as (address, client, processes), ThreadPoolExecutor(1) as thread:
        pids = client.run(os.getpid)
        job = thread.submit(hitherto.score, file, model, references=REFERENCES, cluster=address)
        victim = pids[until_busy(client, job)]
        next(process for process in processes if process.pid == victim).kill()
        assert_frame_equal(job.result(), hitherto.score(file, model, references=REFERENCES), check_exact=True)

        trained = [
            hitherto.train(file, SPEC, tmp_path / name, references=REFERENCES, cluster=where).metrics
            for name, where in (("here", None), ("there", address))
        ]
        assert json.dumps(trained[0]["test"]) == json.dumps(trained[1]["test"])

        next(process for process in processes[1:] if process.pid != victim).send_signal(signal.SIGSTOP)
        words = ["replay", file, "--spec", model.path / "spec.toml", "--reference", f"accounts={accounts}"]
        command = [sys.executable, "-m", "hitherto", *words, "--cluster", address, "-o", tmp_path / "out.csv"]
        job = thread.submit(subprocess.run, command, capture_output=True, text=True, timeout=120)
        until_busy(client, job)
        processes[0].kill()
        assert job.result().returncode == 1 and "Traceback" not in job.result().stderr
        assert f"error: the Dask cluster at {address} cannot finish the replay" in job.result().stderr
        assert not list(tmp_path.glob("*out.csv*"))


def test_a_cluster_that_is_absent_empty_or_not_installed_is_named(tmp_path, monkeypatch):
    def replay(address):
        return hitherto.replay(shop.payments(100), SPEC, references=REFERENCES, cluster=address)

    monkeypatch.setattr(cluster, "NO_WORKER_S", 1)
    with dask(tmp_path, 0) as (address, *_), pytest.raises(hitherto.HithertoError, match="has had no worker"):
        replay(address)
    monkeypatch.setattr(cluster, "CONNECT_S", 0.5)
    with pytest.raises(hitherto.HithertoError, match="cannot connect to the Dask scheduler"):
        replay(address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(hitherto.InputError, match=r"pip install 'hitherto\[cluster\]'"):
        replay(address)
