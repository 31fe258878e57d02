import signal
import subprocess
import sys
import time

PROGRAM = """
import sys, time
from stream_app.worker.watchdog import Watchdog
with Watchdog(1.5) as watchdog:
    watchdog.beat("shard-3")
    watchdog.trouble("shard-3", "the broker is away")
    print(flush=True)
    sys.stdin.readline()
"""


def started():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-c", PROGRAM], text=True, **pipes)
    process.stdout.readline()
    return process


def test_a_blocked_process_exits_with_the_reason():
    with started() as process:
        assert process.wait(30) == 1
        assert (
            process.stderr.read() == "error: shard-3 made no progress for 1.5 seconds: the broker is away\n"
        )


def test_time_spent_suspended_does_not_count():
    with started() as process:
        process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.1)
        process.communicate("\n")
        assert process.returncode == 0
